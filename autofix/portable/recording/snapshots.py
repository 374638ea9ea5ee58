"""Give autograd a private copy of all that it saves. The original then computes what it means."""

from __future__ import annotations

from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Callable, ContextManager, Iterator, NamedTuple

import torch

from autofix.portable.recording.graphs import running_node
from autofix.portable.recording.interception import wrapping

_HOOKS_NEST = not torch.__version__.startswith("1.10.")


class Save(NamedTuple):
    snapshot: torch.Tensor
    original: torch.Tensor
    version: int
    needs_gradient: bool
    note: Any

    @property
    def is_noticed(self) -> bool:
        """Whether autograd, whose check any hook turns off, would find it overwritten."""
        return self.original._version != self.version


@contextmanager
def copying_saves(
    note: Callable[[torch.Tensor], object],
    read: Callable[[Save], torch.Tensor | None],
    unseen: Callable[[], ContextManager[object]] = nullcontext,
) -> Iterator[None]:
    """What `note` says of a tensor stays with its save. `read` may give backward another tensor."""

    def pack(tensor: torch.Tensor) -> Save:
        with unseen():
            kept = tensor.detach()
            return Save(kept.clone(), kept, tensor._version, tensor.requires_grad, note(tensor))

    def unpack(save: Save) -> torch.Tensor:
        with unseen():
            if not save.needs_gradient and "Rrelu" in running_node():
                return save.original.clone()  # It saves its noise before it draws it.
            other = read(save)
            # A custom `backward` may write to what it gets, and be called again.
            return save.snapshot.clone() if other is None else other

    kind = torch.autograd.graph.saved_tensors_hooks
    ours, enter, leave = kind(pack, unpack), kind.__enter__, kind.__exit__

    def enter_inner(_: object, hooks: Any) -> None:
        """An inner hook, such as `checkpoint`'s, wins over ours. So it gets the snapshot."""
        if not _HOOKS_NEST:
            leave(ours)
        enter(kind(lambda tensor: hooks.pack_hook(pack(tensor).snapshot), hooks.unpack_hook))

    def leave_inner(_: object, hooks: Any, *details: object) -> None:
        leave(hooks)
        if not _HOOKS_NEST:
            enter(ours)

    with ExitStack() as stack:
        stack.enter_context(ours)
        stack.enter_context(wrapping(kind, "__enter__", enter_inner))
        stack.enter_context(wrapping(kind, "__exit__", leave_inner))
        yield
