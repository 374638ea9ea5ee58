"""Find plans under which the functions around a hazard run, by running the original code."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from autofix.portable.protocol import BEFORE, Frame, Job
from autofix.portable.syntax.trees import Place, definition_named
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness.base import Harness, make_loader
from autofix.worker.harness.function import FunctionHarness
from autofix.worker.loading.loader import Loader
from autofix.worker.planning.frames import frame_at, spanning_frames
from autofix.worker.planning.options import settings_for
from autofix.worker.recording.differences import differences
from autofix.worker.recording.examples import Example
from autofix.worker.recording.results import Results
from autofix.worker.runtime.control import missed_branches
from autofix.worker.runtime.plan import Plan, Restart, is_in_place_error
from autofix.worker.stubs import guesses
from autofix.worker.stubs.usage import rank_in
from autofix.worker.syntax.route import Route

MAX_FRAMES = 3
MAX_RUNS = 12  # For one plan.
# Once a plan shows the hazard, so many more shapes are tried for one that runs more of the code.
WIDENINGS = 3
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
    with budget.share(ATTEMPT_SHARE):
        return _refined(harness, start)


def _refined(harness: Harness, start: Plan) -> Attempt:
    job = harness.job
    runtime = harness.loaders[BEFORE].runtime
    wanted = runtime.route.wanted.items() if runtime.route else ()
    plan = replace(_fresh(start), is_sizing=not start.skipped)
    outcome = Attempt(plan, False, False, False)
    for _ in range(MAX_RUNS):
        departures, plan.is_searching = plan.departures, True
        try:
            results = harness.run(BEFORE, plan, _example(harness), True)
        except Restart:
            plan = _fresh(plan)
            continue
        except OutOfBudget:
            break
        finally:
            plan.is_searching = False
        plan.is_sizing = False
        if plan.departures > departures and results.error is None:
            continue  # What was left out can change what follows.
        missed = dict(missed_branches(wanted, runtime.outcomes, plan.forced))
        runs = results.error is None and ran_the_write(job, results)
        runs = runs and (job.whole or harness.ran_changes(results))
        shows = runs and (not job.must_fail or _fails(harness, plan, results))
        latest = Attempt(plan, runs, shows, runs and results.can_be_judged())
        latest.write_matters = shows and _matters(harness, plan, results)
        outcome = min(latest, outcome, key=lambda each: each.rank)
        is_function = isinstance(harness, FunctionHarness)
        elsewhere = [] if runs or results.error else _elsewhere(harness, results, plan)
        if missed and not shows and runtime.route is not None:
            plan = _redirected(plan, missed, runtime.route, is_function)
        elif elsewhere and is_function:
            plan = _fresh(replace(plan, also=(*plan.also, *elsewhere)))
        elif isinstance(harness, FunctionHarness) and results.error and harness.has_wrapper(plan):
            plan = _fresh(replace(plan, bare=True))
        else:
            break
    return outcome


def function_plans(job: Job, may_resolve: bool) -> Iterator[tuple[Harness, Plan]]:
    """The innermost function that holds the save and the write first, and then its callers."""
    ways = spanning_frames(job)

    @lru_cache(maxsize=None)
    def loaders(saves: tuple[tuple[Frame, ...], ...]) -> list[Loader]:
        route = Route(replace(job, saves=saves))
        return [make_loader(job, texts, route) for texts in (job.before, job.after)]

    for depth in range(MAX_FRAMES):
        for own, frames in ways:
            if depth < len(frames):
                harness = FunctionHarness(own, loaders(own.saves), frames[depth])
                resolves = may_resolve and frames[depth] != job.write[0]
                yield from ((harness, plan) for plan in _plans(harness, resolves))


def _plans(harness: FunctionHarness, may_resolve: bool) -> Iterator[Plan]:
    """Those that serve, and the closest miss, which tells the user what is in the way."""
    # Dropout makes a copy, which hides some hazards. Others need it, being its own write.
    rate = guesses.DROPOUT_RATE * _concerns_dropout(harness.job)
    tried = sorted(_on_shapes(harness, Plan(rate=rate)), key=lambda each: each.rank)
    best = tried[0]
    yield from (each.plan for each in tried[:2] if each.serves)
    if not best.reproduces:
        yield best.plan
    for varied in _variations(harness, best, may_resolve):
        best = min(best, varied, key=lambda each: each.rank)
        if varied.serves:
            yield varied.plan
    if best.reproduces and not best.serves:
        yield best.plan


def _variations(harness: FunctionHarness, best: Attempt, may_resolve: bool) -> Iterator[Attempt]:
    def varied(plan: Plan, changes: dict[str, Any]) -> Attempt:
        return refine(harness, replace(plan, **changes))

    head, tail = _around(harness)
    start = replace(best.plan, forced={})
    ending: dict[str, Any] = {"skipped": start.skipped | tail}
    narrower = [{"positive": True}, ending, {"positive": True, **ending}]
    others: list[dict[str, Any]] = [{"rate": guesses.DROPOUT_RATE - start.rate}]
    others += [{"twice": True, "settings": {}}] * best.runs
    others += [{"resolves": True}] * may_resolve + [{"own_sizes": True}, {"rising": True}]
    order = [*narrower, *others] if best.reproduces else [*others, ending]
    is_insensitive = best.reproduces and best.has_gradients and not best.write_matters
    for changes in [others[-1], others[0], ending] if is_insensitive else order:
        outcome = varied(start, changes)
        yield outcome
        if outcome.reproduces and not outcome.has_gradients and not best.reproduces:
            yield from (varied(outcome.plan, each) for each in narrower)
    # Narrowest: the statements from the save to the write, with all else generated.
    for shape in guesses.SHAPES[:3] if head or tail else ():
        yield varied(best.plan, {"shape": shape, "skipped": start.skipped | head | tail})


def _on_shapes(harness: FunctionHarness, plan: Plan) -> Iterator[Attempt]:
    """The first try builds the object, which shows what its layers take."""
    frame = harness.frame
    rank = rank_in(definition_named(harness.loaders[BEFORE].tree(frame.path), frame.function))
    done: set[guesses.Shape] = set()
    left = len(guesses.SHAPES) + 1
    while left:
        shapes = [each for each in (*harness.shapes, *guesses.SHAPES) if each not in done]
        shape = min(shapes, key=lambda each: len(each) != rank, default=None)
        if shape is None:
            return
        done.add(shape)
        outcome = refine(harness, replace(plan, shape=shape))
        yield outcome
        if outcome.runs and outcome.has_gradients and outcome.plan.is_faithful:
            return
        plan = replace(plan, shrunk=outcome.plan.shrunk, skipped=outcome.plan.skipped)
        left = min(left - 1, WIDENINGS) if outcome.reproduces else left - 1


def _around(harness: FunctionHarness) -> tuple[frozenset[Place], frozenset[Place]]:
    """What precedes the hazard in the function, and what follows it."""
    route, frame = harness.loaders[BEFORE].runtime.route, harness.frame
    place = frame.path, frame.line
    head, tail = (route.heads.get(place, ()), route.tails.get(place, ())) if route else ((), ())
    return frozenset((frame.path, n) for n in head), frozenset((frame.path, n) for n in tail)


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


def only_others_offend(job: Job, oracle: Results) -> bool:
    """Whether each write that did harm has a finding of its own."""
    return bool(oracle.facts.offending) and oracle.facts.offending.keys() <= set(job.other_writes)


def _fails(harness: Harness, plan: Plan, oracle: Results) -> bool:
    if oracle.invalidated and not only_others_offend(harness.job, oracle):
        return True
    with suppress(OutOfBudget):
        return is_in_place_error(harness.run(BEFORE, plan, _example(harness), False).error)
    return False


def _matters(harness: Harness, plan: Plan, oracle: Results) -> bool:
    write, facts = harness.job.write[-1], oracle.facts
    own = {n: names for n, names in facts.writes.items() if n == (write.path, write.line)}
    writes = (facts.offending or own).items()
    deleted = frozenset((place, name) for place, names in writes for name in names)
    with suppress(OutOfBudget):
        if deleted:
            example = replace(_example(harness), deleted=deleted)
            without = harness.run(BEFORE, plan, example, True)
            found = differences(oracle, without, lambda: oracle)
            return without.error is not None or any(each.weight == "refutes" for each in found)
    return True


def _redirected(plan: Plan, missed: dict[Place, bool], route: Route, sets: bool) -> Plan:
    """By the settings that the tests name if that is new, and otherwise by force."""
    tests = [(route.tests[key], outcome) for key, outcome in missed.items() if key in route.tests]
    asked = {name: value for test in tests for name, value in settings_for(*test, route.assigned)}
    if sets and not asked.keys() <= plan.settings.keys():
        return _fresh(replace(plan, settings={**asked, **plan.settings}))
    return _fresh(replace(plan, forced={**plan.forced, **missed}))


def _concerns_dropout(job: Job) -> bool:
    code = [
        text
        for path, line in job.changed
        if path in job.before
        for text, number in zip(job.before[path].code.split("\n"), job.before[path].lines)
        if line - 1 <= number <= line and (number == line or text.rstrip().endswith("("))
    ]
    return any("drop" in each.lower() for each in (*code, *(f.callee for f in job.write)))
