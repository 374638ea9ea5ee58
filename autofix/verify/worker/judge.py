"""Hold the fixed code against the oracle, on examples that Hypothesis draws."""

import time
from contextlib import suppress
from dataclasses import dataclass, field

import hypothesis
from hypothesis import errors

from autofix.findings import Status, Verification
from autofix.verify.protocol import Job, Verdict, unverified
from autofix.verify.worker.examples import EXAMPLES, Example
from autofix.verify.worker.harness import AFTER, BEFORE
from autofix.verify.worker.results import ARGUMENT, Results, difference
from autofix.verify.worker.run_harness import import_what_it_needs
from autofix.verify.worker.runtime import Key
from autofix.verify.worker.search import Found, describe, flaw, is_in_place_error, search
from autofix.verify.worker.session import OutOfTime, stand_in_for_accelerators

NOT_ON_THIS_TORCH = "the original fails only on old releases, so only the results were compared"


class Disagreement(Exception):
    pass


@dataclass
class Tally:
    passed: int = 0
    failure: tuple[Example, str] | None = None
    skipped: str = "no example could be run in time"
    ran_before: set[Key] = field(default_factory=set)
    ran_after: set[Key] = field(default_factory=set)


def judge(job: Job) -> Verdict:
    stand_in_for_accelerators()
    if job.capture is not None:
        import_what_it_needs(job, job.capture)
    started = time.monotonic()
    state = search(job, started)
    found = state.found or state.harmless
    if found is None:
        return unverified(
            state.obstacle or "no function or script holds both the save and the write"
        )
    tally = _test(job, found, started + job.budget.seconds)
    scope = found.harness.scope(found.plan)

    def verdict(status: Status, reason: str | None, false_alarm: bool = False) -> Verdict:
        verification = Verification(
            status=status,
            scope=scope,
            examples=tally.passed,
            reproduced=found.reproduced,
            reason=reason,
        )
        ran = sorted(tally.ran_before), sorted(tally.ran_after)
        in_argument = tally.failure is not None and tally.failure[1].startswith(ARGUMENT)
        return Verdict(verification, false_alarm, *ran, in_argument)

    if tally.failure is not None:
        example, problem = tally.failure
        excuse = _excuse(found, example, time.monotonic() + job.budget.seconds / 4)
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


def _test(job: Job, found: Found, deadline: float) -> Tally:
    harness, plan, tally = found.harness, found.plan, Tally()

    @hypothesis.seed(job.budget.seed)
    @hypothesis.settings(
        max_examples=job.budget.examples,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
    )
    @hypothesis.given(EXAMPLES)
    def agrees(example: Example) -> None:
        expected = harness.run(BEFORE, plan, example, True, deadline)
        unfit = flaw(job, expected)
        if unfit is None:
            actual = harness.run(AFTER, plan, example, False, deadline)
            problem = _problem(expected, actual)
            if problem is not None:
                tally.failure = example, problem
                raise Disagreement
            tally.ran_before |= expected.ran
            tally.ran_after |= actual.ran
            if not job.whole and not harness.ran_changes(actual):
                unfit = "a changed line did not run"
        tally.skipped = unfit or tally.skipped
        hypothesis.assume(unfit is None)
        tally.passed += tally.failure is None

    # However the search ends, the tally has what it found.
    with suppress(Disagreement, OutOfTime, errors.Unsatisfiable, errors.Flaky):
        agrees()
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
