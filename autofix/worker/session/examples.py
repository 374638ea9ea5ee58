"""The examples that the tool draws, and the tensors that they stand for."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Callable

import torch

from autofix.portable.protocol import Allowance, Drawn, Trial, Wanted
from autofix.worker import isolation
from autofix.worker.budget import OutOfBudget
from autofix.worker.pipe import Pipe

PASSED, FAILED, UNFIT, STOP = Trial("passed"), Trial("failed"), Trial("unfit"), Trial("stop")


# How many times a loop that trains goes round: usually, and where more has to be seen.
SHORT_RUN, LONG_RUN = 2, 12


@dataclass(frozen=True)
class Example(Drawn):
    """What was drawn, and the conditions under which the code runs on it."""

    rounds: int = SHORT_RUN
    evaluating: bool = False
    """Every module is in evaluation mode."""
    autocast: bool = False
    moves_copy: bool = False
    """A move to a GPU copies, as it does for a tensor that is not there yet."""
    other_reading: bool = False
    """Of a refused write to a leaf, where it has two."""
    jitter: bool = False
    """Each operation gets a rounding error."""
    deleted: frozenset[tuple[tuple[str, int], str]] = frozenset()
    """The writes to leave out, each by its place and its operation."""
    excused: frozenset[tuple[str, int]] = frozenset()
    """The lines whose in-place errors are passed over, in a run that is otherwise plain."""
    retyped: tuple[tuple[tuple[str, int], int], Callable[[torch.Tensor], object]] | None = None
    """One of the marked copies, and what makes its result something other than a tensor."""
    locates_saves: bool = False
    keeps_intermediates: bool = False

    @contextmanager
    def started(self) -> Iterator[None]:
        """Each run begins with the same files, random state and modes."""
        isolation.forget_writes()
        torch.default_generator.manual_seed(self.seed)
        random.seed(self.seed)
        if "numpy.random" in sys.modules:
            sys.modules["numpy.random"].seed(self.seed)
        dtype = torch.get_default_dtype()
        try:
            with torch.enable_grad():
                yield
        finally:
            torch.set_default_dtype(dtype)
            torch.autograd.set_detect_anomaly(False)

    def shaped(self, noise: torch.Tensor, position: int) -> torch.Tensor:
        """Turn standard normal noise into this example's tensor number `position`."""
        values = (noise.detach() * self.scale).contiguous()
        drawn = self.leading[position][: values.numel()] if position < len(self.leading) else ()
        if drawn:
            values.view(-1)[: len(drawn)] = torch.tensor(drawn, dtype=values.dtype)
        return values

    def __str__(self) -> str:
        starts = [list(each[:6]) for each in self.leading]
        inputs = f", inputs starting {starts}" if any(starts) else ""
        mode = ", in evaluation mode" * self.evaluating
        return f"seed {self.seed}, scale {self.scale:g}{inputs}{mode}"


class Draws:
    """Hypothesis, on the other side of the pipe."""

    def __init__(self, pipe: Pipe, allowance: Allowance) -> None:
        self._pipe, self._allowance = pipe, allowance

    def run(self, test: Callable[[Example], Trial]) -> None:
        """Call `test` until enough examples have passed, it stops, or the budget is spent.

        After a failure come ever smaller examples, and the last that fails is the smallest.
        """
        self._pipe.send(Wanted(self._allowance.examples, self._allowance.seed))
        crash = None
        for drawn in iter(lambda: self._pipe.receive().example, None):
            try:
                trial = test(Example(**vars(drawn)))
            except OutOfBudget:
                trial = STOP
            except Exception as error:
                trial, crash = STOP, error
            self._pipe.send(trial)
        if crash is not None:
            raise crash
