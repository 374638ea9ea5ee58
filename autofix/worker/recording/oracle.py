"""The gradients that the original code means: those with every saved tensor snapshotted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Optional, Tuple
from unittest import mock

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.modules._functions import BackwardHookFunction

from autofix.portable.protocol import InvalidatedSave
from autofix.portable.syntax.trees import Place
from autofix.portable.training.graphs import running_node
from autofix.worker.recording.interception import unseen
from autofix.worker.recording.results import RunFacts
from autofix.worker.recording.writes import memory_of

_FILLS_ITS_SAVES = re.compile("Rrelu|BatchNorm")
_HOOKS_NEST = not torch.__version__.startswith("1.10.")
MULTI_VIEW = frozenset({"chunk", "split", "split_with_sizes", "unbind"})
_STILL_MODIFIED = (
    "one of the variables needed for gradient computation has been modified by an inplace operation"
)
# The snapshot, the tensor, its version, how many writes had been made, and where it was saved.
_Packed = Tuple[torch.Tensor, torch.Tensor, int, int, Optional[InvalidatedSave]]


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

    def note_refusal(self, place: Place, name: str) -> None:
        self.invalidated += 1
        self._facts.refused.add(place)
        self._facts.offending.setdefault(place, set()).add(name)

    def _pack(self, tensor: torch.Tensor) -> _Packed:
        with unseen():
            kept = tensor.detach()
            return kept.clone(), kept, tensor._version, len(self._writes), self._locate(tensor)

    def _unpack(self, packed: _Packed) -> torch.Tensor:
        snapshot, original, version, earlier, save = packed
        with unseen():
            is_noticed = original._version != version
            if "Rrelu" in running_node() and not is_noticed:
                if all(each[0] != memory_of(original) for each in self._writes[earlier:]):
                    return original.clone()  # It saves its noise before it draws it.
            if is_noticed or _changed_unnoticed(snapshot, original):
                memory = memory_of(original)
                writes = [each[1:] for each in self._writes[earlier:] if each[0] == memory]
                places = {place for place, _ in writes}
                if places and places <= self._excused:
                    return snapshot.clone()
                self.invalidated += 1
                self._facts.invalidated_saves += [save] if save else []
                for place, name in writes:
                    self._facts.offending.setdefault(place, set()).add(name)
                if self.is_strict:
                    if is_noticed:
                        raise RuntimeError(_STILL_MODIFIED)
                    return original
            # A custom `backward` may write to what it gets, and be called again.
            return snapshot.clone()

    @contextmanager
    def taken(self) -> Iterator[None]:
        enter, through_hook = saved_tensors_hooks.__enter__, BackwardHookFunction.forward
        leave = saved_tensors_hooks.__exit__
        ours = saved_tensors_hooks(self._pack, self._unpack)

        def enter_inner(hooks: Any) -> None:
            """An inner hook, such as `checkpoint`'s, wins over ours. So it gets the snapshot."""
            inner = hooks.pack_hook
            if not _HOOKS_NEST:
                leave(ours)
            with mock.patch.multiple(hooks, pack_hook=lambda t: inner(self._pack(t)[0])):
                enter(hooks)

        def leave_inner(hooks: Any, *details: object) -> None:
            leave(hooks)
            if not _HOOKS_NEST:
                enter(ours)

        def writable(*args: Any) -> tuple[Any, ...]:
            return tuple(n.clone() if n.requires_grad else n for n in through_hook(*args))

        with ExitStack() as stack:
            stack.enter_context(ours)
            stack.enter_context(
                mock.patch.multiple(
                    saved_tensors_hooks, __enter__=enter_inner, __exit__=leave_inner
                )
            )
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
