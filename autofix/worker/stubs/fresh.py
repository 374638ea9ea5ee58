"""The policy for the code around a write: a stub gives real values, which share no memory."""

from __future__ import annotations

from typing import Any, Callable, NoReturn

from autofix.worker.stubs.objects import LayerStub
from autofix.worker.stubs.stub import Policy, Stub, facts

_OF_A_DICT = ("items", "keys", "values", "update", "setdefault", "pop")


class Fresh(Policy):
    """For a config or a batch, whose entries and fields are made when they are first read."""

    truth = True

    def __init__(self, guess: Callable[[str], Any]) -> None:
        self._guess = guess

    def stub(self) -> Stub:
        return Stub(self, "", 0)

    def member(self, stub: Stub, index: object, name: str) -> Any:
        children = facts(stub).children
        if name == "get":  # With a default, the code does not need the entry.
            return lambda key, default=None: stub[key] if default is None else default
        if name in _OF_A_DICT:
            return getattr(children, name)
        return children.setdefault(index, self._guess(name))

    def call_stub(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        return LayerStub()(*args, **kwargs)

    def operate(self, name: str, *operands: Any) -> Any:
        return NotImplemented

    def rely_on(self, stub: Stub) -> NoReturn:
        """No hook would mend what fails later on, so the statement is stubbed here."""
        raise TypeError("a value that could not be built is used as a number")
