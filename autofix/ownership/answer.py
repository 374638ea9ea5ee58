"""What the prover says of a change."""

from dataclasses import dataclass

# What a change rests on, from the best to the worst. `STATEMENT` and `RUN` lack only what some
# unresolved callees do: those of the changed statement, or any. Running the real ones shows that.
PROOF, STATEMENT, RUN, ASSUMPTION, WRONG = range(5)
_AND = ", and that "


@dataclass(frozen=True)
class Answer:
    rests_on: int = PROOF
    assumption: str = ""
    """A clause that completes "this assumes that"."""
    reader: str = ""
    """For a change that is `WRONG`: the line that needs the write, if that is the reason."""

    @property
    def needs_a_run(self) -> bool:
        return self.rests_on in (STATEMENT, RUN)

    def __and__(self, other: "Answer") -> "Answer":
        """For a patch that needs both."""
        clauses = (part for each in (self, other) for part in each.assumption.split(_AND) if part)
        assumption = _AND.join(dict.fromkeys(clauses))
        return Answer(max(self.rests_on, other.rests_on), assumption, self.reader or other.reader)


PROVED = Answer()


def assuming(clause: str) -> Answer:
    return Answer(ASSUMPTION, clause)
