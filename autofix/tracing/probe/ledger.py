"""Which tensors autograd has saved, and which of them have been written since."""

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch

from autofix.tracing.probe.stacks import Raw

_PLAIN = (torch.Tensor, torch.nn.Parameter)


@dataclass(frozen=True, slots=True)
class Written:
    stack: Raw
    operation: str
    without_grad: bool
    parameter: bool
    configured: Raw


class Saved:
    """Lives as long as autograd keeps the save."""

    __slots__ = (
        "__weakref__",
        "first",
        "last",
        "layout",
        "passes",
        "role",
        "snapshot",
        "stack",
        "tensor",
        "version",
    )

    def __init__(self, tensor: torch.Tensor, stack: Raw, passes: int) -> None:
        self.stack, self.passes = stack, passes
        self.role = _role(tensor)
        self.version = tensor._version
        self.tensor: torch.Tensor | None = None
        # In place of `tensor` when another hook decides what is kept.
        self.layout: tuple[Any, ...] | None = None
        self.snapshot: torch.Tensor | None = None
        self.first: Written | None = None
        # The latest write that found the version unmoved: if it has moved now, that one did it.
        self.last: Written | None = None

    def overwrite(self, storage: torch.UntypedStorage, write: Written) -> None:
        if self.first is None:
            self.first, self.snapshot = write, self._values(storage).clone()
        if self.tensor is None or self.tensor._version == self.version:
            self.last = write

    def _values(self, storage: torch.UntypedStorage) -> torch.Tensor:
        if self.tensor is not None:
            return self.tensor.detach()
        dtype, *geometry = self.layout or ()
        return torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *geometry)

    def differs_from(self, tensor: torch.Tensor) -> bool:
        old = self.snapshot
        if old is None or old.is_meta or (old.shape, old.dtype) != (tensor.shape, tensor.dtype):
            return False
        now = tensor.detach()
        return not bool(((old == now) | ((old != old) & (now != now))).all())


class Ledger:
    """Saves by storage: `.data` and fused optimizers write without moving a version."""

    def __init__(self) -> None:
        self._saves: weakref.WeakKeyDictionary[Any, weakref.WeakSet[Saved]]
        self._saves = weakref.WeakKeyDictionary()

    def add(self, tensor: torch.Tensor, saved: Saved) -> None:
        storage = storage_of(tensor)
        if storage is not None:
            known = self._saves.get(storage)
            if known is None:
                known = self._saves[storage] = weakref.WeakSet()
            known.add(saved)

    def within(self, storage: torch.UntypedStorage | None) -> Iterable[Saved]:
        known = None if storage is None else self._saves.get(storage)
        return list(known) if known else ()


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for sparse tensors and others that have no memory of their own."""
    try:
        return tensor.untyped_storage()
    except (RuntimeError, NotImplementedError):
        return None


def layout_of(tensor: torch.Tensor) -> tuple[Any, ...] | None:
    if type(tensor) not in _PLAIN or tensor.layout != torch.strided or tensor.is_nested:
        return None
    return tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride()


def is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or isinstance(tensor._base, torch.nn.Parameter)


def kept(tensor: torch.Tensor) -> torch.Tensor:
    """An operation's result would keep its own graph alive. A leaf may get other `.data` later."""
    if not tensor.requires_grad or (tensor._base is None and tensor.is_leaf):
        return tensor
    if type(tensor) is not torch.Tensor:
        return tensor.detach()
    with torch._C._DisableTorchDispatch():
        return tensor.detach()


def _role(tensor: torch.Tensor) -> Literal["input", "output", "weight"]:
    if is_parameter(tensor):
        return "weight"
    # Asking a view for its node can make autograd build one, or refuse to.
    node = tensor.grad_fn if tensor._base is None else None
    is_newest = node and node._sequence_nr() == torch._C._autograd._get_sequence_nr() - 1
    return "output" if is_newest else "input"
