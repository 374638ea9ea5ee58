"""One rewrite of a loop, and what it is made from."""

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autofix.analysis.training.trace import Unresolved
from autofix.fixing.loops.layout import Layout
from autofix.rule import Strategy, quoted
from autofix.source.edits import TextEdit

LayoutOf = Callable[[str], Layout]
_MAX_LISTED = 3


@dataclass(frozen=True, slots=True)
class Move:
    strategy: Strategy
    title: str
    training: str
    edits: tuple[TextEdit, ...]
    assumed: frozenset[Unresolved] = frozenset()
    """It is right only if this code uses no other network's weights."""


class Obstacle(Exception):
    """Why a move may not be made."""

    def __init__(self, path: str, node: ast.stmt | ast.expr, reason: str) -> None:
        super().__init__(reason)
        self.path, self.node, self.reason = path, node, reason


Proposals = Iterator[Move | Obstacle]


def first_line(node: ast.AST) -> str:
    return quoted(ast.unparse(node).partition("\n")[0].removesuffix(":"))


def listed(names: list[str]) -> str:
    shown = [quoted(each) for each in dict.fromkeys(names)]
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED - 1 :] = [f"{len(shown) - _MAX_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
