"""Record what each optimizer is handed, and take a plain step in place of its own.

Adam turns the rounding error of a gradient that should be zero into a full step, after which two
equivalent programs part ways. Plain descent moves the weights without that.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from autofix.worker.recording.interception import unseen
from autofix.worker.recording.results import copy_of

_LARGEST_RATE = 0.01
_OPTIMIZERS: list[Any] = [
    each
    for each in vars(torch.optim).values()
    if isinstance(each, type) and "step" in vars(each) and each is not torch.optim.Optimizer
]


class Steps:
    def __init__(self) -> None:
        self.gradients: dict[int, list[torch.Tensor | None]] = {}
        """By the id of a weight, its gradient at each step."""
        self.settings: dict[int, str] = {}
        """By the id of a weight, the optimizer and its settings at the last step."""
        self.up_to_date: set[int] = set()
        """The weights that were stepped after the last backward pass."""

    @contextmanager
    def recorded(self) -> Iterator[None]:
        def step(optimizer: Any, closure: Callable[[], Any] | None = None) -> Any:
            with torch.enable_grad():
                loss = closure and closure()
            with unseen(), torch.no_grad():
                self._step(optimizer)
            return loss

        step.hooked = True  # type: ignore[attr-defined]  # Or else torch wraps it.
        own = [(kind, kind.step) for kind in _OPTIMIZERS]
        try:
            for kind, _ in own:
                kind.step = step
            yield
        finally:
            for kind, function in own:
                kind.step = function

    def _step(self, optimizer: Any) -> None:
        for group in optimizer.param_groups:
            plain = (int, float, tuple)
            shown = [f"{name}={each}" for name, each in group.items() if isinstance(each, plain)]
            for weight in group["params"]:
                self.settings[id(weight)] = f"{type(optimizer).__name__}({', '.join(shown)})"
                self.gradients.setdefault(id(weight), []).append(copy_of(weight.grad))
                self.up_to_date.add(id(weight))
                if weight.grad is not None:
                    weight.add_(weight.grad, alpha=-min(float(group["lr"]), _LARGEST_RATE))
