"""A gradient scaler that works on the CPU, where torch's own would switch itself off."""

from __future__ import annotations

from typing import Any

import torch

# A power of two, so that scaling rounds nothing.
FACTOR = 4.0


class Scaler:
    """It refuses what the real one refuses, so a repair cannot misuse it unnoticed."""

    def __init__(self) -> None:
        self._unscaled: set[int] = set()
        self._stepped: set[int] = set()

    def scale(self, loss: Any) -> Any:
        return (
            [each * FACTOR for each in loss] if isinstance(loss, (list, tuple)) else loss * FACTOR
        )

    def unscale_(self, optimizer: Any) -> None:
        if id(optimizer) in self._unscaled:
            raise RuntimeError("the optimizer was unscaled or stepped since the last update()")
        self._unscaled.add(id(optimizer))
        for group in optimizer.param_groups if isinstance(optimizer, torch.optim.Optimizer) else ():
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.grad.div_(FACTOR)

    def step(self, optimizer: Any) -> None:
        if id(optimizer) in self._stepped:
            raise RuntimeError("step() has already been called since the last update()")
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        optimizer.step()

    def update(self) -> None:
        self._unscaled.clear()
        self._stepped.clear()

    def get_scale(self) -> float:
        return FACTOR

    def state_dict(self) -> dict[str, float]:
        return {"scale": FACTOR}
