"""A fix that a codemod offers."""

from collections.abc import Iterator
from dataclasses import dataclass

from autofix.source.edits import TextEdit


@dataclass(frozen=True, slots=True)
class Candidate:
    strategy: str
    title: str
    edits: tuple[TextEdit, ...]
    safe: bool = True
    stops_write: bool = False
    """The old memory keeps its value, which is right only because nobody is seen to read it."""
    training: str | None = None
    """For the repair of a training loop: how the loop then trains."""


@dataclass(frozen=True, slots=True)
class Withheld:
    """A repair of a training loop that was considered, and the line that stands in its way."""

    strategy: str
    path: str
    line: int
    reason: str


def offered(candidates: Iterator[Candidate]) -> list[Candidate]:
    """The best, and for a training loop also the repairs that train differently."""
    best = next(candidates, None)
    if best is None:
        return []
    return [best, *(each for each in (candidates if best.training else ()) if each.training)]
