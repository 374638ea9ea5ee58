"""What a run computed, and what happened on the way."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import torch

from autofix.portable.comparing.differences import differences, pairs
from autofix.portable.comparing.record import Record
from autofix.portable.comparing.twins import aligned
from autofix.portable.comparing.values import ARGUMENT, Difference, Pair
from autofix.portable.protocol import Argument, InvalidatedSave
from autofix.portable.syntax.trees import Place
from autofix.worker.session.exact import Exact
from autofix.worker.session.intermediates import Intermediates

MAYBE_KEPT = "as a line that could not run may have kept it,"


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
    written_arrays: set[Place] = field(default_factory=set)
    """The lines that gave NumPy memory which torch wrote to while the array lived."""


@dataclass
class Results:
    record: Record[Exact] = field(default_factory=Record)
    ran: set[Place] = field(default_factory=set)
    invalidated: int = 0
    intermediates: Intermediates = field(default_factory=Intermediates)
    error: BaseException | None = None
    facts: RunFacts = field(default_factory=RunFacts)

    def can_be_judged(self) -> bool:
        """The initialisation of a leaf has no gradients, and is judged by the state it leaves."""
        returned = (each for backward in self.record.passes for each in backward.returned)
        return self.record.has_gradients(*returned) or self.facts.updated_leaf

    def differences(self, actual: Results, jittered: Callable[[], Results]) -> Iterator[Difference]:
        """`jittered` runs the original with rounding errors added, to show how large they get."""
        other = aligned(self.record, actual.record)
        for each in differences(self.record, other, lambda: jittered().record):
            yield replace(each, weight="doubts") if each.label.startswith(MAYBE_KEPT) else each

    def difference(self, actual: Results) -> str | None:
        """The first that is plainly no rounding."""
        return next(map(str, differences(self.record, aligned(self.record, actual.record))), None)

    def other_dtype(self, actual: Results) -> str | None:
        for each in pairs(self.record, aligned(self.record, actual.record)):
            if not isinstance(each, Pair) or ARGUMENT in each.label:
                continue
            wanted, got = (getattr(one, "value", None) for one in (each.wanted, each.got))
            if torch.is_tensor(wanted) and torch.is_tensor(got) and wanted.dtype != got.dtype:
                return f"{each.label} has dtype {got.dtype} instead of {wanted.dtype}"
        return None

    def has_same_graph(self, actual: Results) -> bool:
        """Whether the losses reach each leaf by as many ways. The example must count them."""
        own = self.record
        other = aligned(own, actual.record)

        def ways(record: Record[Exact], key: str) -> int:
            return sum(each.paths.get(key, 0) for each in record.passes)

        return all(ways(own, n) == ways(other, n) for n in own.weights if n not in own.scaffolding)
