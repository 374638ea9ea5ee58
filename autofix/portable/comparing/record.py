"""What a run did, and how a training loop is to be run. With sketches, both can cross a pipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Generic, Iterator, Tuple, TypeVar

from autofix.portable.comparing.sketches import Sketch
from autofix.portable.comparing.values import Value

Kept = TypeVar("Kept", bound=Value)
# The number of a backward pass, and a node's position in the walk of that pass's graph.
Cut = Tuple[int, int]
# Where the graph is cut: at each step, at each backward pass, or before the first as well.
AT_STEP, AT_PASS, AT_SOURCE = "step", "pass", "source"


@dataclass(frozen=True)
class Setup:
    snapshot: bool = False
    """Autograd keeps a private copy of all that it saves, and frees no graph."""
    frozen: bool = False
    """Each update of a weight is recorded and undone."""
    cuts: tuple[tuple[int, int], ...] = ()
    """The nodes at which the gradient stops."""
    jittered: tuple[str, ...] = ()
    """Weights that start a little off. A moving average of a frozen copy would never move."""
    counts_paths: bool = False
    """For stubs, whose numbers may give a gradient of zero where real ones would not."""


@dataclass
class Backward:
    place: str
    accumulates: bool
    """It adds to `.grad`, unlike one of `autograd.grad`."""
    losses: list[Sketch]
    returned: list[Sketch] = field(default_factory=list)
    """By `autograd.grad`."""
    gradients: dict[str, Sketch] | None = None
    """If the runs are to agree pass by pass: those of the weights that it reached."""
    paths: dict[str, int] = field(default_factory=dict)
    """If they are counted: by how many ways through the graph it reached each weight."""

    @property
    def loss(self) -> float:
        return sum(each.norm for each in self.losses)


@dataclass
class Optimizer:
    name: str = ""
    weights: list[str] = field(default_factory=list)


@dataclass
class Step(Generic[Kept]):
    optimizer: int
    settings: str
    """The optimizer's class, learning rates and the like."""
    gradients: dict[str, Kept]
    sources: list[int] = field(default_factory=list)
    """The backward passes whose gradients it was handed."""
    moved: bool = True
    paths: dict[str, int] = field(default_factory=dict)


@dataclass
class Record(Generic[Kept]):
    """Weights go by their keys. A table of gradients lacks those that are None."""

    passes: list[Backward] = field(default_factory=list)
    steps: list[Step[Kept]] = field(default_factory=list)
    optimizers: list[Optimizer] = field(default_factory=list)
    weights: dict[str, Kept] = field(default_factory=dict)
    """Every parameter or other leaf, with a value to know it by."""
    names: dict[str, str] = field(default_factory=dict)
    gradients: dict[str, Kept] = field(default_factory=dict)
    """As the run left them."""
    spent: list[str] = field(default_factory=list)
    """Once an update has used it, it is an accident whether a gradient is cleared or left."""
    has_ended: bool = False
    """It got to its end, or to where it was to be halted."""

    # What the fix of a write has to keep.
    final: dict[str, Kept] = field(default_factory=dict)
    """The weights at the end."""
    results: dict[str, Kept | None] = field(default_factory=dict)
    """By label, what the code returned or left."""
    reads: dict[str, Kept | None] = field(default_factory=dict)
    """What single lines or variables held. Another version need not have them."""
    through_arguments: dict[str, Kept] = field(default_factory=dict)
    """The gradients of what a function left in its arguments."""
    scaffolding: list[str] = field(default_factory=list)
    """Leaves that only collect values with a graph, so that a fix may do without them."""

    # Of a training loop.
    updates: dict[str, Kept] = field(default_factory=dict)
    """For each weight, the sum of the changes made to it outside any optimizer."""
    error: str | None = None
    stale: bool = False
    """The error is autograd's, about an overwritten tensor or a freed graph."""
    invalidated: int = 0
    """How many saved weights had been changed by the time that a backward pass read them."""
    restores: bool = False
    """Between a save and its backward pass, a weight was put back to an earlier value."""
    probes: bool = False
    """A weight was moved for a backward pass, and then put back to the value that the pass read."""
    cuts: dict[str, list[tuple[int, int]]] = field(default_factory=dict)
    """If a graph is carried from step to step: the ways to cut it, by where they cut."""
    stuck: bool = False
    """One and the same graph is carried into several steps, so no step renews it."""
    dated: bool = True
    """Whether this torch tells a node's age. If not, `cuts` may miss some of the old graph."""
    torch_draws: int = 0
    other_draws: int = 0
    """Of a command: checksums of torch's generators at the end, and of NumPy's and Python's."""

    def name(self, key: str) -> str:
        return self.names.get(key) or f"{key} of shape {self.weights[key].shape}"

    def steps_of(self, optimizer: int | None) -> list[Step[Kept]]:
        return [step for step in self.steps if step.optimizer == optimizer]

    def all_gradients(self) -> Iterator[tuple[str, Value]]:
        """The earliest first."""
        for backward in self.passes:
            yield from (backward.gradients or {}).items()
        for step in self.steps:
            yield from step.gradients.items()
        yield from self.gradients.items()
        yield from self.through_arguments.items()

    def has_gradients(self, *others: Value) -> bool:
        """Whether the run gave finite gradients to compare."""
        found = [*(each for _, each in self.all_gradients()), *others]
        return any(found) and all(each.is_finite for each in found)

    def extend(self, later: Record[Kept]) -> None:
        """With the next part of a command's record, which is sent after each backward pass."""
        self.passes += later.passes
        self.weights.update(later.weights)
        self.names.update(later.names)
        self.final, self.reads, self.has_ended = later.final, later.reads, later.has_ended


LoopRecord = Record[Sketch]
