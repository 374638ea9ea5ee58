"""The gradients that the original code means: those with every saved tensor snapshotted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch.nn.modules._functions import BackwardHookFunction

from autofix.portable.protocol import InvalidatedSave
from autofix.portable.recording.graphs import running_node
from autofix.portable.recording.snapshots import Save, copying_saves
from autofix.portable.syntax.trees import Place
from autofix.worker.session.interception import unseen
from autofix.worker.session.results import RunFacts
from autofix.worker.session.writes import memory_of

_FILLS_ITS_SAVES = re.compile("Rrelu|BatchNorm")
MULTI_VIEW = frozenset({"chunk", "split", "split_with_sizes", "unbind"})
_STILL_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace operation"
)


class Snapshots:
    """What only `excused` writes overwrite does not count as invalidated."""

    def __init__(
        self,
        facts: RunFacts,
        excused: frozenset[Place],
        locate: Callable[[torch.Tensor], InvalidatedSave | None],
    ) -> None:
        self._facts, self._excused, self._locate = facts, excused, locate
        self._writes: list[tuple[int | None, Place, str]] = []
        self.invalidated = 0
        """How many saves and refusals a plain run would have tripped over."""
        self.is_strict = False
        """The hooks turn autograd's check off, so it is made here."""

    def note_write(self, target: torch.Tensor, place: Place, name: str) -> None:
        self._writes.append((memory_of(target), place, name))

    def was_written(self, tensor: torch.Tensor) -> bool:
        """By a write that invalidated a save. One that autograd refuses goes to a copy."""
        memory, places = memory_of(tensor), self._facts.offending.keys() - self._facts.refused
        return any(own == memory and place in places for own, place, _ in self._writes)

    def note_refusal(self, place: Place, name: str) -> None:
        self.invalidated += 1
        self._facts.refused.add(place)
        self._facts.offending.setdefault(place, set()).add(name)

    def _note_save(self, tensor: torch.Tensor) -> tuple[int, InvalidatedSave | None]:
        return len(self._writes), self._locate(tensor)

    def _read_save(self, save: Save) -> torch.Tensor | None:
        earlier, where = save.note
        if not save.is_noticed and not _changed_unnoticed(save.snapshot, save.original):
            return None
        memory = memory_of(save.original)
        writes = [each[1:] for each in self._writes[earlier:] if each[0] == memory]
        if writes and self._excused.issuperset(place for place, _ in writes):
            return None
        self.invalidated += 1
        self._facts.invalidated_saves += [where] if where else []
        for place, name in writes:
            self._facts.offending.setdefault(place, set()).add(name)
        if self.is_strict and save.is_noticed:
            raise RuntimeError(_STILL_MODIFIED)
        return save.original if self.is_strict else None

    @contextmanager
    def taken(self) -> Iterator[None]:
        through_hook = BackwardHookFunction.forward

        def writable(*args: Any) -> tuple[Any, ...]:
            return tuple(n.clone() if n.requires_grad else n for n in through_hook(*args))

        with ExitStack() as stack:
            stack.enter_context(copying_saves(self._note_save, self._read_save, unseen))
            if not self.is_strict:
                stack.enter_context(
                    mock.patch.object(BackwardHookFunction, "forward", staticmethod(writable))
                )
                stack.enter_context(_inference_as_no_grad())
            yield


def _inference_as_no_grad() -> Any:
    """It computes the same, and its tensors may be written and saved."""

    def enter(mode: Any) -> None:
        mode.outer = torch.is_grad_enabled()
        torch.set_grad_enabled(not mode.mode)

    def leave(mode: Any, *details: object) -> None:
        torch.set_grad_enabled(mode.outer)

    return mock.patch.multiple(torch.inference_mode, __enter__=enter, __exit__=leave)


def _changed_unnoticed(snapshot: torch.Tensor, original: torch.Tensor) -> bool:
    """As by a write through `.data`. Two operations fill what they have saved, and mean to."""
    if snapshot.layout != torch.strided or torch.equal(snapshot, original):
        return False
    return not _FILLS_ITS_SAVES.search(running_node()) and not bool(snapshot.isnan().any())


def single_views(base: torch.Tensor, pieces: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The same memory, as views that autograd lets one write to."""
    if base.layout != torch.strided:
        return pieces
    return tuple(base.as_strided(p.size(), p.stride(), p.storage_offset()) for p in pieces)
