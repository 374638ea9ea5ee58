"""Everything that code could read through a value, each part with a name."""

from __future__ import annotations

import functools
import gc
import itertools
import logging
import types
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn.parameter import is_lazy

# These start the labels of a function's result, of its arguments, and of a gradient.
RESULT, ARGUMENT, GRADIENT = "the result", "the argument", "the gradient of"
MAX_ITEMS, MAX_DEPTH = 256, 8
_OPAQUE = (str, bytes, range, types.ModuleType, logging.Logger, logging.Handler, types.CodeType)
_CACHE = type(functools.lru_cache(len))
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


class Walk:
    """Enters each object once. A tensor is named on every path, as a fix may part two aliases."""

    def __init__(self) -> None:
        self._entered: dict[int, Any] = {}

    def within(self, label: str, value: Any, depth: int = MAX_DEPTH) -> Iterator[tuple[str, Any]]:
        """The tensors, arrays, numbers and Nones."""
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            if not is_lazy(value):
                yield label, value
                if value.retains_grad and value.grad is not None:
                    yield f"{GRADIENT} {label}", value.grad
        elif value is None or issubclass(kind, (int, float, complex)):
            yield label, value
        elif kind.__module__ == "numpy" and hasattr(value, "dtype"):
            if value.dtype.kind in "fiubc":
                yield label, value
        elif issubclass(kind, (list, tuple, deque, Mapping)):
            yield from self._items(label, value, depth) if depth else ()
        elif depth and id(value) not in self._entered and not issubclass(kind, _OPAQUE):
            self._entered[id(value)] = value
            if issubclass(kind, torch.nn.Module):
                # Its weights are no argument that a function may stop writing to.
                label, depth = label.replace(f"{ARGUMENT} ", ""), MAX_DEPTH + 1
            for name, each in _parts(value):
                # The flag that asks for the write is what a fix may change.
                if type(each) is not bool or "inplace" not in name.replace("_", "").lower():
                    yield from self.within(_joined(label, f".{name}"), each, depth - 1)

    def _items(self, label: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        is_mapping = issubclass(type(value), Mapping)
        items = list(itertools.islice(value.items() if is_mapping else enumerate(value), MAX_ITEMS))
        if not is_mapping and not any(callable(each) for _, each in items):
            yield f"the length of {label}", len(value)
        for position, (key, each) in enumerate(items):
            is_stable = type(key) is str or (type(key) is int and abs(key) < 2**31)
            step = f"[{key!r}]" if is_stable else f"[{position}]"
            # A container that holds containers may hold itself.
            if each is not value:
                yield from self.within(_joined(label, step), each, depth - 1)


def _joined(label: str, step: str) -> str:
    return f"{label[:-1]}{step}`" if label.endswith("`") else label + step


def _parts(value: Any) -> list[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        return list(_module_parts(value))
    if kind is types.FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        held = [(name, each) for name, cell in cells for each in gc.get_referents(cell)]
        own = [*held, *vars(value).items(), ("__defaults__", value.__defaults__)]
        return [] if _is_library(value) else own
    if kind is types.MethodType:
        return [("__self__", value.__self__), ("__func__", value.__func__)]
    if kind is functools.partial:
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if kind is types.GeneratorType:
        return list(value.gi_frame.f_locals.items()) if value.gi_frame else []
    if kind is _CACHE:
        return [("cache", [n for n in gc.get_referents(value) if isinstance(n, torch.Tensor)])]
    if issubclass(kind, type):
        own = [(name, each) for name, each in vars(value).items() if not name.startswith("_abc")]
        return [] if _is_library(value) else [each for each in own if each[0][:2] != "__"]
    if kind.__module__.startswith("autofix."):
        return list(value.held().items()) if hasattr(kind, "held") else []
    return list(_attributes(value))


def _module_parts(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for name, each in list(vars(module).items()):
        if name in _MODULE_TABLES:
            yield from each.items()
        elif name.endswith("_hooks") and isinstance(each, dict):
            # Their keys count up through the whole process.
            yield from ((f"{name}[{n}]", hook) for n, hook in enumerate(each.values()))
        elif not name.startswith("_flat_weight"):
            yield name, each
    yield "__class__", type(module)


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    """Without calling any code of the object's. Of a library's objects, only the data counts."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        found = {}
    for base in type(value).__mro__ if not _is_library(type(value)) else ():
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType and hasattr(value, name):
                found[name] = slot.__get__(value)
    is_own = not _is_library(type(value)) or type(value) is types.SimpleNamespace
    yield from ((n, each) for n, each in found.items() if is_own or not str(n).startswith("_"))
    yield "__class__", type(value)


def _is_library(definition: Any) -> bool:
    module = getattr(definition, "__module__", None) or ""
    return module != "__main__" and not module.startswith("autofix_verified")
