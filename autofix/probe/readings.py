"""Sum up a run's losses, gradients and final state, so that two runs can be compared."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections import deque
from types import FunctionType
from typing import Any, Callable, Iterable, Iterator

import torch

from autofix.portable.sketches import FLOOR, Sketch
from autofix.portable.sketching import sketch
from autofix.portable.state import Walk
from autofix.portable.training.graphs import leaves_of
from autofix.probe.events import Readings

MAX_PASSES = 32
MAX_TENSORS = 2000
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class _Variables(Walk):
    """In the user's own process, where any module may be theirs and a mapping may load data."""

    most_items, containers = MAX_TENSORS, (list, tuple, deque, dict)
    opaque = (*Walk.opaque, type, FunctionType, torch.optim.Optimizer)

    @staticmethod
    def is_users(definition: Any) -> bool:
        return True


class Meter:
    def __init__(self) -> None:
        self._leaves: list[torch.Tensor] = []
        self._trained: dict[int, torch.Tensor] = {}
        self._noisy: set[int] = set()

    def loss(self, outputs: tuple[Any, ...]) -> Readings:
        tensors = [each for each in outputs if isinstance(each, torch.Tensor)]
        self._leaves = leaves_of(tensors)
        return _readings("loss", _sketches(("the loss", each) for each in tensors))

    def gradients(self, returned: Any) -> Readings:
        """`grad` returns its gradients, and `backward` leaves them on the leaves."""
        leaves, self._leaves = self._leaves, []
        if returned:
            return _readings("gradients", _sketches(("", each) for each in returned))
        pairs = list(_sketches((leaf, leaf.grad) for leaf in leaves))
        largest = max((each.norm for _, each in pairs), default=0.0)
        for leaf, each in pairs:
            if isinstance(leaf, torch.nn.Parameter):
                self._trained[id(leaf)] = leaf
                if 0 < each.norm < FLOOR * largest:  # Adam turns rounding errors into full steps.
                    self._noisy.add(id(leaf))
        return _readings("gradients", (("", each) for _, each in pairs))

    def state(self, was_overwritten: Callable[[torch.Tensor], bool]) -> Readings:
        """The trained parameters, and the tensors that the script's variables lead to.

        A variable that names overwritten memory is left out: a fix may stop a write that no code
        reads afterwards.
        """
        found = [("a trained parameter", each) for each in self._trained.values()]
        walk = _Variables()
        for name, value in sorted(vars(sys.modules["__main__"]).items()):
            is_spent = issubclass(type(value), torch.Tensor) and was_overwritten(value)
            if not name.startswith("_") and not is_spent:
                found += itertools.islice(walk.within(f"`{name}`", value), 50 * MAX_TENSORS)
        kept = _sketches(each for each in found if id(each[1]) not in self._noisy)
        return _readings("state", itertools.islice(kept, MAX_TENSORS))


def _sketches(tensors: Iterable[tuple[Any, Any]]) -> Iterator[tuple[Any, Sketch]]:
    """A tensor subclass is skipped, since reading one may call the other ranks."""
    for key, tensor in (each for each in tensors if type(each[1]) in _PLAIN):
        with contextlib.suppress(RuntimeError, TypeError):  # Meta, quantized and the like.
            yield key, sketch(tensor.detach().coalesce().values() if tensor.is_sparse else tensor)


def _readings(subject: Any, sketches: Iterable[tuple[str, Sketch]]) -> Readings:
    values: dict[str, list[Sketch]] = {}
    for name, each in sketches:
        values.setdefault(name, []).append(each)
    return Readings(subject, values)
