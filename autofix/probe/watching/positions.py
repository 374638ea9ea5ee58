"""Columns and qualified names before Python 3.11, whose code objects have neither.

The file is compiled again with each node's index in place of its line number, so that the line
table of that code says which node each instruction belongs to.
"""

from __future__ import annotations

import ast
import dis
import inspect
import linecache
import warnings
from collections import defaultdict
from functools import lru_cache
from types import CodeType
from typing import Any, Iterator, NamedTuple, Tuple

Position = Tuple[int, int, int, int]
"""Line, end line, column and end column."""


class _Twins(NamedTuple):
    name: str
    plain: CodeType
    numbered: CodeType


def position(code: CodeType, path: str, offset: int) -> Position:
    rows = _instructions(code)
    here = max((n for n, row in enumerate(rows) if row[0] <= offset), default=0)
    while rows[here][1] == "EXTENDED_ARG":
        here += 1
    _, operation, line = rows[here]
    twins = _twins_of(code, path)
    if twins is not None:
        # Instructions are counted within a line, since IPython compiles one statement at a time.
        alike = [n for n, row in enumerate(rows) if row[1:] == (operation, line)]
        lines, numbers = (
            [row[2] for row in _instructions(each) if row[1] == operation] for each in twins[1:]
        )
        owners = [number for at, number in zip(lines, numbers) if at == line]
        if len(lines) == len(numbers) and len(owners) == len(alike):
            return _compiled(path)[1][owners[alike.index(here)] - 1]
    return line, line, -1, -1


def qualified_name(code: CodeType, path: str) -> str:
    twins = _twins_of(code, path)
    return twins.name if twins else code.co_name


@lru_cache(maxsize=256)
def _instructions_of(code: CodeType, table: bytes) -> list[tuple[int, str, int]]:
    rows, line = [], code.co_firstlineno
    for each in dis.get_instructions(code):
        line = each.starts_line or line
        rows.append((each.offset, each.opname, line))
    return rows


def _instructions(code: CodeType) -> list[tuple[int, str, int]]:
    """Offset, operation and line. Code objects compare equal whatever their line tables."""
    return _instructions_of(code, code.co_lnotab)


def _twins_of(code: CodeType, path: str) -> _Twins | None:
    first = 0 if code.co_name.startswith(("<module>", "<cell")) else code.co_firstlineno
    found = _compiled(path)[0].get((code.co_name if first else "", first), [])
    same = (each for each in found if each.plain == code)
    return next(same, found[0] if len(found) == 1 else None)


@lru_cache(maxsize=128)
def _compiled(path: str) -> tuple[dict[tuple[str, int], list[_Twins]], list[Position]]:
    """Each code object of a file by name and first line, and each node's position by number."""
    twins: dict[tuple[str, int], list[_Twins]] = defaultdict(list)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse("".join(linecache.getlines(path)))
            plain = compile(tree, path, "exec", dont_inherit=True)
            positions = _number(tree)
            numbered = compile(tree, path, "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError):
        return {}, []
    twins["", 0].append(_Twins("", plain, numbered))
    for each in _nested("", plain, numbered):
        twins[each.plain.co_name, each.plain.co_firstlineno].append(each)
    return twins, positions


def _number(tree: ast.Module) -> list[Position]:
    nodes: list[Any] = [each for each in ast.walk(tree) if hasattr(each, "end_col_offset")]
    positions = [(n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) for n in nodes]
    for number, node in enumerate(nodes, 1):
        node.lineno = node.end_lineno = number
    for node in nodes:
        # Python 3.10 puts the call of a method on the line of the method's name.
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            node.func.lineno = node.func.end_lineno = node.lineno
    return positions


def _nested(prefix: str, plain: CodeType, numbered: CodeType) -> Iterator[_Twins]:
    ours, theirs = _by_name(plain), _by_name(numbered)
    for name, codes in ours.items():
        # Two equal lambdas on one line share their code, and then none of them can be paired.
        for code, twin in zip(codes, theirs[name]) if len(codes) == len(theirs[name]) else ():
            yield _Twins(prefix + name, code, twin)
            is_function = code.co_flags & inspect.CO_OPTIMIZED
            yield from _nested(prefix + name + (".<locals>." if is_function else "."), code, twin)


def _by_name(code: CodeType) -> dict[str, list[CodeType]]:
    found = defaultdict(list)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            found[each.co_name].append(each)
    return found
