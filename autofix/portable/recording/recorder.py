"""Record the backward passes, the optimizers' steps and the weights of one run."""

from __future__ import annotations

import functools
import sys
import threading
from contextlib import contextmanager
from typing import Any, Callable, Generic, Iterable, Iterator, Sequence

import torch

from autofix.portable.comparing.record import Backward, Kept, Optimizer, Record, Step
from autofix.portable.recording import graphs, names
from autofix.portable.recording.interception import (
    BackwardCall,
    seeing_passes,
    seeing_weights,
    settings_of,
)
from autofix.portable.recording.sketching import sketch
from autofix.portable.recording.weights import Weight, Weights


class Recorder(Generic[Kept]):
    def __init__(
        self,
        keep: Callable[[torch.Tensor], Kept],
        counts_paths: bool = False,
        limit: int = sys.maxsize,
    ) -> None:
        """`keep` gives what to record of a tensor, and `limit` how many steps of each optimizer."""
        self.record: Record[Kept] = Record()
        self.weights = Weights()
        self._keep, self._counts_paths, self._limit = keep, counts_paths, limit
        self._optimizers: list[torch.optim.Optimizer] = []
        self._spent: set[str] = set()
        self._is_stepping = self._is_differentiating = False
        self._thread = threading.get_ident()

    @contextmanager
    def recording(self) -> Iterator[None]:
        weights = seeing_weights(self.note_weight, self._on_step, self._note_optimizer)
        with weights, seeing_passes(self._on_pass):
            yield

    def finish(self) -> Record[Kept]:
        record = self.record
        for optimizer, own in zip(self._optimizers, record.optimizers):
            own.weights = [each.key for each in self._held(optimizer)]
        record.weights = {each.key: self._keep(each.tensor) for each in self.weights}
        record.gradients = self._gradients(self.weights)
        record.spent, record.has_ended = sorted(self._spent), True
        return record

    def note_weight(self, weight: torch.Tensor, data: object) -> None:
        self.weights.add(weight)

    # Backward passes

    def _on_pass(self, call: BackwardCall) -> Any:
        """`checkpoint` runs one pass within another."""
        if self._is_differentiating or threading.get_ident() != self._thread:
            return call.run()
        self._is_differentiating = True
        try:
            return self._differentiate(call)
        finally:
            self._is_differentiating = False

    def _differentiate(self, call: BackwardCall, cuts: Sequence[Any] = ()) -> Any:
        """The gradient stops at the nodes in `cuts`."""
        backward = Backward(names.place(), call.accumulate_grad, [*map(sketch, call.losses)])
        self.record.passes.append(backward)
        if self._counts_paths:
            ways = graphs.paths(graphs.walk(call.losses), call.losses, cuts)
            backward.paths = {
                w.key: ways[id(w.tensor)] for w in self.weights if id(w.tensor) in ways
            }
        with graphs.cut(cuts):
            returned = call.run()
        backward.returned = [*map(sketch, returned or ())]
        if not call.is_inner:
            self._spent.clear()
        return returned

    def _gradients(self, weights: Iterable[Weight]) -> dict[str, Kept]:
        found = ((each.key, each.tensor.grad) for each in weights)
        return {key: self._keep(each) for key, each in found if each is not None}

    # Steps

    def _note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizers.append(optimizer)
        self.record.optimizers.append(Optimizer())
        self._held(optimizer)

    def _held(self, optimizer: torch.optim.Optimizer) -> list[Weight]:
        given = (each for group in optimizer.param_groups for each in group["params"])
        return [self.weights.behind(each) or self.weights.add(each) for each in given]

    def _on_step(self, optimizer: torch.optim.Optimizer, call: functools.partial[Any]) -> Any:
        """One optimizer may wrap another."""
        if self._is_stepping or optimizer not in self._optimizers:
            return self._update(optimizer, call)
        return self._step(optimizer, call)[0]

    def _step(
        self, optimizer: torch.optim.Optimizer, call: functools.partial[Any]
    ) -> tuple[Any, Step[Kept]]:
        number, passes = self._optimizers.index(optimizer), len(self.record.passes)
        held = self._held(optimizer)
        gradients = self._gradients(held)
        self._is_stepping = True
        try:
            result = self._update(optimizer, call)
        finally:
            self._is_stepping = False
        if len(self.record.passes) > passes:  # A closure computed them.
            gradients = self._gradients(held)
        settings = " ".join(settings_of(optimizer, group) for group in optimizer.param_groups)
        step = Step(number, settings, gradients)
        if len(self.record.steps_of(number)) < self._limit:
            self.record.steps.append(step)
        self._spent.update(each.key for each in held)
        self._name(held, number)
        return result, step

    def _update(self, optimizer: torch.optim.Optimizer, call: functools.partial[Any]) -> Any:
        return call()

    def _name(self, weights: Iterable[Weight], number: int | None = None) -> None:
        """After the running code's variables. `number` is that of an optimizer."""
        unnamed = [each for each in weights if not each.was_looked_up]
        optimizer = None if number is None else self.record.optimizers[number]
        if not unnamed and (optimizer is None or optimizer.name):
            return
        found = names.variables(names.user_frames())
        for each in unnamed:
            each.was_looked_up = True
            if name := found.get(id(each.tensor)):
                self.record.names.setdefault(each.key, self.weights.unique(f"`{name}`"))
        if optimizer is not None and number is not None and not optimizer.name:
            name = found.get(id(self._optimizers[number]))
            optimizer.name = f"`{name}`" if name else f"optimizer {number + 1}"
