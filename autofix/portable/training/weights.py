"""Follow the weights of a run: who changes them outside an optimizer, and back to what."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Iterator

import torch
from torch.nn.parameter import UninitializedParameter

from autofix.portable.sketching import noise, sketch
from autofix.portable.training.record import Record, Setup

JITTER = 0.02
# A weight counts as put back if it comes this near, for the distance that it had gone.
RESTORED_WITHIN = 1e-3
REMEMBERED_VALUES, SAMPLED_ELEMENTS = 12, 256


@dataclass(eq=False)
class Weight:
    key: str
    tensor: torch.Tensor
    value: torch.Tensor | None = None
    """As last seen. None until training has started."""
    earlier: list[torch.Tensor] = field(default_factory=list)
    """A sample of each of its last values."""
    read_stale: list[torch.Tensor] = field(default_factory=list)
    """The values that backward passes read after they had been overwritten."""
    by_hand: torch.Tensor | None = None
    updates: int = 0
    changes: int = 0
    """By hand or by an optimizer."""
    restorations: int = 0
    sources: list[int] = field(default_factory=list)


def _sample(value: torch.Tensor) -> torch.Tensor:
    return value.flatten()[:: max(1, value.numel() // SAMPLED_ELEMENTS)].clone()


class Weights:
    def __init__(self, record: Record, setup: Setup, limit: int) -> None:
        self._record, self._setup, self._limit = record, setup, limit
        self._all: dict[int, Weight] = {}
        self._parameters = 0

    def __iter__(self) -> Iterator[Weight]:
        ready = (w for w in self._all.values() if not isinstance(w.tensor, UninitializedParameter))
        return iter(list(ready))

    def add(self, tensor: torch.Tensor, key: str | None = None) -> Weight:
        """Without a key, it goes by the order of creation."""
        if id(tensor) not in self._all:
            self._parameters += key is None
            self._all[id(tensor)] = Weight(key or str(self._parameters), tensor)
        return self._all[id(tensor)]

    def behind(self, tensor: torch.Tensor) -> Weight | None:
        return self._all.get(id(tensor if tensor._base is None else tensor._base))

    def adopt(self) -> None:
        """From here on, a change is an update and no initialisation."""
        for weight in self:
            if weight.value is None:
                data = weight.tensor.data
                if weight.key in self._setup.jittered:
                    data.add_(noise(weight.key, *data.shape).to(data), alpha=JITTER)
                weight.value = data.clone()

    def settle(self, by_hand: bool) -> list[Weight]:
        """Take note of the weights that have changed, and undo that if they are frozen."""
        changed = []
        for weight in self:
            data, old = weight.tensor.data, weight.value
            if old is None or (old.shape, old.dtype, old.device) != (
                data.shape, data.dtype, data.device,
            ):  # fmt: skip
                weight.value = None if old is None else data.clone()
                weight.earlier, weight.read_stale, weight.by_hand = [], [], None
            elif not torch.equal(data, old):
                changed.append(weight)
                weight.changes += 1
                if by_hand and data.is_floating_point():
                    weight.updates += 1
                    if weight.updates <= self._limit:
                        total = 0 if weight.by_hand is None else weight.by_hand
                        weight.by_hand = data - old + total
                    self._note_restoration(weight, _sample(data), _sample(old))
                self._keep(weight, old)
        return changed

    def _keep(self, weight: Weight, old: torch.Tensor) -> None:
        if not self._setup.frozen:
            weight.earlier = [*weight.earlier[1 - REMEMBERED_VALUES :], _sample(old)]
            weight.value = weight.tensor.data.clone()
        else:
            # `p.data = q.data` shares memory, which a copy into it would overwrite.
            weight.tensor.data = old.clone()

    def _note_restoration(self, weight: Weight, new: torch.Tensor, old: torch.Tensor) -> None:
        reach = float((new - old).norm()) * RESTORED_WITHIN
        # A clamp can return a small weight to the same bounds by chance.
        if new.numel() > 1 and float(new.abs().min()) < float(new.abs().max()):
            if any(float((new - each).norm()) < reach for each in weight.earlier):
                weight.restorations += 1
                self._record.probes |= any(
                    float((new - _sample(each)).norm()) < reach for each in weight.read_stale
                )

    def report(self) -> None:
        for weight in self:
            self._record.weights[weight.key] = sketch(weight.tensor)
            self._record.gradients[weight.key] = sketch(weight.tensor.grad)
            if weight.by_hand is not None:
                self._record.updates[weight.key] = sketch(weight.by_hand)
