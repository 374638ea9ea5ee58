"""How a harness departs from the code as written. It is the same for both versions."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from autofix.portable.protocol import Frame
from autofix.portable.syntax.trees import Place
from autofix.worker.runtime.recipes import Recipe, Slot
from autofix.worker.stubs import guesses

IN_PLACE_ERROR = re.compile(r"in-?place|written-to tensor|Inference tensors", re.IGNORECASE)


def is_in_place_error(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and bool(IN_PLACE_ERROR.search(str(error)))


class Restart(BaseException):
    """The plan has changed so much that the run which is finding it must start again."""


@dataclass
class Plan:
    shape: guesses.Shape = guesses.SHAPES[0]
    forced: dict[Place, bool] = field(default_factory=dict)
    stubbed: set[Place] = field(default_factory=set)
    is_searching: bool = False
    """While the plan is being found, what fails gets other operands, or is stubbed."""
    substitutes: dict[Slot, Recipe] = field(default_factory=dict)
    fitted: bool = False
    """Layers take whatever width arrives."""
    shrunk: bool = False
    """Wide layers are built narrow."""
    resolves: bool = False
    """What leads to the save is what the analysis found, whatever the constructor built."""
    skipped: frozenset[Place] = frozenset()
    """Statements that are stubbed from the start."""
    is_sizing: bool = False
    """In a plan's first run, the parts of an object that make it too big are skipped."""
    also: tuple[Frame, ...] = ()
    """Functions to call afterwards, for the changed lines that lie elsewhere."""
    twice: bool = False
    """The function is called again, with the state that it left or returned."""
    bare: bool = False
    """Functions are called without their decorators."""
    rate: float = guesses.DROPOUT_RATE
    own_sizes: bool = False
    """Objects are built with their defaults and their callers' sizes, rather than small ones."""
    positive: bool = False
    """Generated tensors lie between 0 and 1."""
    rising: bool = False
    """The elements of a generated sequence of sizes rise."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments and options, by name, that the tests on the way ask for."""

    @property
    def inputs(self) -> guesses.Inputs:
        return guesses.Inputs(self.shape, self.rate, self.positive, self.settings, self.rising)

    @property
    def departures(self) -> int:
        places = self.forced, self.stubbed, self.substitutes, self.also
        return sum(map(len, places)) + self.fitted + self.shrunk + self.bare

    @property
    def has_stubs(self) -> bool:
        return bool(self.stubbed or self.substitutes or self.resolves)

    @property
    def is_faithful(self) -> bool:
        return not self.departures
