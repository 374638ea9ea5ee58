"""Analyse the entry points of one file."""

import ast
from dataclasses import dataclass, field

from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import MAX_BUILDERS
from autofix.analysis.selection.definitions import SCRIPT, Definitions
from autofix.analysis.selection.entries import (
    as_a_model,
    builds,
    callers_in,
    is_a_model,
    is_inference_only,
    needs_building,
    open_functions,
    shows_a_graph,
    uses,
)
from autofix.source.file import SourceError


@dataclass(frozen=True, slots=True)
class Task:
    path: str
    callees: frozenset[str] = frozenset()
    """Start from the entry points that mention one of these."""
    known: frozenset[str] = frozenset()
    """The callees of earlier tasks on this file, and those that the callees call in turn."""
    inference_only: frozenset[str] = frozenset()
    """Those among them that matter only to a caller with a graph. See entries.py."""
    is_first: bool = False
    """Start from the entry points that may write, too."""
    followed: frozenset[str] = frozenset()
    """The entry points for which an earlier task has followed every call."""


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
        _Agenda(modules, Definitions(modules.begin(task.path)), task, result).work_off()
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
    """Runs the entry points that are due. The callers of one that cannot be judged alone follow."""

    def __init__(
        self, modules: Modules, definitions: Definitions, task: Task, result: Result
    ) -> None:
        self.modules, self.definitions, self.task, self.result = modules, definitions, task, result
        self.outcomes: dict[str, Outcome] = {}
        self.due: set[str] = set()
        self.asked: set[str] = set()
        self.callees = task.known
        self.inference_only = set(task.inference_only)

    def work_off(self) -> None:
        definitions = self.definitions
        for name in sorted(self.task.callees):
            self._ask_for_callers(name)
        if self.task.is_first:
            self.due.update(filter(definitions.is_entry_point, definitions.names()))
            for name in definitions.flagged_names():
                self._pass_on(name)
        # In the order of the file, where what is called mostly stands before its callers.
        order = {name: position for position, name in enumerate(definitions.names())}
        while self.due:
            name = min(self.due, key=order.__getitem__)
            self.due.remove(name)
            if self._is_settled(name):
                continue
            outcome = self.outcomes[name] = self._outcome(name)
            if outcome.needs_callers and (name not in self.asked or name in self.inference_only):
                self.inference_only.discard(name)
                self._ask_for_callers(name)
            for function in outcome.open_functions:
                if function not in self.asked:
                    self.inference_only.add(function)
                    self._ask_for_callers(function)
        self.result.outcomes = list(self.outcomes.values())

    def _is_settled(self, name: str) -> bool:
        """A callee of a later task can make an entry point of another of a class's methods."""
        if known := self.outcomes.get(name):
            return not known.skipped_calls and bool(known.callees)
        is_class = isinstance(self.definitions.by_name.get(name), ast.ClassDef)
        return name in self.task.followed and not is_class

    def _outcome(self, name: str) -> Outcome:
        definitions, node = self.definitions, self.definitions.by_name.get(name)
        code = definitions.facts_of(name)
        used = {each for each in self.callees if uses(code, each)} - {name}
        models = {each for each in self.callees & self.inference_only if builds(code, each)}
        quiet = {
            n
            for n in (used & self.inference_only) | models
            if not shows_a_graph(definitions, name, n)
        }
        quiet |= used if definitions.only_optimizes(name) else set()
        callees = self.callees - quiet if (used | models) - quiet else frozenset()
        is_due = (
            self.task.is_first
            and definitions.is_entry_point(name)
            and not is_inference_only(definitions, name)
        )
        is_run = is_due or bool(callees) or not self.modules.skips_work
        if is_run and isinstance(node, ast.ClassDef) and self.modules.skips_work:
            is_run = needs_building(definitions, node, callees)
        if is_run:
            # A cached run needs no interpreter.
            from autofix.analysis.driver.interpretation import interpret

            with self.modules.collecting():
                outcome = interpret(self.modules, definitions, name, callees)
        else:
            outcome = Outcome(definitions.module.path, name, skipped_calls=True, ran=False)
            outcome.callees = sorted(self.callees)
            if self.task.is_first or definitions.only_optimizes(name):
                outcome.open_functions = open_functions(definitions, name, self.callees, [])
        if name != SCRIPT and not outcome.needs_callers and any(map(is_a_model, models)):
            outcome.open_functions.append(as_a_model(name))
        return outcome

    def _ask_for_callers(self, callee: str) -> None:
        self.callees |= {callee}
        self.asked.add(callee)
        users = callers_in(self.definitions, callee)
        if callee[0].isupper() and callee not in self.inference_only and len(users) > MAX_BUILDERS:
            users = self._distinct_builders(callee, users)
        self.due.update(users)
        if SCRIPT in users and callee not in self.inference_only:
            for name in self.definitions.tables_of(callee):
                self._pass_on(name)

    def _pass_on(self, variable: str) -> None:
        """A global that holds a callee or a flag is run by those who use it."""
        if variable not in self.outcomes:
            self.outcomes[variable] = Outcome(self.definitions.module.path, variable)
            self.outcomes[variable].needs_callers = True
            self._ask_for_callers(variable)

    def _distinct_builders(self, kind: str, users: list[str]) -> list[str]:
        """A file of model variants can have hundreds of functions, most differing in sizes."""
        others, variants = [], dict[frozenset[str], str]()
        for name in users:
            node = self.definitions.by_name.get(name)
            if isinstance(node, ast.FunctionDef):
                code = self.definitions.facts(node)
                variants.setdefault(frozenset((code.identifiers | code.keys) - {name}), name)
            else:
                others.append(name)
        if len(variants) > MAX_BUILDERS:
            self.result.capped.append(kind)
        return [*others, *list(variants.values())[:MAX_BUILDERS]]
