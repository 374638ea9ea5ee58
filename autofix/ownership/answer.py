"""What the prover says of a change."""

from dataclasses import dataclass

PROOF, RUN, ASSUMPTION, WRONG = range(4)


@dataclass(frozen=True, order=True)
class Answer:
    """The better is the lesser, so `max` gives the answer for a patch of several changes."""

    rests_on: int = PROOF
    """`RUN` if all that is missing is what some unresolved callee does, which a run can show."""
    assumption: str = ""
    """A clause that completes "this assumes that"."""
    reader: str = ""
    """For a change that is `WRONG`: the line that needs the write, if that is the reason."""


PROVED = Answer()


def assuming(clause: str) -> Answer:
    return Answer(ASSUMPTION, clause)
