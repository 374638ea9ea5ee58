"""Put a statement under one of torch's context managers.

The edits only insert text or replace the space between statements, so that another fix can still
edit the statement itself. A block that libcst had built would replace all of it.
"""

import ast
import re
from collections.abc import Callable, Iterator

from autofix.fixing.syntax import Syntax
from autofix.source.edits import TextEdit

Joins = Callable[[ast.stmt], bool]
_SPACE = r"(?:[ \t\f]|\\(?:\r\n|\n|\r))*"
_SEMICOLON = re.compile(f"{_SPACE};{_SPACE}")


def wrapped(
    syntax: Syntax, statement: ast.stmt, manager: str, joins: Joins = lambda other: False
) -> list[TextEdit]:
    """`manager` is what follows `torch.`. Neighbours that `joins` accepts share the block."""
    torch = syntax.name_of_torch()
    header = f"with {torch or 'torch'}.{manager}:"
    wrap = _unfolded if _shares_its_line(syntax, statement) else _indented
    return [*([] if torch else [_import_torch(syntax)]), *wrap(syntax, statement, header, joins)]


def _indented(syntax: Syntax, statement: ast.stmt, header: str, joins: Joins) -> Iterator[TextEdit]:
    block = _run_around(
        syntax.file.block_of(statement),
        statement,
        lambda _, other: joins(other) and not _shares_its_line(syntax, other),
    )
    indentation, first = syntax.indentation(block[0]) or "", block[0].lineno
    step = _step(indentation)
    start = syntax.source.offset(first, 1)
    yield syntax.insert(start, indentation + header + syntax.line_ending(first))
    in_strings = {
        line
        for each in block
        for node in ast.walk(each)
        if isinstance(node, (ast.Constant, ast.JoinedStr))
        for line in range(node.lineno + 1, (node.end_lineno or 0) + 1)
    }
    for line in range(first, (block[-1].end_lineno or first) + 1):
        text = syntax.source.line(line)
        if text.strip() and line not in in_strings:
            margin = len(text) - len(text.lstrip(" \t\f"))
            yield syntax.insert(syntax.source.offset(line, margin + 1), step)


def _unfolded(syntax: Syntax, statement: ast.stmt, header: str, joins: Joins) -> Iterator[TextEdit]:
    """`with` cannot follow a semicolon or `if c:`, so each statement there gets its own line."""
    text = syntax.source.text
    row = _row(syntax, statement)
    ending, indentation = syntax.line_ending(row[0].lineno), syntax.indentation(row[0])
    start, opening = syntax.range(row[0])[0], ""
    if indentation is None:
        parent = syntax.parent(statement)
        line = syntax.source.line(getattr(getattr(parent, "pattern", parent), "lineno", 1))
        outer = line[: len(line) - len(line.lstrip(" \t\f"))]
        indentation = outer + _step(outer)
        start, opening = len(text[:start].rstrip(" \t\f\\\r\n")), ending + indentation
    inside = False
    for each in row:
        wrapped = each is statement or joins(each)
        lead = (header + ending + indentation) * (wrapped and not inside)
        lead += _step(indentation) * wrapped
        yield TextEdit(syntax.source.path, start, syntax.range(each)[0], opening + lead)
        start, opening, inside = syntax.range(each)[1], ending + indentation, wrapped


def _step(indentation: str) -> str:
    return "\t" if "\t" in indentation else "    "


def _row(syntax: Syntax, statement: ast.stmt) -> list[ast.stmt]:
    """The statements that semicolons join to this one."""

    def joined(one: ast.stmt, other: ast.stmt) -> bool:
        (_, end), (start, _) = sorted([syntax.range(one), syntax.range(other)])
        return _SEMICOLON.fullmatch(syntax.source.text, end, start) is not None

    return _run_around(syntax.file.block_of(statement), statement, joined)


def _shares_its_line(syntax: Syntax, statement: ast.stmt) -> bool:
    follows = _SEMICOLON.match(syntax.source.text, syntax.range(statement)[1])
    return follows is not None or syntax.indentation(statement) is None


def _run_around(
    siblings: list[ast.stmt], statement: ast.stmt, joins: Callable[[ast.stmt, ast.stmt], bool]
) -> list[ast.stmt]:
    first = last = siblings.index(statement)
    while first and joins(siblings[first], siblings[first - 1]):
        first -= 1
    while last + 1 < len(siblings) and joins(siblings[last], siblings[last + 1]):
        last += 1
    return siblings[first : last + 1]


def _import_torch(syntax: Syntax) -> TextEdit:
    def is_preamble(node: ast.stmt) -> bool:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        return is_docstring or getattr(node, "module", None) == "__future__"

    code = [node for node in syntax.tree.body if not is_preamble(node)]
    imports = [n for n in code if isinstance(n, (ast.Import, ast.ImportFrom))]
    of_torch = [node for node in imports if "torch" in ast.unparse(node)]
    before = (of_torch or code)[0]
    line = min(each.lineno for each in [before, *getattr(before, "decorator_list", [])])
    return syntax.insert(syntax.source.offset(line, 1), "import torch" + syntax.line_ending(line))
