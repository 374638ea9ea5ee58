"""The statements of a file, each with its function and the branches that lead to it."""

from __future__ import annotations

import ast
import os
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple, Tuple

from autofix.portable.protocol import Text
from autofix.portable.syntax.trees import (
    DEFINITIONS,
    FUNCTIONS,
    blocks,
    header,
    header_lines,
    header_nodes,
    is_inert,
    parse,
    spans,
    words,
)
from autofix.portable.syntax.uses import callee_name

# The key of a test or of a loop's header, and the way that it has to go.
Condition = Tuple[int, bool]
_EXITS = (ast.Return, ast.Continue, ast.Break, ast.Raise)


class Branch(NamedTuple):
    node: ast.If | ast.For | ast.While
    outcome: bool
    encloses: bool
    """If not, it is an earlier `if` whose other outcome leaves the block."""


@dataclass(eq=False)
class Statement:
    path: str
    node: ast.stmt
    parent: Statement | None
    block: int
    """Which of its parent's blocks it is in."""
    branches: tuple[Branch, ...]
    """Within its function, outermost first."""

    @cached_property
    def enclosing(self) -> list[Statement]:
        """Outermost first."""
        return [*self.parent.enclosing, self.parent] if self.parent else []

    @cached_property
    def function(self) -> str:
        """The qualified name of the innermost function or class around it."""
        return ".".join(s.node.name for s in self.enclosing if isinstance(s.node, DEFINITIONS))

    @property
    def defines(self) -> str:
        """The qualified name of a function's or class's own statement."""
        return f"{self.function}.{getattr(self.node, 'name', '')}".strip(".")

    @property
    def scope(self) -> ast.stmt | None:
        """The innermost function around it."""
        return next((s.node for s in self.enclosing[::-1] if isinstance(s.node, FUNCTIONS)), None)

    @cached_property
    def key(self) -> int:
        return statement_key(self.node)

    @cached_property
    def context(self) -> tuple[int, ...]:
        """The keys of the blocks around it."""
        return (*self.parent.context, self.parent.key + self.block) if self.parent else ()

    @cached_property
    def conditions(self) -> list[Condition]:
        return [each for branch in self.branches for each in _condition(branch)]

    @cached_property
    def calls(self) -> set[str]:
        return {callee_name(n) for n in header_nodes(self.node) if isinstance(n, ast.Call)}

    @property
    def lines(self) -> range:
        return header_lines(self.node)

    @property
    def position(self) -> tuple[str, int, int]:
        return self.path, self.node.lineno, self.node.col_offset

    @property
    def shown(self) -> str:
        return f"{os.path.basename(self.path)}:{self.node.lineno}"


@lru_cache(maxsize=64)
def outline(path: str, code: str) -> list[Statement]:
    return outline_of(path, parse(path, code))


def outline_of(path: str, tree: ast.Module) -> list[Statement]:
    """In the order of the text, and without those that are inert."""
    return [each for each in _walk(path, tree.body, None, 0, ()) if not is_inert(each.node)]


def callers(statements: Sequence[Statement], functions: set[str]) -> list[Statement]:
    """The statements that lead to a call of one of the functions, going by names."""
    while True:
        names = {each.rpartition(".")[2] for each in functions}
        found = [each for each in statements if each.calls & names]
        more = {each.function for each in found} - functions - {""}
        if not more:
            return found
        functions = functions | more


def holding(path: str, text: Text, wanted: set[int]) -> list[Statement]:
    """The statements that hold one of these lines of the file as it was read, outermost first."""
    every = outline(path, text.code) if wanted else ()
    return [each for each in every if spans(each.node, text.lines, wanted)]


def _walk(
    path: str, body: list[ast.stmt], parent: Statement | None, block: int, way: tuple[Branch, ...]
) -> Iterator[Statement]:
    for node in body:
        statement = Statement(path, node, parent, block, way)
        yield statement
        for number, (owner, name) in enumerate(blocks(node)):
            inner = () if isinstance(node, DEFINITIONS) else way
            if isinstance(node, ast.If) or (isinstance(node, (ast.For, ast.While)) and not number):
                inner += (Branch(node, name == "body", encloses=True),)
            yield from _walk(path, getattr(owner, name), statement, number, inner)
        if isinstance(node, ast.If) and isinstance(node.body[-1], _EXITS):
            way += (Branch(node, False, encloses=False),)


def key_of(*nodes: ast.AST) -> int:
    """The same wherever the same code stands, since the repair of a loop moves statements."""
    return zlib.crc32("".join(map(ast.dump, nodes)).encode())


def statement_key(statement: ast.stmt) -> int:
    name = ast.Name(getattr(statement, "name", type(statement).__name__), ast.Load())
    return key_of(*[name] * any(blocks(statement)), *header(statement))


def bare_test(test: ast.expr) -> tuple[ast.expr, bool]:
    """The test without its `not`s, and whether they cancel out."""
    if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        inner, is_kept = bare_test(test.operand)
        return inner, not is_kept
    return test, True


@lru_cache(maxsize=1024)
def _condition(branch: Branch) -> list[Condition]:
    """None for `if __name__ == "__main__"`, which is never to be forced."""
    if not isinstance(branch.node, ast.If):
        return [(statement_key(branch.node), True)]
    test, is_kept = bare_test(branch.node.test)
    return [] if "__name__" in words(test) else [(key_of(test), branch.outcome == is_kept)]
