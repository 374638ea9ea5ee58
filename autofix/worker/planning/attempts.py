"""Refine one plan for the code around a write, by running the original."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autofix.portable.protocol import BEFORE, Frame, Job
from autofix.portable.syntax.trees import Place
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness.base import Harness
from autofix.worker.harness.function import FunctionHarness
from autofix.worker.planning.frames import frame_at
from autofix.worker.planning.options import settings_for
from autofix.worker.planning.search import missed_branches, refined
from autofix.worker.runtime.plan import Plan, Restart, is_in_place_error
from autofix.worker.session.examples import Example
from autofix.worker.session.results import Results
from autofix.worker.syntax.route import Route

# Of the whole budget: what one attempt may take.
ATTEMPT_SHARE = 0.3


@dataclass
class Attempt:
    plan: Plan
    runs: bool
    """To the end, through the write and the changed lines."""
    reproduces: bool
    has_gradients: bool
    write_matters: bool = False
    """Deleting it changes the results, as it would not for an empty slice."""

    @property
    def rank(self) -> tuple[int, ...]:
        merits = self.runs, self.reproduces, self.has_gradients, self.write_matters
        return (*(not each for each in merits), self.plan.departures)

    @property
    def serves(self) -> bool:
        return self.runs and self.reproduces and self.has_gradients and self.write_matters


def refine(harness: Harness, start: Plan) -> Attempt:
    """Run until nothing more fails, and force more branches while the bug does not show."""
    plan = replace(_fresh(start), is_sizing=not start.skipped)
    best = Attempt(plan, False, False, False)
    with suppress(OutOfBudget), budget.share(ATTEMPT_SHARE):
        for latest in refined(plan, partial(_explore, harness)):
            best = min(latest, best, key=lambda each: each.rank)
    return best


def _explore(harness: Harness, plan: Plan) -> tuple[Attempt | None, Plan | None]:
    job, runtime = harness.job, harness.loaders[BEFORE].runtime
    departures, plan.is_searching = plan.departures, True
    try:
        results = harness.run(BEFORE, plan, _example(harness), True)
    except Restart:
        return None, _fresh(plan)
    finally:
        plan.is_searching = False
    plan.is_sizing = False
    if plan.departures > departures and results.error is None:
        return None, plan  # What was left out can change what follows.
    missed = dict(missed_branches(runtime.route.wanted.items(), runtime.outcomes, plan.forced))
    runs = results.error is None and ran_the_write(job, results)
    runs = runs and (job.whole or harness.unrun_change(results.ran) is None)
    shows = runs and (not job.must_fail or _fails(harness, plan, results))
    attempt = Attempt(plan, runs, shows, runs and results.can_be_judged())
    attempt.write_matters = shows and _matters(harness, plan, results)
    if missed and not shows:
        is_function = isinstance(harness, FunctionHarness)
        return attempt, _redirected(plan, missed, runtime.route, is_function)
    if not isinstance(harness, FunctionHarness):
        return attempt, None
    if results.error:
        return attempt, _fresh(replace(plan, bare=True)) if harness.has_wrapper(plan) else None
    elsewhere = [] if runs else _elsewhere(harness, results, plan)
    return attempt, _fresh(replace(plan, also=(*plan.also, *elsewhere))) if elsewhere else None


def _fresh(plan: Plan) -> Plan:
    """Stubs and substitutes belong to the sizes and branches that they were found with."""
    own: dict[str, Any] = {"forced": dict(plan.forced), "settings": dict(plan.settings)}
    return replace(plan, stubbed=set(plan.skipped), substitutes={}, fitted=False, **own)


def _example(harness: Harness) -> Example:
    return Example(moves_copy=not harness.makes_its_inputs)


def ran_the_write(job: Job, results: Results) -> bool:
    write = next((each for each in reversed(job.write) if each.path in job.before), job.write[-1])
    return (write.path, write.line) in results.ran


def _elsewhere(harness: Harness, results: Results, plan: Plan) -> list[Frame]:
    """Once the write runs, the functions that hold the changed lines which did not."""
    job = harness.job
    if job.whole or not ran_the_write(job, results):
        return []
    frames = [frame_at(job, *key) for key in job.changed if key not in results.ran]
    called = {(each.path, each.function) for each in plan.also}
    new = {(each.path, each.function): each for each in frames if each is not None}
    return [frame for place, frame in new.items() if place not in called]


def only_others_offend(job: Job, reference: Results) -> bool:
    """Whether each write that did harm has a finding of its own."""
    return bool(reference.facts.offending) and reference.facts.offending.keys() <= set(
        job.other_writes
    )


def _fails(harness: Harness, plan: Plan, reference: Results) -> bool:
    if reference.invalidated and not only_others_offend(harness.job, reference):
        return True
    with suppress(OutOfBudget):
        return is_in_place_error(harness.run(BEFORE, plan, _example(harness), False).error)
    return False


def _matters(harness: Harness, plan: Plan, reference: Results) -> bool:
    write, facts = harness.job.write[-1], reference.facts
    own = {n: names for n, names in facts.writes.items() if n == (write.path, write.line)}
    writes = (facts.offending or own).items()
    deleted = frozenset((place, name) for place, names in writes for name in names)
    with suppress(OutOfBudget):
        if deleted:
            example = replace(_example(harness), deleted=deleted)
            without = harness.run(BEFORE, plan, example, True)
            found = reference.differences(without, lambda: reference)
            return without.error is not None or any(each.weight == "refutes" for each in found)
    return True


def _redirected(plan: Plan, missed: dict[Place, bool], route: Route, sets: bool) -> Plan:
    """By the settings that the tests name if that is new, and otherwise by force."""
    tests = [(route.tests[key], outcome) for key, outcome in missed.items() if key in route.tests]
    asked = {name: value for test in tests for name, value in settings_for(*test, route.assigned)}
    if sets and not asked.keys() <= plan.settings.keys():
        return _fresh(replace(plan, settings={**asked, **plan.settings}))
    return _fresh(replace(plan, forced={**plan.forced, **missed}))
