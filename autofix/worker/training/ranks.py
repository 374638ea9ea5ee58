"""What one process can tell of a loop that runs on many ranks.

`DistributedDataParallel` averages only the first backward pass that reaches a model after its
forward pass. A step that is last fed by another pass leaves the ranks with different weights.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from autofix.worker.stubs.squares import leaves
from autofix.worker.stubs.stub import Stub, facts
from autofix.worker.training import guesses
from autofix.worker.training.flow import LoopRuntime


class Ranks:
    def __init__(self, flow: LoopRuntime) -> None:
        self._flow = flow
        self._models: list[Any] = []
        self._shards = False
        self._passes: dict[Tensor, int] = {}
        """For each replicated weight: the number of the backward pass that last reached it."""
        self._ready: set[Tensor] = set()
        self._unaveraged: set[Tensor] = set()

    def note_call(self, name: str, args: Any, kwargs: Any) -> None:
        """Of code that is not the project's, before it runs."""
        if guesses.REPLICATES.fullmatch(name):
            self._models += (m for m in leaves([args, kwargs]) if isinstance(m, (nn.Module, Stub)))
        self._shards |= bool(guesses.SHARDS.fullmatch(name))
        if "inputs" in kwargs and name.endswith("backward"):
            self._flow.trace.confines_shards |= self._shards

    def note_forward(self, model: Any) -> None:
        if not self._models:
            return
        replicated = {weight for each in self._models for weight in _weights_of(each)}
        for weight in replicated.intersection(_weights_of(model)):
            if weight.requires_grad and weight not in self._passes:
                self._passes[weight] = 0
                weight.register_hook(partial(self._note_gradient, weight))
            self._ready.add(weight)

    def _note_gradient(self, weight: Tensor, gradient: Tensor | None) -> None:
        passes = self._flow.recorder.record.passes
        if gradient is not None and self._passes[weight] != len(passes) and passes[-1].accumulates:
            self._passes[weight] = len(passes)
            (self._unaveraged.discard if weight in self._ready else self._unaveraged.add)(weight)
            self._ready.discard(weight)

    def note_update(self, updated: object) -> None:
        groups = updated.param_groups if isinstance(updated, Optimizer) else ()
        for weight in self._unaveraged.intersection(w for each in groups for w in each["params"]):
            known = self._flow.recorder.weights.behind(weight)
            if known is not None and weight.grad is not None and weight.grad.any():
                self._flow.trace.unaveraged.add(known.key)


def _weights_of(model: Any) -> list[Tensor]:
    if isinstance(model, nn.Module):
        return list(model.parameters())
    weight = facts(model).weight
    return [] if weight is None else [weight]
