"""How much work a job may do. It is counted in steps, so that every machine stops at one place.

A statement of the user's costs one step, and a call of torch more, by the size of its result. What
nobody counts, such as NumPy or an import, is left to a limit on CPU time that lies well beyond.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch

# For each second of the `seconds` setting. A slow core does this many in about half a second.
STEPS_PER_SECOND = 100_000
RUN_STEPS, CALL_STEPS, ELEMENTS_PER_STEP = 500, 15, 1000
_LOOK_SECONDS = 0.05


class OutOfBudget(BaseException):
    """Not an Exception, so that the user's handlers let it through."""


class Budget:
    def __init__(self) -> None:
        self.start(math.inf)

    def start(self, seconds: float) -> None:
        """For a new job."""
        self._seconds = seconds
        self.steps, self._next_look = 0, 0.0
        self._last_step = seconds * STEPS_PER_SECOND
        self._started = time.process_time()
        self._deadline = self._started + seconds

    def steps_in(self, share: float) -> float:
        return share * self._seconds * STEPS_PER_SECOND

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > self._last_step:
            raise OutOfBudget
        if time.monotonic() > self._next_look:  # CPU time takes a system call to read.
            if time.process_time() > self._deadline:
                raise OutOfBudget
            self._next_look = time.monotonic() + _LOOK_SECONDS

    def spend_on(self, result: object) -> None:
        """For a call of torch."""
        elements = result.numel() if type(result) is torch.Tensor else 0
        self.spend(CALL_STEPS + elements // ELEMENTS_PER_STEP)

    def share(self, share: float) -> AbstractContextManager[None]:
        """The block gets at most this share of the whole budget."""
        return self.limit(self.steps_in(share), share * self._seconds)

    def until(self, share: float) -> AbstractContextManager[None]:
        """The block ends once the job has spent this share."""
        seconds = self._started + share * self._seconds - time.process_time()
        return self.limit(self.steps_in(share) - self.steps, seconds)

    @contextmanager
    def limit(self, steps: float, seconds: float = math.inf) -> Iterator[None]:
        outer = self._last_step, self._deadline
        self._last_step = min(self._last_step, self.steps + steps)
        self._deadline = min(self._deadline, time.process_time() + seconds)
        try:
            yield
        finally:
            self._last_step, self._deadline = outer

    def extend(self, share: float) -> None:
        """At least this share is left from here on."""
        self._last_step = max(self._last_step, self.steps + self.steps_in(share))
        self._deadline = max(self._deadline, time.process_time() + share * self._seconds)


# One job runs at a time.
budget = Budget()
