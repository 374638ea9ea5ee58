"""A fix that a codemod offers."""

from collections.abc import Iterator
from dataclasses import dataclass

from autofix.ownership.answer import PROVED, Answer
from autofix.source.edits import TextEdit


@dataclass(frozen=True, slots=True)
class Candidate:
    strategy: str
    title: str
    edits: tuple[TextEdit, ...]
    proof: Answer = PROVED
    """Of its preconditions. It is safe only if they are proved."""
    safe: bool = True
    training: str | None = None
    """For the repair of a training loop: how the loop then trains."""
    note: str | None = None


@dataclass(frozen=True, slots=True)
class Withheld:
    """A repair of a training loop that was considered, and the line that stands in its way."""

    strategy: str
    path: str
    line: int
    reason: str


def offered(candidates: Iterator[Candidate]) -> list[Candidate]:
    """The fix to show, and its alternatives.

    Those are a loop's other repairs, or the unsafe fix that is more idiomatic than the safe one.
    """
    first = next(candidates, None)
    if first is None or first.safe:
        return [first] if first else []
    if first.training:
        return [first, *(each for each in candidates if each.training)]
    return [*filter(None, [next((each for each in candidates if each.safe), None)]), first]
