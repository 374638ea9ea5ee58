"""Analyse the units of one file."""

import ast
from dataclasses import dataclass, field

from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import MAX_BUILDERS
from autofix.analysis.selection.entries import (
    as_a_model,
    builds,
    callers_in,
    is_a_model,
    is_idle,
    needs_building,
    open_functions,
    shows_a_graph,
    uses,
)
from autofix.analysis.selection.survey import SCRIPT, Survey
from autofix.source.file import SourceError


@dataclass(frozen=True, slots=True)
class Task:
    path: str
    callees: frozenset[str] = frozenset()
    """Start from the units that mention one of these."""
    known: frozenset[str] = frozenset()
    """The callees of earlier tasks on this file, and those that the callees call in turn."""
    idle: frozenset[str] = frozenset()
    """Those among them that matter only to a caller with a graph. See entries.py."""
    is_first: bool = False
    """Start from the units that may write, too."""
    followed: frozenset[str] = frozenset()
    """The units for which an earlier task has followed every call."""


@dataclass(slots=True)
class Result:
    outcomes: list[Outcome] = field(default_factory=list)
    error: str | None = None
    crashed: bool = False
    inputs: list[str] = field(default_factory=list)
    """The files that were read."""
    capped: list[str] = field(default_factory=list)
    """The classes that more functions build than were run."""


def analyse_file(modules: Modules, task: Task) -> Result:
    result = Result()
    try:
        _Agenda(modules, Survey(modules.begin(task.path)), task, result).work_off()
    except SourceError as error:
        result.error = str(error)
    except Exception as error:
        result.error = internal_error(error)
        result.crashed = True
    result.inputs = list(modules.finish(task.path))
    return result


def internal_error(error: Exception) -> str:
    return f"internal error: {type(error).__name__}: {error}".splitlines()[0]


class _Agenda:
    """Runs the units that are due. Where one cannot be judged alone, its callers fall due."""

    def __init__(self, modules: Modules, survey: Survey, task: Task, result: Result) -> None:
        self.modules, self.survey, self.task, self.result = modules, survey, task, result
        self.outcomes: dict[str, Outcome] = {}
        self.due: set[str] = set()
        self.asked: set[str] = set()
        self.callees = task.known
        self.idle = set(task.idle)

    def work_off(self) -> None:
        survey = self.survey
        for name in sorted(self.task.callees):
            self._ask_for_callers(name)
        if self.task.is_first:
            self.due.update(filter(survey.is_entry_point, survey.names()))
            for name in survey.flagged_names():
                self._pass_on(name)
        # In the order of the file, where what is called mostly stands before its callers.
        order = {name: position for position, name in enumerate(survey.names())}
        while self.due:
            name = min(self.due, key=order.__getitem__)
            self.due.remove(name)
            if self._is_settled(name):
                continue
            outcome = self.outcomes[name] = self._outcome(name)
            if outcome.needs_callers and (name not in self.asked or name in self.idle):
                self.idle.discard(name)
                self._ask_for_callers(name)
            for function in outcome.open_functions:
                if function not in self.asked:
                    self.idle.add(function)
                    self._ask_for_callers(function)
        self.result.outcomes = list(self.outcomes.values())

    def _is_settled(self, name: str) -> bool:
        """A callee of a later task can make an entry point of another of a class's methods."""
        if known := self.outcomes.get(name):
            return not known.skipped_calls and bool(known.callees)
        is_class = isinstance(self.survey.units.get(name), ast.ClassDef)
        return name in self.task.followed and not is_class

    def _outcome(self, name: str) -> Outcome:
        survey, node = self.survey, self.survey.units.get(name)
        code = survey.unit_facts(name)
        used = {each for each in self.callees if uses(code, each)} - {name}
        models = {each for each in self.callees & self.idle if builds(code, each)}
        quiet = {n for n in (used & self.idle) | models if not shows_a_graph(survey, name, n)}
        quiet |= used if survey.only_optimizes(name) else set()
        callees = self.callees - quiet if (used | models) - quiet else frozenset()
        is_due = self.task.is_first and survey.is_entry_point(name) and not is_idle(survey, name)
        is_run = is_due or bool(callees) or not self.modules.skips_work
        if is_run and isinstance(node, ast.ClassDef) and self.modules.skips_work:
            is_run = needs_building(survey, node, callees)
        if is_run:
            from autofix.analysis.driver.units import run_unit  # A cached run needs no interpreter.

            with self.modules.collecting():
                outcome = run_unit(self.modules, survey, name, callees)
        else:
            outcome = Outcome(survey.module.path, name, skipped_calls=True, ran=False)
            outcome.callees = sorted(self.callees)
            if self.task.is_first or survey.only_optimizes(name):
                outcome.open_functions = open_functions(survey, name, self.callees, [])
        if name != SCRIPT and not outcome.needs_callers and any(map(is_a_model, models)):
            outcome.open_functions.append(as_a_model(name))
        return outcome

    def _ask_for_callers(self, callee: str) -> None:
        self.callees |= {callee}
        self.asked.add(callee)
        users = callers_in(self.survey, callee)
        if callee[0].isupper() and callee not in self.idle and len(users) > MAX_BUILDERS:
            users = self._distinct_builders(callee, users)
        self.due.update(users)
        if SCRIPT in users and callee not in self.idle:
            for name in self.survey.tables_of(callee):
                self._pass_on(name)

    def _pass_on(self, variable: str) -> None:
        """A global that holds a callee or a flag is run by those who use it."""
        if variable not in self.outcomes:
            self.outcomes[variable] = Outcome(self.survey.module.path, variable)
            self.outcomes[variable].needs_callers = True
            self._ask_for_callers(variable)

    def _distinct_builders(self, kind: str, users: list[str]) -> list[str]:
        """A file of model variants can have hundreds of functions, most differing in sizes."""
        others, variants = [], dict[frozenset[str], str]()
        for name in users:
            node = self.survey.units.get(name)
            if isinstance(node, ast.FunctionDef):
                code = self.survey.facts(node)
                variants.setdefault(frozenset((code.identifiers | code.keys) - {name}), name)
            else:
                others.append(name)
        if len(variants) > MAX_BUILDERS:
            self.result.capped.append(kind)
        return [*others, *list(variants.values())[:MAX_BUILDERS]]
