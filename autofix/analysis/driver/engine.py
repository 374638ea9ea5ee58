"""Decide which entry points to interpret, and gather their hazards.

Entry points with a possible write come first. Where one cannot be judged alone, its callers follow.
"""

import gc
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from autofix.analysis import guesses
from autofix.analysis.driver.calling_files import Calls
from autofix.analysis.driver.files import Result, Task, internal_error
from autofix.analysis.driver.hazards import merge
from autofix.analysis.execution.modules import EVERY_FILE, Modules
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import RECURSION_LIMIT
from autofix.analysis.selection.definitions import Definitions
from autofix.analysis.selection.entries import is_inference_only
from autofix.hazard import Hazard, Span
from autofix.index.project import ParsedFiles
from autofix.index.users import Users
from autofix.source.discovery import is_config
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
    unread_callers: dict[str, str] = field(default_factory=dict)
    """For a file with callers that were left out, what they call and why."""


def analyse(project: Project, paths: list[str], run: Runner) -> Analysis:
    """The hazards whose write, or whose flag, is in one of the files."""
    analysis, named = Analysis(), set(paths)
    outcomes: dict[tuple[str, str], Outcome] = {}
    calls = Calls(Users(project, guesses.KIND_KEYS), analysis.unread_callers)
    for tasks in calls.rounds(paths):
        for task, result in zip(tasks, run(tasks), strict=True):
            _note_trouble(analysis, task, result, task.path in named)
            analysis.inputs.update(result.inputs)
            for each in result.outcomes:
                if each.ran or (each.path, each.entry_point) not in outcomes:
                    outcomes[each.path, each.entry_point] = each
                calls.note(each)
    for task in (each for each in calls.too_far if each.callees - each.inference_only):
        why = f"its use of {_listed(task.callees)} is too many files away from the write to follow"
        analysis.unread_callers.setdefault(task.path, why)
    if EVERY_FILE in analysis.inputs:
        analysis.inputs = analysis.inputs - {EVERY_FILE} | set(project.files)
    analysis.outcomes = list(outcomes.values())
    _gather_hazards(analysis, Modules(project, {}), named)
    return analysis


def analyse_alone(project: Project, path: str, parsed: ParsedFiles | None) -> Analysis:
    """What a file's entry points show without any of their callers. Raises if it does not parse."""
    # A cached run needs no interpreter.
    from autofix.analysis.driver.interpretation import interpret

    modules = Modules(project, parsed)
    definitions = Definitions(modules.begin(path))
    outcomes = [
        interpret(modules, definitions, name, frozenset())
        for name in definitions.names()
        if definitions.is_entry_point(name) and not is_inference_only(definitions, name)
    ]
    analysis = Analysis(outcomes=outcomes)
    _gather_hazards(analysis, modules, {path})
    analysis.inputs = modules.finish(path)
    return analysis


def _gather_hazards(analysis: Analysis, modules: Modules, paths: set[str]) -> None:
    analysis.hazards = [each for each in merge(analysis.outcomes) if _is_in(each, paths)]
    if loops := sorted({each.write.span.path for each in analysis.hazards if each.is_of_a_loop}):
        from autofix.analysis.training.clashes import with_stale_tensors  # Slow to import.

        try:
            analysis.hazards = with_stale_tensors(modules, analysis.hazards, analysis.outcomes)
        except Exception as error:
            analysis.errors |= dict.fromkeys(loops, internal_error(error))
            analysis.crashed += loops


def _note_trouble(analysis: Analysis, task: Task, result: Result, is_named: bool) -> None:
    if result.error is not None and is_named:
        analysis.errors[task.path] = result.error
        analysis.crashed += [task.path] * result.crashed
    elif result.error is not None and not is_config(task.path):
        why = f"it uses {_listed(task.callees)}, and was not read: {result.error}"
        analysis.unread_callers[task.path] = why
    elif result.capped:
        why = f"too many functions build {_listed(result.capped)} to follow them all"
        analysis.unread_callers.setdefault(task.path, why)


def _listed(names: Iterable[str]) -> str:
    first, *rest = sorted(set(names))
    return f"`{first}`" + f" and {len(rest)} more" * bool(rest)


def _is_in(hazard: Hazard, paths: set[str]) -> bool:
    places = [hazard.write.span, hazard.write.configured, *(s.configured for s in hazard.saves)]
    return any(place is not None and place.path in paths for place in places)


def reanalyse(
    project: Project,
    outcomes: list[Outcome],
    parsed: ParsedFiles,
    is_known: Callable[[Span], bool] = lambda write: False,
) -> list[Hazard]:
    """Run the same entry points again on changed texts, leaving out the writes that are known."""
    # A cached run needs no interpreter.
    from autofix.analysis.driver.interpretation import interpret

    modules = Modules(project, parsed)
    with interpreting():
        files = {path: Definitions(modules.load(path)) for path in {each.path for each in outcomes}}
        return merge(
            interpret(modules, files[o.path], o.entry_point, frozenset(o.callees), is_known)
            for o in outcomes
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
