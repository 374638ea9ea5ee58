"""The statements of a file, each with the tests that lead to it."""

from __future__ import annotations

import ast
import difflib
import os
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Iterator, Sequence, Tuple

from autofix.worker.syntax.trees import DEFINITIONS, parse, words

# The key of a test or of a loop's header, and the way that it has to go.
Condition = Tuple[int, bool]
_EXITS = (ast.Return, ast.Continue, ast.Break, ast.Raise)
_INERT = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Pass)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True)
class Statement:
    path: str
    line: int
    column: int
    last_line: int
    """For a compound statement, the last before its body."""
    key: int
    """The same wherever the same code stands."""
    function: str
    """The qualified name of the innermost function or class around it."""
    calls: frozenset[str]
    conditions: tuple[Condition, ...]
    context: tuple[int, ...]
    """The keys of the statements around it."""

    @property
    def place(self) -> tuple[str, int, int]:
        return self.path, self.line, self.column

    @property
    def shown(self) -> str:
        return f"{os.path.basename(self.path)}:{self.line}"


def key_of(*nodes: ast.AST) -> int:
    return zlib.crc32("".join(map(ast.dump, nodes)).encode())


def header(statement: ast.stmt) -> list[ast.AST]:
    """A simple statement itself, or a compound one's parts outside its blocks."""
    if not any(hasattr(statement, name) for name in _BLOCKS):
        return [statement]
    parts: list[ast.AST] = [
        ast.Name(getattr(statement, "name", type(statement).__name__), ast.Load())
    ]
    for name, value in ast.iter_fields(statement):
        values = value if isinstance(value, list) else [value]
        parts += [each for each in values if isinstance(each, ast.AST) and name not in _BLOCKS]
    return parts


def bare_test(test: ast.expr) -> tuple[ast.expr, bool]:
    """The test without its `not`s, and whether they cancel out."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner, is_kept = bare_test(test.operand)
        return inner, not is_kept
    return test, True


def _condition(test: ast.expr, outcome: bool) -> Condition:
    inner, is_kept = bare_test(test)
    return key_of(inner), outcome == is_kept


@lru_cache(maxsize=64)
def outline(path: str, code: str) -> tuple[Statement, ...]:
    return tuple(_statements(path, parse(path, code).body, "", (), ()))


def _statements(
    path: str,
    body: Sequence[ast.stmt],
    function: str,
    conditions: tuple[Condition, ...],
    context: tuple[int, ...],
) -> Iterator[Statement]:
    for node in body:
        is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if is_docstring or isinstance(node, _INERT):
            continue
        own = header(node)
        parts = [each for part in own for each in ast.walk(part)]
        callees = (each.func for each in parts if isinstance(each, ast.Call))
        calls = frozenset(
            getattr(each, "attr", None) or getattr(each, "id", "") for each in callees
        )
        last = max(node.lineno, *(getattr(each, "end_lineno", None) or 0 for each in parts))
        key = key_of(*own)
        yield Statement(
            path, node.lineno, node.col_offset, last, key, function, calls, conditions, context
        )
        for number, (block, more) in enumerate(_blocks(node)):
            if isinstance(node, DEFINITIONS):
                inner = f"{function}.{node.name}".lstrip(".")
                yield from _statements(path, block, inner, (), (*context, key))
            else:
                yield from _statements(
                    path, block, function, (*conditions, *more), (*context, key + number)
                )
        if isinstance(node, ast.If) and isinstance(node.body[-1], _EXITS):
            conditions = (*conditions, _condition(node.test, False))


def _blocks(node: ast.stmt) -> Iterator[tuple[list[ast.stmt], list[Condition]]]:
    if isinstance(node, ast.If) and "__name__" not in words(node.test):
        yield node.body, [_condition(node.test, True)]
        yield node.orelse, [_condition(node.test, False)]
    elif isinstance(node, (ast.For, ast.While)):
        yield node.body, [(key_of(*header(node)), True)]
        yield node.orelse, []
    else:
        for owner in (node, *getattr(node, "handlers", ()), *getattr(node, "cases", ())):
            yield from ((getattr(owner, name), []) for name in _BLOCKS[:3] if hasattr(owner, name))


def changes(
    before: Sequence[Statement], after: Sequence[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """Each version's statements that the other lacks, or has in another place."""
    old, new = ([(each.context, each.key) for each in side] for side in (before, after))
    matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
    removed: list[Statement] = []
    added: list[Statement] = []
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            removed += before[start:end]
            added += after[new_start:new_end]
    return removed, added
