"""What a loop's instrumented code calls at each statement: coverage, failures and limits."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any, Iterable, Iterator

import torch

from autofix.portable.recording.training import LoopRecorder
from autofix.worker.budget import budget
from autofix.worker.runtime.control import Control
from autofix.worker.training import guesses
from autofix.worker.training.plan import Finished, LoopPlan, Position, Stopped, Trace

# Here a statement sends each of its expressions through a hook, and the weights are looked at.
STATEMENT_STEPS = 20


class LoopRuntime(Control[int]):
    def __init__(self, plan: LoopPlan, recorder: LoopRecorder) -> None:
        super().__init__(dict(plan.forced))
        self.plan, self.recorder = plan, recorder
        self.most_repeats = guesses.MAX_ITERATIONS if plan.stubs else None
        self.trace = Trace(recorder.record, outcomes=self.outcomes)
        self.statement: tuple[Position, int] = (("", 0, 0), 0)
        self._statements = self._progress = 0
        self._last_statement: int | None = None
        self._writer: int | None = None
        self._stop: str | None = None

    def stop(self, reason: str) -> Stopped:
        """To be raised. A bare `except` may swallow it, so each later statement raises it too."""
        self._stop = self._stop or reason
        return Stopped(self._stop)

    def enter(self, place: Position, key: int) -> None:
        self._statements += 1
        budget.spend(STATEMENT_STEPS)
        if self._stop or self.recorder.record.stale or self._statements > guesses.MAX_STATEMENTS:
            raise self.stop("it runs too long before it trains")
        self.settle()
        if self._last_statement is not None and self._statements > self._last_statement:
            raise Finished
        self.statement = place, key
        if place not in self.trace.ran:
            self.trace.afterwards.add(place)
        self.trace.ran[place] += 1
        if key in self.plan.updates:
            self.recorder.start()

    def settle(self) -> None:
        writer, self._writer = self._writer, None
        if writer is not None and self.recorder.settle():
            self.trace.updates.add(writer)
        progress = len(self.recorder.updated) + len(self.recorder.record.passes)
        if progress != self._progress:
            self._progress = progress
            self.trace.afterwards.clear()
            self._last_statement = None

    def written(self, value: Any = None) -> Any:
        """The statement may change a weight."""
        self._writer = self.statement[1]
        return value

    def recover(self, key: int) -> None:
        """Called while handling the statement's exception."""
        if not self.plan.stubs or self.recorder.record.stale:
            raise
        error = sys.exc_info()[1]
        self.trace.failures.add(key)
        if isinstance(error, NameError):
            self.trace.undefined.add(str(error).split("'")[1] if "'" in str(error) else "")

    def asserted(self, value: Any) -> Any:
        return self.plan.stubs or value

    def truth(self, value: Any) -> bool:
        if self.plan.stubs and isinstance(value, torch.Tensor):
            return bool(value.all()) and value.numel() == 1
        return bool(value)

    def rounds(self, key: int, items: Iterable[Any]) -> Iterator[Any]:
        """The items, until the loop has trained for a few steps."""
        self.outcomes.add((key, False))
        updated = self.recorder.updated
        iterations: Counter[int] = Counter()
        is_empty = True
        for item in items:
            is_empty, start, began = False, len(updated), self._statements
            self.outcomes.add((key, True))
            yield item
            self.settle()
            own = Counter(map(id, updated[start:]))
            is_long = self._statements - began > guesses.LONG_EVALUATION
            if self.plan.stubs and is_long and not own and not torch.is_grad_enabled():
                return
            iterations.update(own.keys())
            inner = max(own.values(), default=0)
            limit = guesses.OUTER_ROUNDS if inner >= guesses.ROUNDS else guesses.ROUNDS
            enough = guesses.ROUNDS * (1 if self.plan.is_brief else guesses.OUTER_ROUNDS)
            is_enough = inner >= enough and (self.plan.stubs or self.plan.is_brief)
            if is_enough or max(iterations.values(), default=0) >= limit:
                self.trace.was_cut = True
                if self.plan.stubs and self._last_statement is None:
                    self._last_statement = self._statements + guesses.AFTER_TRAINING
                return
        if is_empty and self.forced.get(key):
            yield from self.rounds(key, range(guesses.ROUNDS))
