"""What instrumented code calls around a write: coverage, stubs, and the headers of loops."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch

from autofix.portable.protocol import Frame
from autofix.portable.syntax.trees import Place
from autofix.worker.budget import budget
from autofix.worker.runtime.control import Control
from autofix.worker.runtime.plan import Plan, is_in_place_error
from autofix.worker.runtime.substitution import Substituter, TooBig
from autofix.worker.session.interception import unseen
from autofix.worker.session.session import Session, initialised
from autofix.worker.stubs.objects import LayerStub
from autofix.worker.stubs.squares import leaves
from autofix.worker.stubs.stub import Stub, facts
from autofix.worker.syntax.route import Route

# The parts of an object that would take it past this many parameters are left out.
MAX_PARAMETERS = 48


class _Stubbed(Exception):
    pass


class Runtime(Control[Place]):
    def __init__(self, route: Route) -> None:
        self.route = route
        self.resolve: Callable[[Frame | str, Plan], Any] = lambda callee, plan: None
        """Gives what to call in the place of a frame's function, or of a layer by its name."""
        super().__init__({})

    def begin(self, plan: Plan, session: Session) -> None:
        super().__init__(plan.forced)
        self.plan, self.session = plan, session
        self.ran: set[Place] = set()
        self.observed: list[tuple[str, Any]] = []
        self.building: Any = None
        self.most_parameters = MAX_PARAMETERS
        self.substituter = Substituter(self)

    def reached(self, key: Place) -> None:
        self.ran.add(key)
        self.session.reached(key)

    def observe(self, names: tuple[str, ...], variables: Mapping[str, Any]) -> None:
        """A script's results, and any model."""
        for name, value in variables.items():
            if name in names or isinstance(value, torch.nn.Module):
                self.observed.append((f"`{name}`", value))

    # Stubs

    def enter(self, key: Place, is_used: bool = False) -> None:
        """`is_used` if the statement builds something that an essential one uses."""
        budget.spend()
        if key in self.plan.stubbed:
            raise _Stubbed
        if self.building is not None and self.plan.is_sizing:
            built = len(self.session.recorder.weights)
            if sys._getframe(1).f_locals.get("self") is self.building:
                self.most_parameters = MAX_PARAMETERS + built * is_used
            elif built > self.most_parameters:
                raise TooBig

    def recover(self, key: Place, read: Mapping[str, bool], variables: Mapping[str, Any]) -> None:
        """Called while handling the statement's exception. What it would have read is a result."""
        error = sys.exc_info()[1]
        if key not in self.plan.stubbed:
            is_fatal = isinstance(error, SystemExit) or is_in_place_error(error)
            if is_fatal or not self.plan.is_searching:
                raise
            if isinstance(error, TooBig):
                if variables.get("self") is not self.building:
                    raise
                self.plan.skipped |= {key}
            self.plan.stubbed.add(key)
        self.show(key, read, variables)

    def stub(
        self, name: str, kind: str, variables: Mapping[str, Any], viewed: str, may_save: bool
    ) -> Any:
        if isinstance(variables.get(viewed), torch.Tensor):
            return variables[viewed]
        value = self._stub(name, kind, variables)
        if isinstance(value, torch.Tensor):
            self.session.stubbed.note_call([value] * may_save, value)
        return value

    def _stub(self, name: str, kind: str, variables: Mapping[str, Any]) -> Any:
        inputs, old = self.plan, variables.get(name)
        if kind == "layer":
            return LayerStub()
        if kind == "setting":
            return inputs.setting(name)
        if kind == "scalar":
            return torch.nn.Parameter(torch.rand(()) + 0.5)
        if kind == "tensor" and isinstance(old, torch.Tensor):
            return inputs.tensor(tuple(old.shape)) if old.is_floating_point() else old.clone()
        return inputs.argument(name, "list[]" if kind == "list" else "")

    def show(self, key: Place, read: Mapping[str, bool], variables: Mapping[str, Any]) -> None:
        for path, may_save in read.items():
            name, *attributes = path.split(".")
            value = variables.get(name)
            for attribute in attributes:
                if not isinstance(value, torch.Tensor):
                    own = facts(value).children if isinstance(value, Stub) else None
                    value = (own or getattr(value, "__dict__", {})).get(attribute)
            held = facts(value).children if isinstance(value, Stub) else value
            for each in filter(torch.is_tensor, leaves(held, 1)):
                with unseen():
                    copy = self.session.refused.current(each).clone()
                    self.session.stubbed.note_copy(each)
                self.observed.append((f"`{name}` on line {abs(key[1])}", copy))
                self.session.stubbed.note_call([each] * may_save)

    def sized(self, kind: Any, *args: Any, **kwargs: Any) -> Any:
        """`torch.Tensor(2, 3)` and its like make an empty tensor by a call that no mode sees."""
        made = kind(*args, **kwargs)
        is_empty = isinstance(kind, type) and all(isinstance(n, (int, torch.Size)) for n in args)
        return initialised(made) if is_empty and type(made) is torch.Tensor else made

    # The headers of essential statements

    def items(self, key: Place, items: Iterable[Any]) -> Iterable[Any]:
        """Of a loop that holds an essential statement."""
        rest = iter(items)
        first = list(itertools.islice(rest, 1))
        if not self.tested(key, first) and key in self.plan.forced:
            raise LookupError("the loop around the write has nothing to go over")
        return itertools.chain(first, rest)

    def manager(self, key: Place, value: Any) -> Any:
        if not hasattr(type(value), "__enter__"):
            raise TypeError(f"{type(value).__name__} is not a context manager")
        return value

    # Tests and loops

    def undecided(self, key: Place) -> bool:
        """Called while handling the exception of a test."""
        if not self.plan.is_searching or is_in_place_error(sys.exc_info()[1]):
            raise
        return self.plan.forced.setdefault(key, self.route.wanted.get(key, False))

    def rounds(self, key: Place, items: Iterable[Any]) -> Iterator[Any]:
        """A loop that trains ends early: a second step, but no training."""
        session, trained = self.session, 0
        for item in items:
            began = session.passes
            yield item
            budget.spend()
            trained += session.passes > began
            if trained >= session.example.rounds:
                session.facts.loops_cut += 1
                return
