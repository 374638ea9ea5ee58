"""Follow a training loop's weights: who changes them outside an optimizer, and back to what."""

from __future__ import annotations

import torch

from autofix.portable.comparing.record import LoopRecord, Setup
from autofix.portable.recording.sketching import noise
from autofix.portable.recording.weights import Weight, Weights

JITTER = 0.02
# A weight counts as put back if it comes this near, for the distance that it had gone.
RESTORED_WITHIN = 1e-3
REMEMBERED_VALUES, SAMPLED_ELEMENTS = 12, 256


def _sample(value: torch.Tensor) -> torch.Tensor:
    return value.flatten()[:: max(1, value.numel() // SAMPLED_ELEMENTS)].clone()


class Updates:
    def __init__(self, weights: Weights, record: LoopRecord, setup: Setup, limit: int) -> None:
        self._weights, self._record, self._setup, self._limit = weights, record, setup, limit

    def adopt(self) -> None:
        """From here on, a change is an update and no initialisation."""
        for weight in self._weights:
            if weight.value is None:
                data = weight.tensor.data
                if weight.key in self._setup.jittered:
                    data.add_(noise(weight.key, *data.shape).to(data), alpha=JITTER)
                weight.value = data.clone()

    def settle(self, by_hand: bool) -> list[Weight]:
        """Take note of the weights that have changed, and undo that if they are frozen."""
        changed = []
        for weight in self._weights:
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
