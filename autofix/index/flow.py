"""Forward dataflow over every path of a function. Each test can go either way."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar

from autofix.index.scopes import last_name

_SWALLOW_EXCEPTIONS = ("suppress", "raises", "assertRaises")


class Joinable(Protocol):
    def copy(self) -> Self: ...

    def join(self, other: Self) -> None:
        """Add what holds on the other's paths."""


State = TypeVar("State", bound=Joinable)


@dataclass
class _Label(Generic[State]):
    """A place that paths jump to, with the join of their states."""

    state: State | None = None

    def add(self, state: State | None) -> None:
        if state is not None and self.state is not None:
            self.state.join(state)
        elif state is not None:
            self.state = state.copy()


class Flow(ABC, Generic[State]):
    """Subclasses say what a simple statement and an expression do to `state`."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._is_reachable = True
        self._returned, self._raised = _Label[State](), _Label[State]()
        self._broke, self._continued = _Label[State](), _Label[State]()
        self._trying = 0

    @abstractmethod
    def simple(self, node: ast.stmt) -> None: ...

    @abstractmethod
    def test(self, node: ast.expr) -> None: ...

    @abstractmethod
    def enter(self, owner: ast.AST, node: ast.expr) -> None:
        """Evaluate what a `for`, `with` or `match` holds on to while its body runs."""

    @abstractmethod
    def take(self, owner: ast.AST, target: ast.AST) -> None:
        """Bind a target, a pattern or a handler's name from that."""

    def before(self, node: ast.stmt) -> None:
        """Called for every statement."""

    def run(self, body: list[ast.stmt]) -> State | None:
        """The state at the body's exits. None if it always raises."""
        self._block(body)
        self._returned.add(self._current)
        return self._returned.state

    def may_raise(self) -> None:
        if self._trying:
            self._raised.add(self._current)

    def either(self, *branches: Callable[[], object]) -> None:
        start, end = self.state, _Label[State]()
        for branch in branches:
            self._resume(start.copy())
            branch()
            end.add(self._current)
        self._resume(end.state)

    def repeat(self, body: Callable[[], object]) -> None:
        """Any number of times, from none."""
        head = self.state.copy()
        while True:
            body()
            joined = head.copy()
            if self._is_reachable:
                joined.join(self.state)
            self._resume(joined.copy())
            if joined == head:
                return
            head = joined

    @property
    def _current(self) -> State | None:
        return self.state if self._is_reachable else None

    def _resume(self, state: State | None) -> None:
        self._is_reachable = state is not None
        if state is not None:
            self.state = state

    def _block(self, body: Iterable[ast.stmt]) -> None:
        for node in body:
            if not self._is_reachable:
                return
            self.before(node)
            self._statement(node)
            self.may_raise()

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.If(test, body, orelse):
                self.test(test)
                self.either(lambda: self._block(body), lambda: self._block(orelse))
            case ast.For() | ast.AsyncFor() | ast.While():
                self._loop(node)
            case ast.With() | ast.AsyncWith():
                self._with(node)
            case ast.Try() | ast.TryStar():
                self._try(node.body, node.handlers, node.orelse, node.finalbody)
            case ast.Match(subject, cases):
                self.enter(node, subject)
                self.either(lambda: None, *(self._case(node, each) for each in cases))
            case ast.Break() | ast.Continue():
                self._jump(self._broke if isinstance(node, ast.Break) else self._continued)
            case ast.Return() | ast.Raise():
                self.simple(node)
                self._jump(self._returned if isinstance(node, ast.Return) else self._raised)
            case _:
                self.simple(node)

    def _jump(self, label: _Label[State]) -> None:
        self.may_raise()
        label.add(self._current)
        self._resume(None)

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While) -> None:
        outer, self._broke = (self._broke, self._continued), _Label()

        def iteration() -> None:
            self._continued = _Label()
            if isinstance(node, ast.While):
                self._block(node.body)
            else:
                self.take(node, node.target)
                self._block(node.body)
            self._continued.add(self._current)
            self._resume(self._continued.state)
            if isinstance(node, ast.While) and self._is_reachable:
                self.test(node.test)

        if isinstance(node, ast.While):
            self.test(node.test)
        else:
            self.enter(node, node.iter)
        self.repeat(iteration)
        end = self._broke
        self._broke, self._continued = outer
        self._block(node.orelse)
        end.add(self._current)
        self._resume(end.state)

    def _with(self, node: ast.With | ast.AsyncWith) -> None:
        for item in node.items:
            self.enter(item, item.context_expr)
            if item.optional_vars is not None:
                self.take(item, item.optional_vars)
        managers = (getattr(each.context_expr, "func", each.context_expr) for each in node.items)
        if any(last_name(each) in _SWALLOW_EXCEPTIONS for each in managers):
            self._try(node.body, [ast.ExceptHandler(None, None, [])], [], [])
        else:
            self._block(node.body)

    def _case(self, owner: ast.Match, case: ast.match_case) -> Callable[[], None]:
        def branch() -> None:
            self.take(owner, case.pattern)
            if case.guard is not None:
                self.test(case.guard)
            self._block(case.body)

        return branch

    def _try(
        self,
        body: list[ast.stmt],
        handlers: list[ast.ExceptHandler],
        orelse: list[ast.stmt],
        final: list[ast.stmt],
    ) -> None:
        outer, self._raised, end = self._raised, _Label[State](), _Label[State]()
        self._trying += 1
        self.may_raise()
        self._block(body)
        caught = _Label[State]()
        caught.add(self._raised.state)
        self._block(orelse)
        end.add(self._current)
        for handler in handlers:
            self._resume(caught.state and caught.state.copy())
            self.take(handler, handler)
            self._block(handler.body)
            end.add(self._current)
        self._trying -= 1
        raised, self._raised = self._raised, outer
        # `finally` also runs on the way out by an exception or a jump.
        self._resume(raised.state)
        self._block(final)
        self.may_raise()
        for label in (self._returned, self._broke, self._continued) if final else ():
            if label.state is not None:
                label.add(self._current)
        self._resume(end.state)
        self._block(final)
