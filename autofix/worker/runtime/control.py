"""What all instrumented code calls at its tests and loops."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

# How a harness tells one statement from another.
Key = TypeVar("Key")


class Control(ABC, Generic[Key]):
    """For one run."""

    FAILURES = (Exception, SystemExit)
    most_repeats: int | None = None
    """Of a `while`."""

    def __init__(self, forced: Mapping[Key, bool]) -> None:
        self.forced = forced
        self.outcomes: set[tuple[Key, bool]] = set()

    @abstractmethod
    def rounds(self, key: Key, items: Iterable[Any]) -> Iterator[Any]:
        """The items, until the loop has trained enough."""

    def repeats(self, key: Key) -> _While:
        return _While(lambda tests: self.rounds(key, itertools.islice(tests, self.most_repeats)))

    def outcome(self, key: Key) -> bool:
        return self.tested(key, self.forced[key])

    def tested(self, key: Key, value: Any) -> bool:
        outcome = bool(value)
        self.outcomes.add((key, outcome))
        return outcome


class _While:
    """Makes a `while` a loop over the times that its test holds."""

    def __init__(self, rounds: Callable[[Iterator[bool]], Iterator[Any]]) -> None:
        self._holds = False
        self._rounds = rounds(iter(lambda: self._holds, False))

    def goes_on(self, test: Any) -> bool:
        self._holds = bool(test)
        return next(self._rounds, None) is not None
