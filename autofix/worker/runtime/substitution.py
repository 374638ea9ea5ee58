"""Run essential statements with the operands that the plan gives them, or find those operands."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import torch

from autofix.portable.recording.names import stack
from autofix.portable.syntax.trees import Place
from autofix.worker.runtime.plan import is_in_place_error
from autofix.worker.runtime.recipes import RESOLVED, OperandSearch, Slot, make
from autofix.worker.stubs.objects import LayerStub, Size

if TYPE_CHECKING:
    from autofix.worker.runtime.hooks import Runtime

MAX_TRIES = 400  # In one run.


class TooBig(Exception):
    """A part of the object that is being built has too many parameters."""


class Substituter:
    """For one run. Its methods are called by the code that `operands.py` writes."""

    def __init__(self, run: Runtime) -> None:
        self._run, self._plan = run, run.plan
        self._searches: dict[Any, OperandSearch] = {}  # By the frame that runs the statement.
        self._given: dict[Slot, Any] = {}
        self._tries = 0

    def prepare(self, key: Place, parts: Any, variables: Mapping[str, Any], is_first: bool) -> None:
        """Make the statement's stubs ahead, in an order that no fix can change."""
        earlier: Mapping[str, Any] = {}
        if self._plan.is_searching:
            frame = sys._getframe(1)
            search = self._searches.pop(frame, None)
            search = search if search and search.retrying else OperandSearch(key, parts)
            self._searches[frame] = search
            search.begun, search.values, search.retrying = [], {}, False
            earlier = search.variables or {}
            # A variable that a trial has rebound gets its own value back.
            self._given.update({(*key, name): earlier.get(name) for name in search.tried})
            is_first |= bool(search.tried)
        route = self._run.route
        for place in sorted(
            each for each in self._plan.substitutes if each[:2] == key and is_first
        ):
            if self._plan.substitutes[place] is RESOLVED:
                self._given[place] = self._run.resolve(route.callees[key][place[2]], self._plan)
            else:
                self._run.show(key, route.reads[place[2]], earlier or variables)
                self._given[place] = make(self._plan.substitutes[place], self._plan)
                self._run.session.stubbed.note_call([], self._given[place])

    def rebinds(self, place: Slot) -> bool:
        search = self._searches.get(sys._getframe(1))
        return place in self._plan.substitutes or bool(search and place[2] in search.tried)

    def replaces(self, number: int, place: Slot | None) -> bool:
        if self._plan.is_searching:
            self._current().begun.append(number)
        return place in self._plan.substitutes

    def given(self, place: Slot) -> Any:
        return self._given[place]

    def finished(self, number: int, value: Any) -> Any:
        if not self._plan.is_searching:
            return value
        search = self._current()
        part = search.parts[number]
        if self._run.route.callees[search.key].get(part.text) and part.replaceable:
            is_doubted = self._plan.resolves and isinstance(value, torch.nn.Module)
            if is_doubted or isinstance(value, (LayerStub, Size)):
                if (*search.key, part.text) not in self._plan.substitutes:
                    raise LookupError("a layer on the way to the write could not be built")
        search.begun.pop()
        search.values[number] = value
        return value

    def failed(self, key: Place, variables: Mapping[str, Any]) -> None:
        """Called while handling the statement's exception. Returns if it is to be tried again."""
        search, error = self._searches.get(sys._getframe(1)), sys.exc_info()[1]
        self._tries += 1
        if search is None or error is None or is_in_place_error(error):
            raise
        if isinstance(error, TooBig):
            self._run.most_parameters = sys.maxsize  # The hazard needs this part, however big.
        else:
            if search.variables is None:
                search.variables = dict(variables)
                search.keep(self._shared(key, variables))
            search.error = search.error or error
            is_hopeless = self._tries > MAX_TRIES or isinstance(error, PermissionError)
            if is_hopeless or not search.advance(
                self._plan.substitutes, self._plan.shape, self._run.route.callees[key]
            ):
                for place in [each for each in self._plan.substitutes if each[:2] == key]:
                    del self._plan.substitutes[place]
                raise search.error
        search.retrying = True

    def succeeded(self, key: Place) -> None:
        self._searches.pop(sys._getframe(1), None)

    def _shared(self, key: Place, variables: Mapping[str, Any]) -> set[str]:
        """The tensors that something else holds too. A stub would hide a write from it."""
        tensors = {n: each for n, each in variables.items() if isinstance(each, torch.Tensor)}
        bases = {n: id(each if each._base is None else each._base) for n, each in tensors.items()}
        holders = Counter(bases.values())
        borrowed = self._run.route.borrowed.get(key, ())
        return {name for name, base in bases.items() if holders[base] > 1 or name in borrowed}

    def _current(self) -> OperandSearch:
        """That of the calling frame, or of the one around its comprehension."""
        return next(self._searches[each] for each in stack() if each in self._searches)
