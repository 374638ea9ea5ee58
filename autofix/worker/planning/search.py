"""Look for a harness in which the original code shows the hazard."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from autofix.portable.protocol import BEFORE, Job
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness import obstacles
from autofix.worker.harness.base import Harness
from autofix.worker.harness.script import ScriptHarness
from autofix.worker.planning.planner import (
    ATTEMPT_SHARE,
    function_plans,
    only_others_offend,
    ran_the_write,
    refine,
)
from autofix.worker.recording.differences import difference
from autofix.worker.recording.examples import Example
from autofix.worker.recording.results import Results
from autofix.worker.runtime.plan import Plan, is_in_place_error
from autofix.worker.stubs import guesses

# Of the whole budget: what all attempts may take.
SEARCH_SHARE = 0.7


@dataclass
class Found:
    harness: Harness
    plan: Plan
    example: Example
    reproduced: bool


@dataclass
class Search:
    found: Found | None = None
    harmless: Found | None = None
    """One that ran the write and the changed lines, and in which the original was right."""
    obstacle: str | None = None


def flaw(job: Job, expected: Results) -> str | None:
    """Why a run of the oracle cannot serve as an example."""
    if expected.error is not None:
        return obstacles.could_not_run(job, expected.error)
    if not ran_the_write(job, expected):
        return obstacles.NOT_REACHED
    if not expected.can_be_judged():
        return obstacles.NO_GRADIENTS
    return None


def search(job: Job) -> Search:
    state = Search()
    with budget.until(SEARCH_SHARE):
        _search(job, state)
    state.obstacle = state.obstacle or obstacles.NO_FUNCTION
    return state


def _search(job: Job, state: Search) -> None:
    slow: set[Harness] = set()
    for harness, plan in _attempts(job, state):
        try:
            with budget.share(ATTEMPT_SHARE):
                found = None if harness in slow else _attempt(harness, plan)
        except OutOfBudget:
            slow.add(harness)
            found = obstacles.TOO_SLOW
        if isinstance(found, str):
            state.obstacle = state.obstacle or found
        elif found is not None and (found.reproduced or not job.must_fail):
            state.found = found
            break
        elif found is not None:
            state.harmless = state.harmless or found
            if isinstance(harness, ScriptHarness) and plan.is_faithful and not job.branches:
                break


def _attempt(harness: Harness, plan: Plan) -> Found | str:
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
    differs = not only_others_offend(harness.job, expected) and difference(expected, plain)
    return Found(harness, plan, example, bool(plain.error or differs))


def _attempts(job: Job, state: Search) -> Iterator[tuple[Harness, Plan]]:
    """The most faithful first: as written, then with branches forced, then with stubs."""
    if job.capture is not None:
        from autofix.worker.harness.captured import CapturedHarness  # Slow to import.

        yield CapturedHarness(job, job.capture), Plan()
        return
    forced = {(path, line): outcome for path, line, outcome in job.branches}
    choices = [{}, forced] if forced else [{}]
    script = ScriptHarness(job) if job.write and not job.write[0].function else None
    if script is not None:
        yield from ((script, Plan(forced=each)) for each in choices)
    # Where the script has built the layers itself, no belief of the analysis replaces them.
    yield from function_plans(job, may_resolve=state.harmless is None)
    for shape in guesses.SHAPES if script is not None else ():
        if script is not None and (outcome := refine(script, Plan(shape))).runs:
            yield script, outcome.plan
