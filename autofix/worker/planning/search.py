"""The search for a way to run the original code in which it shows the hazard.

Each entry point, from the most faithful on, starts with a plan. A run of the original refines it:
what failed is stubbed, and a test that led away from the hazard is forced. The first plan under
which the original fails is the one that both versions get. `writes.py` and `loops.py` give the
entry points, and say what a run teaches.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness.obstacles import TOO_SLOW
from autofix.worker.runtime.control import Key

MAX_RUNS = 12  # To refine one plan.
# Of the whole budget.
SEARCH_SHARE = 0.7


class _Runs(Protocol):
    reproduced: bool


Way = TypeVar("Way", bound=_Runs)
AnyPlan = TypeVar("AnyPlan")
Outcome = TypeVar("Outcome")


class Search(Generic[Way]):
    def __init__(self, must_fail: bool = True) -> None:
        self._must_fail = must_fail
        self.harmless: Way | None = None
        """The first way that ran, and in which the original was right."""
        self.obstacles: list[str] = []

    def first(self, entries: Iterator[Iterable[Way | str]]) -> Way | None:
        """For each of its plans, an entry point gives a way that runs, or what prevents one."""
        with budget.until(SEARCH_SHARE):
            for ways in entries:
                try:
                    for way in ways:
                        if isinstance(way, str):
                            self.obstacles.append(way)
                        elif way.reproduced or not self._must_fail:
                            return way
                        else:
                            self.harmless = self.harmless or way
                except OutOfBudget:
                    self.obstacles.append(TOO_SLOW)
        return None


def refined(
    plan: AnyPlan, explore: Callable[[AnyPlan], tuple[Outcome | None, AnyPlan | None]]
) -> Iterator[Outcome]:
    """`explore` runs the original. It gives an outcome unless the plan changed, and the next."""
    for _ in range(MAX_RUNS):
        outcome, following = explore(plan)
        if outcome is not None:
            yield outcome
        if following is None:
            return
        plan = following


def missed_branches(
    wanted: Iterable[tuple[Key, bool]],
    outcomes: Container[tuple[Key, bool]],
    forced: Container[Key],
) -> Iterator[tuple[Key, bool]]:
    """Those whose test was reached and always went the other way. The next plan forces them."""
    for key, outcome in wanted:
        if (key, not outcome) in outcomes and (key, outcome) not in outcomes and key not in forced:
            yield key, outcome
