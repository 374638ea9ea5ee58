"""How a training loop is run, and what it did. Plain data that can cross a pipe."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Dict, Tuple

from autofix.portable.sketches import Sketch

# By the weight's key, which is the same in both versions of the code.
Sketches = Dict[str, Sketch]
# The number of a backward pass, and a node's position in the walk of that pass's graph.
Cut = Tuple[int, int]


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
    loss: float


@dataclass
class Step:
    optimizer: int
    settings: str
    """The optimizer's class, learning rates and the like."""
    gradients: dict[str, Sketch]
    sources: list[int]
    """The backward passes whose gradients it was handed."""
    moved: bool
    paths: dict[str, int]
    """If they are counted: by how many ways through the graph its losses reach each weight."""


@dataclass
class Record:
    passes: list[Backward] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    optimizers: list[str] = field(default_factory=list)
    """Their names."""
    names: dict[str, str] = field(default_factory=dict)
    """Of the weights."""
    updates: dict[str, Sketch] = field(default_factory=dict)
    """For each weight, the sum of the changes made to it outside any optimizer."""
    weights: dict[str, Sketch] = field(default_factory=dict)
    gradients: dict[str, Sketch] = field(default_factory=dict)
    """These and `weights` are as the run left them."""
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
    """If a graph is carried from step to step: the ways to cut it, by the keys below."""
    stuck: bool = False
    """One and the same graph is carried into several steps, so no step renews it."""
    dated: bool = True
    """Whether this torch tells a node's age. If not, `cuts` may miss some of the old graph."""
    torch_draws: int = 0
    other_draws: int = 0
    """Of a command: checksums of torch's generators at the end, and of NumPy's and Python's."""


# Where the graph is cut: at each step, at each backward pass, or before the first as well.
AT_STEP, AT_PASS, AT_SOURCE = "step", "pass", "source"
