"""One rewrite of a loop, and what it is made from."""

from collections.abc import Callable
from dataclasses import dataclass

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


def listed(names: list[str]) -> str:
    shown = [quoted(each) for each in dict.fromkeys(names)]
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED - 1 :] = [f"{len(shown) - _MAX_LISTED + 1} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))
