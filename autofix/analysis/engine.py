"""Decide which units to interpret, and gather their hazards.

Units with a possible write come first. Where one cannot be judged alone, its callers follow.
"""

import gc
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from autofix.analysis.callers import calling_files
from autofix.analysis.files import Result, Task, run_unit
from autofix.analysis.hazards import merge
from autofix.analysis.limits import CALLER_ROUNDS, RECURSION_LIMIT
from autofix.analysis.modules import Modules, ParsedFiles
from autofix.analysis.outcome import Outcome
from autofix.analysis.survey import survey
from autofix.hazard import Hazard
from autofix.source.project import Project

Runner = Callable[[list[Task]], Iterable[Result]]


@dataclass(slots=True)
class Analysis:
    hazards: list[Hazard] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)
    inputs: set[str] = field(default_factory=set)
    crashed: list[str] = field(default_factory=list)
    """The files whose error is a bug of ours."""


def analyse(project: Project, paths: list[str], run: Runner) -> Analysis:
    """The hazards whose write, or whose flag, is in one of the files."""
    analysis, named = Analysis(), set(paths)
    outcomes: dict[tuple[str, str], Outcome] = {}
    asked: set[tuple[str, str]] = set()
    earlier: dict[str, frozenset[str]] = defaultdict(frozenset)
    tasks = [Task(path) for path in paths]
    for remaining in range(CALLER_ROUNDS, -1, -1):
        for task, result in zip(tasks, run(tasks), strict=True):
            if result.error is not None and task.path in named:
                analysis.errors[task.path] = result.error
                analysis.crashed += [task.path] * result.crashed
            analysis.inputs.update(result.inputs)
            outcomes |= {(each.path, each.unit): each for each in result.outcomes}
            earlier[task.path] |= task.callees | {
                o.unit for o in result.outcomes if o.needs_callers
            }
        unsettled = {unit for unit, outcome in outcomes.items() if outcome.needs_callers} - asked
        asked |= unsettled
        callers = calling_files(project, unsettled) if remaining else {}
        tasks = [Task(path, names, earlier[path]) for path, names in callers.items()]
    analysis.outcomes = list(outcomes.values())
    analysis.hazards = [each for each in merge(analysis.outcomes) if _is_in(each, named)]
    return analysis


def _is_in(hazard: Hazard, paths: set[str]) -> bool:
    places = [hazard.write.span, hazard.write.configured, *(s.configured for s in hazard.saves)]
    return any(place is not None and place.path in paths for place in places)


def reanalyse(project: Project, outcomes: list[Outcome], parsed: ParsedFiles) -> list[Hazard]:
    """Run the same units again, on a project whose texts have changed."""
    modules = Modules(project, parsed)
    with interpreting():
        surveys = {path: survey(modules.load(path)) for path in {each.path for each in outcomes}}
        return merge(
            run_unit(modules, surveys[o.path], o.unit, frozenset(o.callees)) for o in outcomes
        )


@contextmanager
def interpreting() -> Iterator[None]:
    """Deep recursion, and no collector: it would walk the syntax trees over and over."""
    limit, collecting = sys.getrecursionlimit(), gc.isenabled()
    sys.setrecursionlimit(max(limit, RECURSION_LIMIT))
    gc.disable()
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
        if collecting:
            gc.enable()
