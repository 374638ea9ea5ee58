"""Run essential statements with the operands that the plan gives them, or find those operands."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

import torch

from autofix.verify.worker.recipes import RESOLVED, Mending, Place, make
from autofix.verify.worker.route import Key, Route
from autofix.verify.worker.stand_ins import Size, StandIn
from autofix.verify.worker.steering import Steering, is_in_place_error

MAX_TRIES = 400  # In one run.


class TooBig(Exception):
    """A part of the object that is being built has too many parameters."""


class _Run(Protocol):
    plan: Steering
    route: Route | None
    most_parameters: int
    resolve: Any

    def show(self, key: Key, read: Iterable[str], variables: Mapping[str, Any]) -> None: ...


class Mender:
    """For one run. Its methods are called by the code that `operands.py` writes."""

    def __init__(self, run: _Run) -> None:
        self._run, self._plan = run, run.plan
        self._mendings: dict[Any, Mending] = {}  # By the frame that runs the statement.
        self._given: dict[Place, Any] = {}
        self._tries = 0

    def prepare(self, key: Key, parts: Any, variables: Mapping[str, Any], is_first: bool) -> None:
        """Make the statement's stand-ins ahead, in an order that no fix can change."""
        earlier: Mapping[str, Any] = {}
        if self._plan.forgiving:
            frame = sys._getframe(1)
            mending = self._mendings.pop(frame, None)
            mending = mending if mending and mending.retrying else Mending(key, parts)
            self._mendings[frame] = mending
            mending.begun, mending.values, mending.retrying = [], {}, False
            earlier = mending.variables or {}
            # A variable that a trial has rebound gets its own value back.
            self._given.update({(*key, name): earlier.get(name) for name in mending.tried})
            is_first |= bool(mending.tried)
        route = self._run.route
        for place in sorted(each for each in self._plan.mends if each[:2] == key and is_first):
            if route is not None and self._plan.mends[place] is RESOLVED:
                self._given[place] = self._run.resolve(route.callees[key][place[2]], self._plan)
            elif route is not None:
                self._run.show(key, route.reads[place[2]], earlier or variables)
                self._given[place] = make(self._plan.mends[place], self._plan.inputs)

    def rebinds(self, place: Place) -> bool:
        mending = self._mendings.get(sys._getframe(1))
        return place in self._plan.mends or bool(mending and place[2] in mending.tried)

    def replaces(self, number: int, place: Place | None) -> bool:
        if self._plan.forgiving:
            self._current().begun.append(number)
        return place in self._plan.mends

    def given(self, place: Place) -> Any:
        return self._given[place]

    def finished(self, number: int, value: Any) -> Any:
        if not self._plan.forgiving:
            return value
        mending = self._current()
        part = mending.parts[number]
        if self._callees(mending.key).get(part.text) and part.replaceable:
            is_doubted = self._plan.resolves and isinstance(value, torch.nn.Module)
            if is_doubted or isinstance(value, (StandIn, Size)):
                if (*mending.key, part.text) not in self._plan.mends:
                    raise LookupError("a layer on the way to the write could not be built")
        mending.begun.pop()
        mending.values[number] = value
        return value

    def mend(self, key: Key, variables: Mapping[str, Any]) -> None:
        """Called while handling the statement's exception. Returns if it is to be tried again."""
        mending, error = self._mendings.get(sys._getframe(1)), sys.exc_info()[1]
        self._tries += 1
        if mending is None or error is None or is_in_place_error(error):
            raise
        if isinstance(error, TooBig):
            self._run.most_parameters = sys.maxsize  # The hazard needs this part, however big.
        else:
            if mending.variables is None:
                mending.variables = dict(variables)
                mending.keep(self._shared(key, variables))
            mending.error = mending.error or error
            is_hopeless = self._tries > MAX_TRIES or isinstance(error, PermissionError)
            if is_hopeless or not mending.advance(
                self._plan.mends, self._plan.shape, self._callees(key)
            ):
                for place in [each for each in self._plan.mends if each[:2] == key]:
                    del self._plan.mends[place]
                raise mending.error
        mending.retrying = True

    def mended(self, key: Key) -> None:
        self._mendings.pop(sys._getframe(1), None)

    def _shared(self, key: Key, variables: Mapping[str, Any]) -> set[str]:
        """The tensors that something else holds too. A stand-in would hide a write from it."""
        tensors = {n: each for n, each in variables.items() if isinstance(each, torch.Tensor)}
        bases = {n: id(each if each._base is None else each._base) for n, each in tensors.items()}
        holders = Counter(bases.values())
        borrowed = self._run.route.borrowed.get(key, ()) if self._run.route else ()
        return {name for name, base in bases.items() if holders[base] > 1 or name in borrowed}

    def _current(self) -> Mending:
        """That of the calling frame, or of the one around its comprehension."""
        frame: Any = sys._getframe(2)
        while frame not in self._mendings:
            frame = frame.f_back
        return self._mendings[frame]

    def _callees(self, key: Key) -> Mapping[str, object]:
        return self._run.route.callees[key] if self._run.route else {}
