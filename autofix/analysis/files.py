"""Analyse the units of one file."""

import ast
import re
from dataclasses import dataclass, field

from autofix.analysis.demand import CALLERS_CHOICE
from autofix.analysis.entries import may_matter
from autofix.analysis.limits import (
    MAX_CALLER_DEPTH,
    MAX_CALLING_FUNCTIONS,
    MAX_RERUNS,
    SMALL_PROJECT,
)
from autofix.analysis.machine import Machine
from autofix.analysis.modules import Modules
from autofix.analysis.outcome import Outcome, outcome_of
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.pytorch.graph import WriteEvent
from autofix.analysis.roots import run_root
from autofix.analysis.survey import SCRIPT, Definition, Survey, survey
from autofix.analysis.values import FRESH, STATE
from autofix.source.file import SourceError


@dataclass(frozen=True, slots=True)
class Task:
    path: str
    callees: frozenset[str] = frozenset()
    """Start from the units that mention one of these. Without any, from those that may write."""
    earlier: frozenset[str] = frozenset()
    """The callees of earlier tasks on this file."""


@dataclass(slots=True)
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    error: str | None = None
    crashed: bool = False
    inputs: list[str] = field(default_factory=list)
    """The files that were read."""


def analyse_file(modules: Modules, task: Task) -> Result:
    result = Result()
    modules.begin()
    try:
        result.outcomes = _run_units(modules, survey(modules.load(task.path)), task)
    except SourceError as error:
        result.error = str(error)
    except Exception as error:
        result.error = f"internal error: {type(error).__name__}: {error}".splitlines()[0]
        result.crashed = True
    result.inputs = sorted(modules.inputs())
    modules.release(task.path)
    return result


def _run_units(modules: Modules, overview: Survey, task: Task) -> list[Outcome]:
    outcomes: dict[str, Outcome] = {}
    callees = task.callees | task.earlier
    if task.callees:
        due = _callers(overview, task.callees)
    else:
        due = [
            name for name in overview.names() if any(map(overview.may_write, overview.parts(name)))
        ]
        for name in overview.flagged_names():
            outcomes[name] = Outcome(overview.module.path, name, needs_callers=True)
            callees |= {name}
        due += _callers(overview, callees - task.earlier)
    # In the order of the file, where what is called mostly stands before its callers.
    order = {name: position for position, name in enumerate(overview.names())}
    depths, deepest = dict.fromkeys(due, 0), MAX_CALLER_DEPTH * (4 if _is_small(modules) else 1)
    while depths:
        name = min(depths, key=order.__getitem__)
        depth = depths.pop(name)
        if not _is_small(modules) and not may_matter(overview, name, callees):
            continue
        if name not in outcomes or outcomes[name].skipped_calls:
            outcomes[name] = run_unit(modules, overview, name, callees)
        if outcomes[name].needs_callers and name not in callees:
            callees |= {name}
            for caller in _callers(overview, frozenset({name})) if depth < deepest else ():
                depths.setdefault(caller, depth + 1)
    return list(outcomes.values())


def _is_small(modules: Modules) -> bool:
    return len(modules.project.files) <= SMALL_PROJECT


def _callers(overview: Survey, names: frozenset[str]) -> list[str]:
    found: dict[str, None] = {}
    texts = overview.texts
    for callee in sorted(names):
        word = re.compile(rf"{callee}\b(?<!\w{callee})")
        users = [
            n for n, text in texts.items() if n != callee and callee in text and word.search(text)
        ]
        functions = [n for n in users if isinstance(overview.units.get(n), ast.FunctionDef)]
        idle = functions[MAX_CALLING_FUNCTIONS:] if callee[0].isupper() else ()
        found |= dict.fromkeys(name for name in users if name not in idle)
    return list(found)


def _may_reach_a_callers_save(event: WriteEvent) -> bool:
    """State that one call saves and the next one writes, or the weights of a given model."""
    memory = event.tensor.memory
    if event.frame.in_constructor or memory.origin == FRESH or event.form == "step":
        return False
    if memory.origin == STATE and memory.saves and not memory.unknown:
        return True
    function, source = event.frame.function, event.site[0].source
    text = source.lines(function.node.lineno, event.site[1].lineno) if function else ""
    return "parameters()" in text


def _wraps_or_is_wrapped(
    overview: Survey, node: Definition, vm: Machine, callees: frozenset[str]
) -> bool:
    """A closure that writes and is handed on, as by a decorator, runs only for a caller."""
    if not isinstance(node, ast.FunctionDef):
        return False
    closures = (each for each in node.body if isinstance(each, ast.FunctionDef))
    return any(
        each not in vm.work.entered and overview.may_write(each) for each in closures
    ) or any(decorator_name(each) in callees for each in node.decorator_list)


def run_unit(modules: Modules, overview: Survey, unit: str, callees: frozenset[str]) -> Outcome:
    trains = ".backward(" in overview.texts[unit] and "torch" in overview.module.source.text
    is_small = _is_small(modules)
    demanded: set[ast.AST] | None = None if is_small or (trains and unit == SCRIPT) else set()
    for _ in range(MAX_RERUNS + 1):
        vm = run_root(modules, overview, unit, callees, demanded)
        wanted = vm.demand.wanted - {CALLERS_CHOICE}
        if demanded is None or vm.graph.conflicts or wanted <= demanded:
            break
        demanded |= wanted
    outcome = outcome_of(vm, overview.module.path, unit)
    if outcome.suspicions and vm.demand.skipped_calls:
        # What was skipped can still decide which gradients are needed, or who reads a write.
        whole = run_root(modules, overview, unit, callees, None)
        if not whole.work.cut_short and not whole.work.exhausted:
            outcome = outcome_of(whole, overview.module.path, unit)
    outcome.callees = sorted(callees) if outcome.visits or outcome.suspicions else []
    if unit != SCRIPT:
        flags_ran = any(each.configured for each in vm.graph.writes)
        outcome.needs_callers = (
            (is_small and overview.may_write(overview.units[unit]))
            or vm.demand.outside_writes
            or any(map(_may_reach_a_callers_save, vm.graph.writes))
            or any(is_small or not each.is_settled for each in outcome.suspicions)
            or CALLERS_CHOICE in vm.demand.wanted
            or (vm.built.made_flagged_layer and not flags_ran)
            or _wraps_or_is_wrapped(overview, overview.units[unit], vm, callees)
        )
    if outcome.suspicions and unit[0] == "_" and _callers(overview, frozenset({unit})):
        # Its callers are all in sight, and often use it only where no gradient is needed.
        outcome.suspicions = [each for each in outcome.suspicions if not each.assumed]
    return outcome
