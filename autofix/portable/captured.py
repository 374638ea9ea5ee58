"""The arguments of a real call, in a temporary file: a traced process writes it, the worker reads.

The project's classes and functions are stored by name, so that either version of the code can
provide them. What cannot be stored, such as an open file, is left out and raises when it is used.
"""

from __future__ import annotations

import io
import os
import pickle
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NoReturn, Tuple

import torch
from torch.utils.data import DataLoader, Dataset

MAX_BYTES = 512 << 20
CallEnd = Tuple[str, int, int]
"""A file, a line, and a column in UTF-8 bytes."""
_PLAIN = (type(None), bool, int, float, complex, str, bytes, list, tuple, dict, set, frozenset)


@dataclass
class Stored:
    objects: bytes
    """The function's arguments by name, then the global variables that it uses."""
    tensors: list[torch.Tensor]
    kinds: list[str]
    """For each tensor: `parameter`, `frozen` (a parameter), `leaf`, `computed` or `constant`."""
    autocast: tuple[str, torch.dtype] | None
    """The kind of device, and the dtype."""


class LeftOut:
    def __init__(self, name: str) -> None:
        self._name = name

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(f"a `{self._name}` could not be captured from the run")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        self()


def dump(
    file: str,
    arguments: dict[str, Any],
    variables: dict[str, Any],
    root: str,
    built_at: Callable[[object], list[CallEnd]],
) -> None:
    stream = io.BytesIO()
    pickler = _Pickler(stream, root)
    pickler.dump((arguments, variables))
    pickler.dump([(layer, built_at(layer)) for layer in list(pickler.layers.values())])
    tensors = [tensor for _, tensor in pickler.tensors.values()]
    if sum(each.numel() * each.element_size() for each in tensors) > MAX_BYTES:
        raise MemoryError("too large to verify on")
    autocast = _autocast()
    detached = [each.detach() for each in tensors]
    torch.save((stream.getvalue(), detached, [_kind(each) for each in tensors], autocast), file)


def _autocast() -> tuple[str, torch.dtype] | None:
    """By the names that torch 1.13 has, of which later releases warn."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if torch.is_autocast_enabled():
            return "cuda", torch.get_autocast_gpu_dtype()
        return ("cpu", torch.get_autocast_cpu_dtype()) if torch.is_autocast_cpu_enabled() else None


def read(file: str) -> Stored:
    return Stored(*torch.load(file, map_location="cpu", weights_only=False))


def rebuild(
    stored: Stored, tensors: list[torch.Tensor], define: Callable[[str, str], Any]
) -> tuple[dict[str, Any], dict[str, Any], list[tuple[Any, list[CallEnd]]]]:
    """The arguments, the global variables, and each in-place layer with where it was built."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: tuple[Any, ...]) -> Any:
            if key[0] == "tensor":
                return tensors[key[1]]
            if key[0] == "module":
                return sys.modules.get(key[1]) or LeftOut(key[1])
            return define(*key[1:]) if key[0] == "definition" else LeftOut(key[1])

    unpickler = Unpickler(io.BytesIO(stored.objects))
    arguments, variables = unpickler.load()
    return arguments, variables, unpickler.load()


def _kind(tensor: torch.Tensor) -> str:
    if isinstance(tensor, torch.nn.Parameter):
        return "parameter" if tensor.requires_grad else "frozen"
    if not tensor.requires_grad:
        return "constant"
    return "leaf" if (tensor if tensor._base is None else tensor._base).is_leaf else "computed"


class _Pickler(pickle.Pickler):
    def __init__(self, stream: io.BytesIO, root: str) -> None:
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self._root = os.path.join(root, "")
        self.tensors: dict[int, tuple[int, torch.Tensor]] = {}
        self.layers: dict[int, torch.nn.Module] = {}

    def persistent_id(self, value: Any) -> tuple[Any, ...] | None:
        if type(value) in _PLAIN:
            return None
        if isinstance(value, torch.Tensor):
            return "tensor", self.tensors.setdefault(id(value), (len(self.tensors), value))[0]
        if isinstance(value, ModuleType):
            return "module", value.__name__
        if isinstance(value, (type, FunctionType)):
            return self._definition(value)
        if isinstance(value, torch.nn.Module) and vars(value).get("inplace"):
            self.layers[id(value)] = value
        return None if _can_be_stored(value) else ("left out", type(value).__name__)

    def _owns(self, path: str) -> bool:
        inside = path[len(self._root) :].split(os.sep)
        return path.startswith(self._root) and "site-packages" not in inside

    def _definition(self, value: Any) -> tuple[str, ...] | None:
        name, module = value.__qualname__, sys.modules.get(value.__module__)
        if "<" in name:
            return "left out", name
        path = getattr(module, "__file__", None)
        if path and self._owns(os.path.abspath(path)):
            return "definition", os.path.abspath(path), name
        try:
            pickle.dumps(value)
        except Exception:
            return "left out", name
        return None


def _can_be_stored(value: Any) -> bool:
    if isinstance(value, (DataLoader, Dataset)) or "<" in type(value).__qualname__:
        return False
    try:
        value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    except Exception:
        return False
    return True
