"""Hold the fixed code against the oracle, on examples that Hypothesis draws."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from autofix.verify.protocol import Answer, Job, Status, Trial
from autofix.verify.worker.examples import FAILED, PASSED, UNFIT, Draws, Example, OutOfTime
from autofix.verify.worker.harness import AFTER, BEFORE
from autofix.verify.worker.results import ARGUMENT, Results, difference
from autofix.verify.worker.runtime import Key
from autofix.verify.worker.search import Found, describe, flaw, is_in_place_error, search

NOT_ON_THIS_TORCH = "the original fails only on old releases, so only the results were compared"


@dataclass
class Tally:
    passed: int = 0
    failure: tuple[Example, str] | None = None
    skipped: str = "no example could be run in time"
    ran_before: set[Key] = field(default_factory=set)
    ran_after: set[Key] = field(default_factory=set)


def judge(job: Job, draws: Draws) -> Answer:
    if job.capture is not None:
        from autofix.verify.worker.run_harness import import_what_it_needs

        import_what_it_needs(job, job.capture)
    started = time.process_time()
    state = search(job, started)
    found = state.found or state.harmless
    if found is None:
        return Answer(
            "unverified",
            state.obstacle or "no function or script holds both the save and the write",
        )
    tally = _test(job, found, draws, started + job.budget.seconds)
    scope = found.harness.scope(found.plan)

    def verdict(status: Status, reason: str | None, false_alarm: bool = False) -> Answer:
        ran = sorted(tally.ran_before), sorted(tally.ran_after)
        in_argument = tally.failure is not None and tally.failure[1].startswith(ARGUMENT)
        return Answer(
            status, reason, scope, tally.passed, found.reproduced, false_alarm, *ran, in_argument
        )

    if tally.failure is not None:
        example, problem = tally.failure
        excuse = _excuse(found, example, time.process_time() + job.budget.seconds / 4)
        return (
            verdict("unverified", excuse)
            if excuse
            else verdict("refuted", f"{problem} ({example})")
        )
    if not tally.passed:
        return verdict("unverified", tally.skipped)
    if state.found is None:
        return verdict(
            "unverified", "the original did not fail here", found.harness.is_faithful(found.plan)
        )
    return verdict("verified", None if found.reproduced else NOT_ON_THIS_TORCH)


def _problem(expected: Results, actual: Results) -> str | None:
    if actual.error is not None:
        return f"the fixed code raises {describe(actual.error)}"
    return difference(expected, actual)


def _test(job: Job, found: Found, draws: Draws, deadline: float) -> Tally:
    harness, plan, tally = found.harness, found.plan, Tally()

    def agrees(example: Example) -> Trial:
        expected = harness.run(BEFORE, plan, example, True, deadline)
        unfit = flaw(job, expected)
        if unfit is None:
            actual = harness.run(AFTER, plan, example, False, deadline)
            problem = _problem(expected, actual)
            if problem is not None:
                tally.failure = example, problem
                return FAILED
            tally.ran_before |= expected.ran
            tally.ran_after |= actual.ran
            if not job.whole and not harness.ran_changes(actual):
                unfit = "a changed line did not run"
        tally.skipped = unfit or tally.skipped
        tally.passed += unfit is None and tally.failure is None
        return UNFIT if unfit else PASSED

    draws.run(agrees)
    return tally


def _excuse(found: Found, example: Example, deadline: float) -> str | None:
    """Why a disagreement is not the fix's fault, if it is not."""
    try:
        expected = found.harness.run(BEFORE, found.plan, example, True, deadline)
        relaxed = found.harness.run(AFTER, found.plan, example, True, deadline)
        plain = found.harness.run(AFTER, found.plan, example, False, deadline)
        original = found.harness.run(BEFORE, found.plan, example, False, deadline)
    except OutOfTime:
        return None
    if _problem(expected, relaxed) is not None:
        return None
    if is_in_place_error(plain.error):
        cured_some = not found.harness.job.whole and 0 < relaxed.spoiled < expected.spoiled
        return "another in-place error remains in the same code" if cured_some else None
    if plain.error is None and not relaxed.spoiled and _problem(original, plain) is not None:
        return "snapshots change this code's gradients, so they cannot judge it"
    return None
