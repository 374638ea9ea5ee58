"""Parse Python, or say in one line why that cannot be done."""

import ast
import re
import sys
import warnings

from autofix.portable.keywords import without_async_names
from autofix.source.errors import SourceError
from autofix.source.limits import check_lines, check_tokens

_TOO_DEEP = ("too many nested", "too many levels of indentation")
# How each release's additions look on the line that an older parser stops at.
_NEWER_SYNTAX = (
    ((3, 15), r"^\s*lazy\s+(import|from)\s"),
    ((3, 14), r"(?i)(?<![\w'\"\\])(r?t|tr)['\"]|^\s*except\*?\s+[\w.]+\s*,"),
    ((3, 13), r"^\s*(async\s+def|def|class|type)\s+\w+\s*\[[^\]]*="),
    ((3, 12), r"^\s*((async\s+def|def|class)\s+\w+\s*\[|type\s+\w+\s*[\[=])"),
    ((3, 12), r"(?i)(?<!\w)(r?f|fr)['\"].*\{"),
)


def parse(text: str, path: str) -> ast.Module:
    check_tokens(text)
    try:
        tree = _tree(text, path)
    except SourceError:
        if "async" not in text:
            raise
        tree = _tree(without_async_names(text), path)
    check_lines(tree)
    return tree


def _tree(text: str, path: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            try:
                return ast.parse(text, path)
            except UnicodeEncodeError:  # Bytes that stood for no character.
                return ast.parse(text.encode(errors="replace").decode(), path)
    except SyntaxError as error:
        raise SourceError(_explained(error, text)) from None
    except ValueError as error:
        raise SourceError(str(error)) from None
    except (RecursionError, MemoryError):
        raise SourceError("nested too deeply to parse") from None


def _explained(error: SyntaxError, text: str) -> str:
    number = error.lineno or 1
    message = f"line {number}: {error.msg}"
    if error.msg.startswith(_TOO_DEEP):
        return f"line {number}: nested too deeply to parse ({error.msg})"
    if error.msg.startswith("Missing parentheses in call"):
        return f"line {number}: this is Python 2, which autofix does not read"
    line = "".join(re.split(r"\r\n|\n|\r", text, maxsplit=number)[number - 1 : number])[:500]
    for release, pattern in _NEWER_SYNTAX:
        in_f_string = release == (3, 12) and error.msg.startswith("f-string")
        if sys.version_info < release and (in_f_string or re.search(pattern, line)):
            return (
                f"{message}; if this is syntax of Python {release[0]}.{release[1]}, run autofix "
                f"on a newer Python than this {sys.version_info[0]}.{sys.version_info[1]}"
            )
    return message
