"""What the prover says of a change."""

from dataclasses import dataclass

PROOF, RUN, ASSUMPTION, WRONG = range(4)
_AND = ", and that "


@dataclass(frozen=True)
class Answer:
    rests_on: int = PROOF
    """`RUN` if all that is missing is what some unresolved callee does, which a run can show."""
    assumption: str = ""
    """A clause that completes "this assumes that"."""
    reader: str = ""
    """For a change that is `WRONG`: the line that needs the write, if that is the reason."""

    def __and__(self, other: "Answer") -> "Answer":
        """For a patch that needs both."""
        clauses = (part for each in (self, other) for part in each.assumption.split(_AND) if part)
        assumption = _AND.join(dict.fromkeys(clauses))
        return Answer(max(self.rests_on, other.rests_on), assumption, self.reader or other.reader)


PROVED = Answer()


def assuming(clause: str) -> Answer:
    return Answer(ASSUMPTION, clause)
