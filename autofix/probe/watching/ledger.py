"""Which tensors autograd has saved, and which of them have been written since."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from autofix.probe.watching.stacks import Raw

_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SAVED_RESULTS, _MARK = ("_saved_result", "_saved_result0", "_saved_output"), "autofix"
_HAS_GUARD_CONTEXT = hasattr(torch._C._DisableTorchDispatch, "__enter__")
KNOWS_NODES = hasattr(torch._C, "_current_autograd_node")
_NUMBERS_NODES = hasattr(torch._C._autograd, "_get_sequence_nr")
_STORAGE = "untyped_storage" if hasattr(torch.Tensor, "untyped_storage") else "_storage"


@dataclass(frozen=True)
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
        "company",
        "first",
        "last",
        "layout",
        "passes",
        "role",
        "saver",
        "snapshot",
        "stack",
        "tensor",
        "version",
    )

    def __init__(self, tensor: torch.Tensor, stack: Raw, passes: int) -> None:
        self.stack, self.passes = stack, passes
        self.role = _role(tensor)
        self.version = tensor._version
        # Only where the node cannot be asked during backward.
        self.saver = "" if KNOWS_NODES or self.role != "output" else _node_name(tensor)
        self.company: _OnOneStorage | None = None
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


class _OnOneStorage:
    """Lives as long as any of its saves."""

    __slots__ = ("__weakref__", "_address", "saves")

    def __init__(self, storage: torch.UntypedStorage) -> None:
        self._address = StorageWeakRef(storage)  # Keeps another storage from getting it.
        self.saves: weakref.WeakSet[Saved] = weakref.WeakSet()


class Ledger:
    """Saves by storage: `.data` and fused optimizers write without moving a version.

    A storage is known by its address, since old releases return a new object for it each time.
    """

    def __init__(self) -> None:
        self._saves: weakref.WeakValueDictionary[int, _OnOneStorage] = weakref.WeakValueDictionary()

    def add(self, tensor: torch.Tensor, saved: Saved) -> None:
        storage = storage_of(tensor)
        if storage is not None:
            known = self._saves.get(storage._cdata)
            if known is None:
                known = self._saves[storage._cdata] = _OnOneStorage(storage)
            known.saves.add(saved)
            saved.company = known

    def within(self, storage: torch.UntypedStorage | None) -> Iterable[Saved]:
        known = None if storage is None else self._saves.get(storage._cdata)
        return list(known.saves) if known else ()


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    """None for sparse tensors and others that have no memory of their own."""
    try:
        storage: torch.UntypedStorage = getattr(tensor, _STORAGE)()
    except (RuntimeError, NotImplementedError):
        return None
    return storage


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
    if type(tensor) is not torch.Tensor or not _HAS_GUARD_CONTEXT:
        return tensor.detach()
    with torch._C._DisableTorchDispatch():
        return tensor.detach()


def _role(tensor: torch.Tensor) -> Literal["input", "output", "weight"]:
    if is_parameter(tensor):
        return "weight"
    # Asking a view for its node can make autograd build one, or refuse to.
    node: Any = tensor.grad_fn if tensor._base is None else None
    if node is None:
        return "input"
    if _NUMBERS_NODES:
        is_result = node._sequence_nr() == torch._C._autograd._get_sequence_nr() - 1
    else:
        # A node that saves its result does so before any other node can save it as an input.
        is_result = any(hasattr(type(node), name) for name in _SAVED_RESULTS)
        is_result = is_result and node.metadata.setdefault(_MARK, mark := object()) is mark
    return "output" if is_result else "input"


def _node_name(tensor: torch.Tensor) -> str:
    return tensor.grad_fn.name() if tensor.grad_fn else ""
