"""The examples that the tool draws, and the tensors that they stand for."""

from __future__ import annotations

import random
import sys
from typing import Callable

import torch

from autofix.verify.protocol import Allowance, Drawn, Trial, Wanted
from autofix.verify.worker.pipe import Pipe

PASSED, FAILED, UNFIT, STOP = Trial("passed"), Trial("failed"), Trial("unfit"), Trial("stop")


class Example(Drawn):
    def start(self) -> None:
        torch.default_generator.manual_seed(self.seed)
        random.seed(self.seed)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed(self.seed)

    def shaped(self, noise: torch.Tensor, position: int) -> torch.Tensor:
        """Turn standard normal noise into this example's tensor number `position`."""
        values = (noise.detach() * self.scale).contiguous()
        drawn = self.leading[position][: values.numel()] if position < len(self.leading) else ()
        if drawn:
            values.view(-1)[: len(drawn)] = torch.tensor(drawn, dtype=values.dtype)
        return values

    def __str__(self) -> str:
        starts = [list(each) for each in self.leading]
        inputs = f", inputs starting {starts}" if any(starts) else ""
        return f"seed {self.seed}, scale {self.scale:g}{inputs}"


class OutOfTime(BaseException):
    """Not an Exception, so that the user's handlers let it through."""


class Draws:
    """Hypothesis, on the other side of the pipe."""

    def __init__(self, pipe: Pipe, budget: Allowance) -> None:
        self._pipe, self._budget = pipe, budget

    def run(self, test: Callable[[Example], Trial]) -> None:
        """Call `test` until enough examples have passed, it stops, or time is up.

        After a failure come ever smaller examples, and the last that fails is the smallest.
        """
        self._pipe.send(Wanted(self._budget.examples, self._budget.seed))
        crash = None
        for drawn in iter(lambda: self._pipe.receive().example, None):
            try:
                trial = test(Example(**vars(drawn)))
            except OutOfTime:
                trial = STOP
            except Exception as error:
                trial, crash = STOP, error
            self._pipe.send(trial)
        if crash is not None:
            raise crash
