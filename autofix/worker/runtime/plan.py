"""How a harness departs from the code as written. It is the same for both versions."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from autofix.portable.protocol import Frame
from autofix.portable.syntax.trees import Place
from autofix.worker.runtime.recipes import Recipe, Slot
from autofix.worker.stubs.guesses import Inputs

IN_PLACE_ERROR = re.compile(r"in-?place|written-to tensor|Inference tensors", re.IGNORECASE)


def is_in_place_error(error: BaseException | None) -> bool:
    return isinstance(error, RuntimeError) and bool(IN_PLACE_ERROR.search(str(error)))


class Restart(BaseException):
    """The plan has changed so much that the run which is finding it must start again."""


@dataclass
class Plan(Inputs):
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
    """The function is called again, on the same arguments and the state that it returned."""
    bare: bool = False
    """Functions are called without their decorators."""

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
