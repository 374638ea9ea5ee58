"""The ways to run the code around a write: its entry points, and the plans for each."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from autofix.portable.protocol import BEFORE, Frame, Job
from autofix.portable.syntax.trees import Place, dotted, parse, spans
from autofix.worker.budget import budget
from autofix.worker.harness import obstacles
from autofix.worker.harness.base import Harness, make_loaders
from autofix.worker.harness.function import FunctionHarness
from autofix.worker.harness.loading import WriteLoader
from autofix.worker.harness.script import ScriptHarness
from autofix.worker.planning.attempts import (
    ATTEMPT_SHARE,
    Attempt,
    only_others_offend,
    ran_the_write,
    refine,
)
from autofix.worker.planning.frames import spanning_frames
from autofix.worker.planning.search import Search
from autofix.worker.runtime.plan import Plan, is_in_place_error
from autofix.worker.session.examples import Example
from autofix.worker.session.results import Results
from autofix.worker.stubs import guesses

MAX_FRAMES = 3
# Once a plan shows the hazard, so many more shapes are tried for one that runs more of the code.
WIDENINGS = 3


@dataclass
class Found:
    harness: Harness
    plan: Plan
    example: Example
    reproduced: bool


def flaw(job: Job, expected: Results) -> str | None:
    """Why a run of the reference cannot serve as an example."""
    if expected.error is not None:
        return obstacles.could_not_run(job, expected.error)
    if not ran_the_write(job, expected):
        return obstacles.NOT_REACHED
    if not expected.can_be_judged():
        return obstacles.NO_GRADIENTS
    return None


def entries(job: Job, search: Search[Found]) -> Iterator[Iterator[Found | str]]:
    """The most faithful first: the script as written, with branches forced, then functions."""
    if job.capture is not None:
        from autofix.worker.harness.captured import CapturedHarness  # Slow to import.

        yield _ways(CapturedHarness(job, job.capture), [Plan()])
        return
    script = ScriptHarness(job) if job.write and not job.write[0].function else None
    if script is not None:
        forced = {(path, line): outcome for path, line, outcome in job.branches}
        yield _ways(script, [Plan(), Plan(forced=forced)] if forced else [Plan()])
        if job.only_as_written or (search.harmless and not forced):
            return
    # Where the script has built the layers itself, no belief of the analysis replaces them.
    may_resolve = search.harmless is None
    for harness in _functions(job):
        yield _ways(harness, _plans(harness, may_resolve and harness.frame != job.write[0]))


def _functions(job: Job) -> Iterator[FunctionHarness]:
    """The innermost one that holds the save and the write first, and then its callers."""
    ways = spanning_frames(job)

    @lru_cache(maxsize=None)
    def loaders(saves: tuple[tuple[Frame, ...], ...]) -> list[WriteLoader]:
        return make_loaders(replace(job, saves=saves))

    for depth in range(MAX_FRAMES):
        for own, frames in ways:
            if depth < len(frames):
                yield FunctionHarness(own, loaders(own.saves), frames[depth])


def _ways(harness: Harness, plans: Iterable[Plan]) -> Iterator[Found | str]:
    for plan in plans:
        with budget.share(ATTEMPT_SHARE):
            way = _way(harness, plan)
        yield way


def _way(harness: Harness, plan: Plan) -> Found | str:
    for seed in range(3):
        example = Example(seed=seed, moves_copy=not harness.makes_its_inputs)
        expected = harness.run(BEFORE, plan, example, True)
        problem = flaw(harness.job, expected)
        if problem is None or expected.error is not None or not expected.ran:
            break
    if problem is not None:
        return problem
    if not harness.is_repeatable(expected, harness.run(BEFORE, plan, example, True)):
        return obstacles.NOT_REPEATABLE
    plain = harness.run(BEFORE, plan, example, False)
    if plain.error is not None and not is_in_place_error(plain.error):
        return obstacles.could_not_run(harness.job, plain.error)
    differs = not only_others_offend(harness.job, expected) and expected.difference(plain)
    return Found(harness, plan, example, bool(plain.error or differs))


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
    others += [{"resolves": True}] * may_resolve + [{"rising": True}]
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
    done: set[guesses.Shape] = set()
    left = len(guesses.SHAPES) + 1
    while left:
        shape = next((n for n in (*harness.shapes, *guesses.SHAPES) if n not in done), None)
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
    head, tail = (route.heads.get(place, ()), route.tails.get(place, ()))
    return frozenset((frame.path, n) for n in head), frozenset((frame.path, n) for n in tail)


def _concerns_dropout(job: Job) -> bool:
    callees = [each.callee for each in job.write]
    for path, line in (each for each in job.changed if each[0] in job.before):
        text = job.before[path]
        calls = (each for each in ast.walk(parse(path, text.code)) if isinstance(each, ast.Call))
        callees += (dotted(each.func) for each in calls if spans(each, text.lines, {line}))
    return any("drop" in each.lower() for each in callees)
