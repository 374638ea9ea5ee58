"""How much is read. Each limit is far above real code, and keeps memory and time bounded."""

import ast
import re
from itertools import islice

from autofix.source.errors import SourceError
from autofix.source.lexer import TOKEN

MEGABYTE = 1_000_000
MAX_PYTHON_BYTES = 5 * MEGABYTE
# A syntax tree takes some 400 bytes for each.
MAX_TOKENS = 1_000_000
MAX_STATEMENTS_ON_A_LINE = 500
MAX_NOTEBOOK_BYTES = 250 * MEGABYTE
# An image is one value however large it is, and an interactive plot has one for each point.
MAX_NOTEBOOK_VALUES = 10_000_000


def is_notebook(path: str) -> bool:
    return path[-6:].lower() == ".ipynb"


def max_bytes(path: str) -> int:
    return MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_PYTHON_BYTES


def check_size(size: int, limit: int, what: str = "the file") -> None:
    if size > limit:
        raise SourceError(f"{what} is over the limit of {limit // MEGABYTE} MB")


def check_tokens(text: str) -> None:
    if len(text) > MAX_TOKENS:
        tokens = re.finditer(TOKEN.pattern + r"| \w+ | \S", text, TOKEN.flags)
        if next(islice(tokens, MAX_TOKENS, None), None):
            raise SourceError(f"the code is over the limit of {MAX_TOKENS:,} tokens")


def check_lines(tree: ast.Module) -> None:
    """The analysis looks at the whole line of each statement."""
    for first, last in zip(tree.body, tree.body[MAX_STATEMENTS_ON_A_LINE:], strict=False):
        if first.lineno == last.lineno:
            raise SourceError(
                f"line {first.lineno} is over the limit of {MAX_STATEMENTS_ON_A_LINE} statements"
            )
