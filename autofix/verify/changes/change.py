"""One change, and the evidence that it needs."""

from dataclasses import dataclass
from enum import Enum, auto

from autofix.verify.changes.normal_form import Cut


class Needs(Enum):
    PROOF = auto()
    """Examples that agree cannot settle it: had one made it matter, they would differ."""
    WHOLE_SCRIPT = auto()
    """The user's script, run to its end. Generated inputs have one size and one setting."""
    WHOLE_LOOPS = auto()
    """A run in which no loop was cut short."""
    SAME_GRAPH = auto()
    """Each loss reaches each leaf by as many ways, and the cut is an update or has no effect."""
    REAL_TENSORS = auto()
    """No stub, since what it stands for may keep the tensor or give another dtype."""


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    line: int
    added: bool
    """The line is one of the new version."""
    rows: frozenset[int]
    what: str
    needs: Needs
    cut: Cut | None = None
    updates: frozenset[int] = frozenset()
    """For a cut: the rows at which a write that autograd refuses would account for it."""
