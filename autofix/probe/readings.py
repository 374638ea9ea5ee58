"""Sum up a run's losses, gradients and final state, so that two runs can be compared."""

from __future__ import annotations

import contextlib
import sys
from types import FunctionType, ModuleType
from typing import Any, Callable, Iterable, Iterator

import torch

from autofix.portable.sketches import norm
from autofix.portable.sketching import sketch
from autofix.portable.training.graphs import leaves_of
from autofix.probe.events import Reading, Readings

MAX_PASSES = 32
MAX_TENSORS = 2000
MAX_DEPTH = 8
# A gradient this far below the pass's largest is rounding noise, which Adam turns into full steps.
_NOISE = 1e-6
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Meter:
    def __init__(self) -> None:
        self._leaves: list[torch.Tensor] = []
        self._trained: dict[int, torch.Tensor] = {}
        self._noisy: set[int] = set()

    def loss(self, outputs: tuple[Any, ...]) -> Readings:
        tensors = [each for each in outputs if isinstance(each, torch.Tensor)]
        self._leaves = leaves_of(tensors)
        return Readings("loss", tuple(_readings(("the loss", each) for each in tensors)))

    def gradients(self, returned: Any) -> Readings:
        """`grad` returns its gradients, and `backward` leaves them on the leaves."""
        leaves, self._leaves = self._leaves, []
        if returned:
            return Readings("gradients", tuple(_readings(("", each) for each in returned)))
        pairs = [(leaf, each) for leaf in leaves for each in _readings([("", leaf.grad)])]
        largest = max((norm(each.sketch) for _, each in pairs), default=0.0)
        for leaf, reading in pairs:
            if isinstance(leaf, torch.nn.Parameter):
                self._trained[id(leaf)] = leaf
                if 0 < norm(reading.sketch) < _NOISE * largest:
                    self._noisy.add(id(leaf))
        return Readings("gradients", tuple(each for _, each in pairs))

    def state(self, was_overwritten: Callable[[torch.Tensor], bool]) -> Readings:
        """The trained parameters, and the tensors that the script's variables lead to.

        A variable that names overwritten memory is left out: a fix may stop a write that no code
        reads afterwards.
        """
        found = [("a trained parameter", each) for each in self._trained.values()]
        seen: set[int] = set()
        for name, value in sorted(vars(sys.modules["__main__"]).items()):
            is_spent = issubclass(type(value), torch.Tensor) and was_overwritten(value)
            if not name.startswith("_") and not is_spent:
                found += [(f"`{path}`", each) for path, each in _held(name, value, seen, 0)]
        kept = [each for each in found if id(each[1]) not in self._noisy]
        return Readings("state", tuple(_readings(kept[:MAX_TENSORS])))


def _held(path: str, value: Any, seen: set[int], depth: int) -> Iterator[tuple[str, torch.Tensor]]:
    """Goes by `type`, since asking a lazy proxy for its class can run code."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        yield path, value
        return
    if id(value) in seen or depth > MAX_DEPTH or len(seen) > 50 * MAX_TENSORS:
        return
    seen.add(id(value))
    members: list[tuple[str, Any]] = []
    if issubclass(kind, dict):
        members = [(f"[{k!r}]", v) for k, v in dict.items(value) if type(k) in (str, int)]
    elif issubclass(kind, (list, tuple)) or kind.__name__ == "deque":
        members = [(f"[{n}]", each) for n, each in zip(range(MAX_TENSORS), value)]
    elif not issubclass(kind, (type, ModuleType, FunctionType, torch.optim.Optimizer)):
        with contextlib.suppress(AttributeError, TypeError):
            attributes = dict(object.__getattribute__(value, "__dict__"))
            if issubclass(kind, torch.nn.Module):
                for group in ("_parameters", "_buffers", "_modules"):
                    attributes.update(attributes.pop(group, {}))
            members = [(f".{name}", each) for name, each in attributes.items()]
    for suffix, member in members:
        yield from _held(path + suffix, member, seen, depth + 1)


def _readings(tensors: Iterable[tuple[str, Any]]) -> Iterator[Reading]:
    """A tensor subclass is skipped, since reading one may call the other ranks."""
    for name, tensor in tensors:
        if type(tensor) in _PLAIN:
            with contextlib.suppress(RuntimeError, TypeError):  # Meta, quantized and the like.
                yield _reading(name, tensor.detach())


def _reading(name: str, tensor: torch.Tensor) -> Reading:
    values = tensor.coalesce().values() if tensor.is_sparse else tensor
    finite = values.isfinite()
    kind = f"{tensor.dtype} {list(tensor.shape)}, {int((~finite).sum())} not finite"
    tolerance = 1e-2 if tensor.dtype in (torch.float16, torch.bfloat16) else 1e-4
    return Reading(name, kind, sketch(values.masked_fill(~finite, 0)), tolerance)
