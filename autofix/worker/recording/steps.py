"""Record what each optimizer is handed, and take a plain step in place of its own.

Adam turns the rounding error of a gradient that should be zero into a full step, after which two
equivalent programs part ways. Plain descent moves the weights without that.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from autofix.portable.training.interception import settings_of
from autofix.worker.recording.interception import unseen
from autofix.worker.recording.results import copy_of

_LARGEST_RATE = 0.01


class Steps:
    def __init__(self) -> None:
        self.gradients: dict[int, list[torch.Tensor | None]] = {}
        """By the id of a weight, its gradient at each step."""
        self.settings: dict[int, str] = {}
        """By the id of a weight, the optimizer and its settings at the last step."""
        self.up_to_date: set[int] = set()
        """The weights that were stepped after the last backward pass."""

    def step(self, optimizer: torch.optim.Optimizer, call: partial[Any]) -> Any:
        if not call.func.__module__.startswith("torch.optim"):
            return call()  # The write may be in it.
        closure = next(iter((*call.args[1:], *call.keywords.values())), None)
        with torch.enable_grad():
            loss = closure and closure()
        with unseen(), torch.no_grad():
            for group in optimizer.param_groups:
                for weight in group["params"]:
                    self.settings[id(weight)] = settings_of(optimizer, group)
                    self.gradients.setdefault(id(weight), []).append(copy_of(weight.grad))
                    self.up_to_date.add(id(weight))
                    if weight.grad is not None:
                        weight.add_(weight.grad, alpha=-min(float(group["lr"]), _LARGEST_RATE))
        return loss
