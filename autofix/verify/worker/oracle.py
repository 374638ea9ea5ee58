"""The gradients that the original code means: those with every saved tensor snapshotted."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.nn.modules._functions import BackwardHookFunction

_FILLS_ITS_SAVES = re.compile("Rrelu|BatchNorm")
MULTI_VIEW = frozenset({"chunk", "split", "split_with_sizes", "unbind"})


@dataclass
class Spoiled:
    """How many saves and refusals a plain run would have tripped over."""

    count: int = 0


@contextmanager
def snapshots(spoiled: Spoiled) -> Iterator[None]:
    def pack(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, int]:
        return tensor.detach().clone(), tensor.detach(), tensor._version

    def unpack(packed: tuple[torch.Tensor, torch.Tensor, int]) -> torch.Tensor:
        snapshot, original, version = packed
        spoiled.count += original._version != version or _changed_unnoticed(snapshot, original)
        return snapshot

    enter, through_hook = saved_tensors_hooks.__enter__, BackwardHookFunction.forward

    def enter_inner(hooks: Any) -> None:
        """An inner hook, such as `checkpoint`'s, wins over ours. So it gets the snapshot."""
        inner_pack = hooks.pack_hook
        with mock.patch.multiple(hooks, pack_hook=lambda t: inner_pack(t.detach().clone())):
            enter(hooks)

    def writable(*args: Any) -> tuple[Any, ...]:
        return tuple(each.clone() if each.requires_grad else each for each in through_hook(*args))

    with ExitStack() as stack:
        stack.enter_context(saved_tensors_hooks(pack, unpack))
        stack.enter_context(mock.patch.object(saved_tensors_hooks, "__enter__", enter_inner))
        stack.enter_context(
            mock.patch.object(BackwardHookFunction, "forward", staticmethod(writable))
        )
        yield


def _changed_unnoticed(snapshot: torch.Tensor, original: torch.Tensor) -> bool:
    """As by a write through `.data`. Two operations fill what they have saved, and mean to."""
    node = getattr(torch._C, "_current_autograd_node", lambda: None)()
    if snapshot.layout != torch.strided or (node and _FILLS_ITS_SAVES.search(node.name())):
        return False
    return not torch.equal(snapshot, original) and not bool(snapshot.isnan().any())


def single_views(base: torch.Tensor, pieces: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The same memory, as views that autograd lets one write to."""
    return tuple(base.as_strided(p.size(), p.stride(), p.storage_offset()) for p in pieces)


def on_leaf(write: Callable[..., Any], args: tuple[Any, ...], updates: bool) -> Any:
    """What a refused write to a leaf can mean: an update, or a new value for this pass."""
    if not updates:
        return write(args[0].clone(), *args[1:])
    with torch.no_grad():
        return write(*args)
