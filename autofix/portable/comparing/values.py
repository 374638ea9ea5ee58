"""What a record keeps of a tensor, and what it means for two of them to differ."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

# These start the labels of a function's result, of its arguments, and of a gradient.
RESULT, ARGUMENT, GRADIENT = "the result", "the argument", "the gradient of"


class Value(Protocol):
    """A sketch, or in the worker the whole tensor. It is false if all its elements are zero."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def norm(self) -> float: ...

    @property
    def is_finite(self) -> bool: ...

    @property
    def is_number(self) -> bool:
        """One of Python's, and no tensor or array."""

    def gap(self, other: Any, floor: float = 0.0) -> float:
        """In multiples of what rounding can explain, which is at least `floor`."""

    def difference(self, pair: Pair, noise: Noise | None) -> Difference | None:
        """From `pair.got`. Without `noise`, only one that is plainly no rounding."""


@dataclass(frozen=True)
class Difference:
    label: str
    what: str
    weight: Literal["refutes", "doubts", "unfit"] = "refutes"
    """`doubts`: the versions cannot be compared here. `unfit`: the original is too unstable."""

    @property
    def is_in_argument(self) -> bool:
        return ARGUMENT in self.label

    def __str__(self) -> str:
        return f"{self.label} {self.what}"


class Pair(NamedTuple):
    """A value of the reference, with its counterpart."""

    label: str
    wanted: Value
    got: Any
    floor: float = 0.0
    is_incidental: bool = False
    """It may differ from run to run, as a timing does, while the training repeats itself."""

    @property
    def gap(self) -> float:
        """A gradient that has become zero was cut, however small it was."""
        if self.label.startswith(GRADIENT) and bool(self.wanted) != bool(self.got):
            return math.inf
        return self.wanted.gap(self.got, self.floor)


class Noise:
    """How far the reference is from a control run of the same code, which is made on demand."""

    def __init__(self, against_control: Callable[[], Iterable[Pair | Difference]]) -> None:
        self._against_control = against_control

    @cached_property
    def _by_label(self) -> dict[str, Pair | Difference]:
        return {each.label: each for each in self._against_control()}

    def value(self, label: str) -> Any:
        """The control's, or None."""
        found = self._by_label.get(label)
        return found.got if isinstance(found, Pair) else None

    def explains(self, found: Difference) -> bool:
        """Whether the control differs there too, in more than a value."""
        return isinstance(self._by_label.get(found.label), Difference)

    def drift(self, label: str) -> float | None:
        """The widest gap up to there. None for an incidental value that does not repeat."""
        return self._drifts.get(label, math.inf)

    @cached_property
    def _drifts(self) -> dict[str, float | None]:
        found: dict[str, float | None] = {}
        widest = 0.0
        for label, each in self._by_label.items():
            if isinstance(each, Difference):
                widest = math.inf
            elif each.is_incidental and each.gap > max(1, widest):
                found[label] = None
            else:
                found[label] = widest = max(widest, each.gap)
        return found
