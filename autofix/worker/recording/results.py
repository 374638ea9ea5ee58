"""What a run computed, and what happened on the way."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch

from autofix.portable.protocol import Argument, InvalidatedSave
from autofix.portable.state import ARGUMENT
from autofix.portable.syntax.trees import Place
from autofix.worker.recording.intermediates import Intermediates

MAYBE_KEPT = "as a line that could not run may have kept it,"
THROUGH_ARGUMENTS = f" through {ARGUMENT}s"


@dataclass(eq=False)
class Leaf:
    label: str
    value: torch.Tensor
    gradients: dict[str, torch.Tensor | None]
    """By when they were taken, as words to follow the label. The empty key is the end."""
    is_named: bool
    is_scaffolding: bool = False
    """It only collects values that have a graph, so a fix may do without it."""
    ways: int = 0
    """From all losses, if the example keeps intermediates."""


@dataclass
class RunFacts:
    """The facts about a run that say how far it can be trusted, and what else to try."""

    writes: dict[Place, set[str]] = field(default_factory=dict)
    """The in-place operations of each line."""
    offending: dict[Place, set[str]] = field(default_factory=dict)
    """Those that autograd refuses, or that changed what it had saved."""
    refused: set[Place] = field(default_factory=set)
    on_stubs: set[Place] = field(default_factory=set)
    """The writes to what a stub gave. The real value may not be saved, or be no leaf."""
    hidden_saves: dict[Place, Place] = field(default_factory=dict)
    """For a write, the line of a stub that stands for code which may have saved its tensor."""
    guessed_lines: set[Place] = field(default_factory=set)
    """Those that led to the call of a stub, or to a clone of what one gave."""
    marked_copies: set[tuple[Place, int]] = field(default_factory=set)
    """The line and the instruction of each clone of what may be no tensor for another caller."""
    had_overlap: bool = False
    invalidated_saves: list[InvalidatedSave] = field(default_factory=list)
    """If the example asks for them."""
    effective: set[tuple[Place, str]] = field(default_factory=set)
    """All but those that only rectify what a ReLU returned, which changes nothing on any input."""
    updated_leaf: bool = False
    other_reading: str = ""
    """If a refused write can be read another way: whether that is `sound` or `doubtful`."""
    draws: list[tuple[str, int]] = field(default_factory=list)
    """Each random operation, with the number of its elements."""
    loops_cut: int = 0
    assumed_backward: bool = False
    read_training_flag: bool = False
    used_accelerator: bool = False
    used_autocast: bool = False
    lacked_autocast: bool = False
    """The code asked for that of a GPU."""
    entry: tuple[str, str] | None = None
    """The file and name of the first function around the write that was called."""
    written_arguments: set[Argument] = field(default_factory=set)


@dataclass
class Results:
    values: dict[str, Any] = field(default_factory=dict)
    """At the end."""
    reads: dict[str, Any] = field(default_factory=dict)
    """What single lines read or would have read. Another version need not have them."""
    unwritten: dict[str, torch.Tensor] = field(default_factory=dict)
    """For a value that is a leaf with a refused write: the leaf, which a fix may leave as it is."""
    leaves: list[Leaf] = field(default_factory=list)
    derivatives: list[torch.Tensor] = field(default_factory=list)
    """What `torch.autograd.grad` returned."""
    ran: set[Place] = field(default_factory=set)
    invalidated: int = 0
    intermediates: Intermediates = field(default_factory=Intermediates)
    error: BaseException | None = None
    facts: RunFacts = field(default_factory=RunFacts)

    def can_be_judged(self) -> bool:
        """The initialisation of a leaf has no gradients, and is judged by the state it leaves."""
        return self.has_gradients() or self.facts.updated_leaf

    def has_gradients(self) -> bool:
        found = [each for leaf in self.leaves for each in leaf.gradients.values()]
        present = [dense(each) for each in (*found, *self.derivatives) if each is not None]
        finite = all(bool(each.isfinite().all()) for each in present)
        return finite and any(bool(each.ne(0).any()) for each in present)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def copy_of(value: Any) -> Any:
    """As it is now, whatever is written later."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if type(value).__name__ == "ndarray" else value
