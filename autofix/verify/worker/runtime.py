"""What instrumented code calls: coverage, replaced statements, forced tests and capped loops."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Tuple

import torch

from autofix.verify.worker import guesses
from autofix.verify.worker.session import Session

# A statement's file, and its first line in the text as it was read.
Key = Tuple[str, int]
IN_PLACE_ERROR = re.compile(r"in-?place", re.IGNORECASE)
# A loop that calls `backward()` stops after this many calls: a second step, but no training.
MAX_BACKWARD_PASSES = 2


@dataclass
class Steering:
    """How a harness departs from the code as written. It is the same for both versions."""

    shape: guesses.Shape = guesses.SHAPES[0]
    forced: dict[Key, bool] = field(default_factory=dict)
    holes: set[Key] = field(default_factory=set)
    forgiving: bool = False
    """While the plan is being found, a statement that fails becomes a hole."""

    @property
    def is_faithful(self) -> bool:
        return not self.forced and not self.holes


class _Hole(Exception):
    pass


class Runtime:
    def __init__(self) -> None:
        self.plan = Steering()
        self.session: Session | None = None
        self.ran: set[Key] = set()
        self.observed: list[tuple[str, Any]] = []
        self._while_began: dict[Key, int] = {}

    def begin(self, plan: Steering, session: Session) -> None:
        self.plan, self.session = plan, session
        self.ran, self.observed, self._while_began = set(), [], {}

    def enter(self, key: Key) -> None:
        if self.session is not None:
            self.session.check_time()
        if key in self.plan.holes:
            raise _Hole

    def reached(self, key: Key) -> None:
        self.ran.add(key)

    def forgive(self, key: Key, read: tuple[str, ...], variables: Mapping[str, Any]) -> None:
        """Called while handling the statement's exception. What it would have read is a result."""
        error = sys.exc_info()[1]
        if key not in self.plan.holes:
            is_the_bug = isinstance(error, RuntimeError) and IN_PLACE_ERROR.search(str(error))
            if not self.plan.forgiving or is_the_bug:
                raise
            self.plan.holes.add(key)
        for name in read:
            if isinstance(value := variables.get(name), torch.Tensor) and value.requires_grad:
                self.observed.append((f"`{name}` on line {key[1]}", value.clone()))

    def stand_in(self, name: str, source: str, variables: Mapping[str, Any]) -> Any:
        old = variables.get(name)
        if source == "layer":
            return guesses.PassThrough()
        if source == "setting":
            return guesses.setting(name)
        if isinstance(old, torch.Tensor):
            return old.clone()
        return guesses.argument(name, "", self.plan.shape)

    def forces(self, key: Key) -> bool:
        return key in self.plan.forced

    def outcome(self, key: Key) -> bool:
        return self.plan.forced[key]

    def rounds(self, items: Iterable[Any]) -> Iterator[Any]:
        began = self._passes()
        for item in items:
            yield item
            if self._passes() - began >= MAX_BACKWARD_PASSES:
                return

    def goes_on(self, key: Key) -> bool:
        began = self._while_began.setdefault(key, self._passes())
        return self._passes() - began < MAX_BACKWARD_PASSES

    def observe(self, names: tuple[str, ...], variables: Mapping[str, Any]) -> None:
        """The variables that statements left out of a slice would have read, and any model."""
        for name, value in variables.items():
            if name in names or isinstance(value, torch.nn.Module):
                self.observed.append((f"`{name}`", value))

    def _passes(self) -> int:
        if self.session is None:
            return 0
        self.session.check_time()
        return len(self.session.losses)
