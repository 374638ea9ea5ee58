"""Everything that code could read through a value, each part with a name."""

from __future__ import annotations

import functools
import gc
import itertools
import logging
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch.nn.parameter import is_lazy

from autofix.portable.comparing.values import ARGUMENT, GRADIENT

MAX_DEPTH = 8
_CACHE = type(functools.lru_cache(len))
_TABLES = (dict, OrderedDict, set)
_MODULE_TABLES = ("_parameters", "_buffers", "_modules")


class Walk:
    """Enters each object once. A tensor is named on every path, as a fix may part two aliases."""

    most_items = 256
    containers: tuple[type, ...] = (list, tuple, deque, Mapping)
    opaque: tuple[type, ...] = (
        str, bytes, range, types.ModuleType, logging.Logger, logging.Handler, types.CodeType,
    )  # fmt: skip

    def __init__(self) -> None:
        self._entered: dict[int, Any] = {}

    @staticmethod
    def is_users(definition: Any) -> bool:
        """Of any other class or function, only the public data of its instances counts."""
        module = getattr(definition, "__module__", None) or ""
        return module == "__main__" or module.startswith("autofix_verified")

    def within(self, label: str, value: Any, depth: int = MAX_DEPTH) -> Iterator[tuple[str, Any]]:
        """The tensors, arrays, numbers and Nones. To ask a proxy for its class can run code."""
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
        elif issubclass(kind, self.containers):
            yield from self._items(label, value, depth) if depth else ()
        elif depth and id(value) not in self._entered and not issubclass(kind, self.opaque):
            self._entered[id(value)] = value
            if issubclass(kind, torch.nn.Module):
                # Its weights are no argument that a function may stop writing to.
                label, depth = label.replace(f"{ARGUMENT} ", ""), MAX_DEPTH + 1
            for name, each in _parts(value, self.is_users):
                # The flag that asks for the write is what a fix may change.
                if type(each) is not bool or "inplace" not in name.replace("_", "").lower():
                    yield from self.within(_joined(label, f".{name}"), each, depth - 1)

    def _items(self, label: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        is_mapping = issubclass(type(value), Mapping)
        entries = dict.items if issubclass(type(value), dict) else lambda each: each.items()
        pairs = entries(value) if is_mapping else enumerate(value)
        items = list(itertools.islice(pairs, self.most_items))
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


def _parts(value: Any, is_users: Callable[[Any], bool]) -> list[tuple[str, Any]]:
    kind = type(value)
    if issubclass(kind, torch.nn.Module):
        return list(_module_parts(value))
    if kind is types.FunctionType:
        cells = zip(value.__code__.co_freevars, value.__closure__ or ())
        held = [(name, each) for name, cell in cells for each in gc.get_referents(cell)]
        own = [*held, *vars(value).items(), ("__defaults__", value.__defaults__)]
        return own if is_users(value) else []
    if kind is types.MethodType:
        return [("__self__", value.__self__), ("__func__", value.__func__)]
    if kind is functools.partial:
        return [("func", value.func), ("args", value.args), ("keywords", value.keywords)]
    if kind is types.GeneratorType:
        return list(value.gi_frame.f_locals.items()) if value.gi_frame else []
    if kind is _CACHE:
        return [("cache", [n for n in gc.get_referents(value) if isinstance(n, torch.Tensor)])]
    if issubclass(kind, type):
        members = vars(value).items() if is_users(value) else ()
        return [(name, each) for name, each in members if not name.startswith(("__", "_abc"))]
    if kind.__module__.startswith("autofix."):
        return list(value.__held__()) if hasattr(kind, "__held__") else []
    return list(attributes(value, is_users(kind)))


def _module_parts(module: torch.nn.Module) -> Iterator[tuple[str, Any]]:
    for name, each in list(vars(module).items()):
        if type(each) in _TABLES and not each:
            continue  # Most of a layer's attributes are empty tables.
        if name in _MODULE_TABLES:
            yield from each.items()
        elif name.endswith("_hooks") and isinstance(each, dict):
            # Their keys count up through the whole process.
            yield from [(f"{name}[{n}]", hook) for n, hook in enumerate(each.values())]
        elif not name.startswith("_flat_weight"):
            yield name, each
    yield "__class__", type(module)


def attributes(value: Any, is_users: bool) -> Iterator[tuple[str, Any]]:
    """Without calling any code of the object's."""
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        found = {}
    for base in type(value).__mro__ if is_users else ():
        for name, slot in vars(base).items():
            if type(slot) is types.MemberDescriptorType:
                with suppress(AttributeError):
                    found[name] = slot.__get__(value)
    is_own = is_users or type(value) is types.SimpleNamespace
    yield from ((n, each) for n, each in found.items() if is_own or not str(n).startswith("_"))
    yield "__class__", type(value)
