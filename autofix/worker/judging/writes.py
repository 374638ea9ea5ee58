"""Decide on a fix: the original must fail, the fix must pass, and deleting the write must not."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from autofix.portable.protocol import AFTER, BEFORE, Answer, InvalidatedSave, Job, Status, Trial
from autofix.portable.syntax.trees import Place, parse, words
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness.obstacles import NO_FUNCTION, NOT_REPEATABLE, USE_RUN, shown
from autofix.worker.judging import coverage
from autofix.worker.judging.control import may_copy_no_tensor, sensitive_examples
from autofix.worker.judging.trial import TrialResult, Trials
from autofix.worker.planning.search import Search
from autofix.worker.planning.writes import Found, entries
from autofix.worker.runtime.plan import is_in_place_error
from autofix.worker.runtime.recipes import RESOLVED
from autofix.worker.session.examples import (
    FAILED,
    LONG_RUN,
    PASSED,
    STOP,
    UNFIT,
    Draws,
    Example,
)
from autofix.worker.session.results import RunFacts

NOT_ON_THIS_TORCH = "the original does not fail on this torch, so only the results were compared"
DID_NOT_FAIL = f"the original did not fail here; {USE_RUN}"
NO_TIME = "the comparison did not finish in time; allow more with --seconds"
ONLY_OTHERS_FAIL = f"the original fails here only because of another write; {USE_RUN}"
NO_AUTOCAST = "the autocast of a GPU cannot be run on the CPU; check the dtypes, or pass --run"
# Every so many examples are also run in evaluation mode and under the other conditions.
VARIED_EVERY = 8
# Hypothesis draws moderate inputs. One example is large, to reach a bound that was changed.
LARGE_SCALE = 30.0
# A loop is followed further only if both versions of it take fewer steps than this.
QUICK_STEPS = 40_000


def judge(job: Job, draws: Draws) -> Answer:
    if job.capture is not None:
        from autofix.worker.harness.captured import import_what_it_needs

        import_what_it_needs(job, job.capture)
    budget.start(job.budget.seconds)
    answer = _judge(job, draws)
    # Only a caller can tell whether the write to an argument matters, so move outwards.
    while answer.in_argument and answer.status == "verified" and job.capture is None:
        names = [(each.path, each.function.replace(".<locals>", "")) for each in job.write]
        depth = names.index(answer.entry) if answer.entry in names else 0
        if not depth or depth >= (job.deepest or len(names)):
            break
        job = replace(job, deepest=depth)
        wider = _judge(job, draws)
        if wider.status == "unverified":
            break
        answer = wider
    if answer.in_argument and answer.status == "verified":
        reason = f"{answer.in_argument}, which matters if a caller reads it afterwards; {USE_RUN}"
        return replace(answer, status="unverified", reason=reason)
    return replace(answer, in_argument=None)


def _judge(job: Job, draws: Draws) -> Answer:
    search: Search[Found] = Search(job.must_fail)
    failing = search.first(entries(job, search))
    found = failing or search.harmless
    if found is None:
        return Answer("unverified", next(iter(search.obstacles), NO_FUNCTION))
    verification = _Verification(job, found)
    verification.run(draws)
    status, reason = verification.verdict(did_fail=failing is not None)
    evidence, facts = verification.trials.evidence, verification.facts
    plan = found.plan
    resolved = {slot[:2] for slot, recipe in plan.substitutes.items() if recipe is RESOLVED}
    guessed = evidence.guessed_lines | resolved
    # Whether PyTorch refuses an overlap depends on strides, which a stub does not know.
    guessed_strides = facts.had_overlap and plan.has_stubs
    # A GPU's kernels save other tensors than the CPU's, and a stub saves none.
    saves_differ = facts.used_accelerator or facts.hidden_saves
    is_faithful = found.harness.is_faithful(plan) and not saves_differ
    return Answer(
        status,
        reason,
        found.harness.scope(plan),
        verification.passed,
        found.reproduced and reason != ONLY_OTHERS_FAIL,
        false_alarm=reason == DID_NOT_FAIL and is_faithful and not facts.lacked_autocast,
        ran_before=sorted(evidence.ran_before),
        ran_after=sorted(evidence.ran_after),
        in_argument=evidence.in_argument,
        entry=facts.entry,
        stopped=sorted(evidence.stopped, key=str),
        ran_real_layers=not (guessed or plan.resolves or plan.guessed_a_class),
        ran_real_changes=guessed.isdisjoint(job.changed) and not guessed_strides,
        may_copy_no_tensor=verification.may_copy_no_tensor,
        coverage=evidence.coverage,
        uncured=verification.invalidated_saves is not None,
        invalidated_saves=verification.invalidated_saves or [],
    )


class _Verification:
    def __init__(self, job: Job, found: Found) -> None:
        self.job, self.found = job, found
        self.trials = Trials(job, found)
        self.facts = RunFacts()
        self.passed, self.may_copy_no_tensor = 0, False
        self.invalidated_saves: list[InvalidatedSave] | None = None
        """None unless an in-place error is all that is wrong with the fix."""
        self._failure: TrialResult | None = None
        self._obstacle: str | None = NO_TIME
        """Why the checks that come before the drawn examples were not all made."""
        self._insensitive: str | None = None
        self._is_quick = False

    def run(self, draws: Draws) -> None:
        try:
            self._obstacle = self._first_checks()
        except OutOfBudget:
            return
        if self._failure is None and self._obstacle is None:
            draws.run(self._test)
            self.passed = max(self.passed, self._failure is None)

    def _first_checks(self) -> str | None:
        began = budget.steps
        first = self.trials.compare(self.found.example)
        self._is_quick = budget.steps - began < QUICK_STEPS
        self.facts = first.expected.facts
        if first.refutation or first.unfit:
            self._failure = first if first.refutation else None
            return first.unfit
        if self._fails(replace(first.example, seed=3, scale=LARGE_SCALE), *self._variants(first)):
            return None
        if excused := self.trials.evidence.excused:
            alone = self.trials.run(BEFORE, replace(first.example, excused=excused), False)
            if self.job.must_fail and not (alone.error or first.expected.difference(alone)):
                return ONLY_OTHERS_FAIL
        self._check_autocast(first.example)
        in_argument = self.trials.evidence.in_argument
        for sensitive in sensitive_examples(self.trials, first, counts_arguments=not in_argument):
            if isinstance(sensitive, str):
                self._insensitive = sensitive
            elif sensitive != first.example and self._fails(sensitive):
                return None
        if self.job.whole:
            self._look_further(first.example)
        else:
            self.may_copy_no_tensor = may_copy_no_tensor(self.trials, first)
        return None

    def _look_further(self, example: Example) -> None:
        coverage.look_inside(self.trials, example)
        if not self.trials.evidence.ran_to_the_end:
            whole = coverage.to_the_end(self.trials, example)
            self._failure = whole if whole and whole.refutation else None

    def _fails(self, *examples: Example) -> bool:
        for comparison in map(self.trials.compare, examples):
            if comparison.refutation:
                self._failure = comparison
                return True
        return False

    def _variants(self, comparison: TrialResult) -> Iterator[Example]:
        example, facts = comparison.example, comparison.expected.facts
        theirs = comparison.actual.facts if comparison.actual else facts
        if facts.read_training_flag or theirs.read_training_flag:
            yield replace(example, evaluating=True)
        if (facts.used_accelerator or theirs.used_accelerator) and not example.moves_copy:
            yield replace(example, moves_copy=True)
        if facts.loops_cut and self._is_quick and not self.passed:
            yield replace(example, rounds=LONG_RUN)

    def _check_autocast(self, example: Example) -> None:
        """A caller that did not run may enclose the code in the autocast that its file names."""
        paths = {frame.path for frame in self.job.write} & set(self.job.before)
        is_named = any("autocast" in words(parse(n, self.job.before[n].code)) for n in paths)
        if is_named and self.facts.assumed_backward and not self.facts.used_autocast:
            runs = [self.trials.run(n, replace(example, autocast=True)) for n in (BEFORE, AFTER)]
            problem = runs[0].other_dtype(runs[1])
            if problem:
                self.trials.evidence.doubt = f"under autocast {problem}; check if it runs there"

    def _test(self, drawn: Example) -> Trial:
        if self._failure is None and self.trials.evidence.doubt and self.passed:
            return STOP
        comparison = self.trials.compare(replace(drawn, moves_copy=self.found.example.moves_copy))
        if comparison.refutation:
            self._failure = comparison
            return FAILED
        if comparison.unfit:
            return UNFIT
        if self._failure is None:
            self.passed += 1
            if self.passed % VARIED_EVERY == 2 and self._fails(*self._variants(comparison)):
                return STOP
        return PASSED

    def verdict(self, did_fail: bool) -> tuple[Status, str | None]:
        job, evidence = self.job, self.trials.evidence
        if self._failure is not None:
            excuse = self._excuse(self._failure)
            refutation = f"{self._failure.refutation} ({self._failure.example})"
            return ("unverified", excuse) if excuse else ("refuted", refutation)
        if self._insensitive and evidence.in_argument:
            return "refuted", evidence.in_argument  # The write was for the caller alone.
        unrun = None if job.whole else self.found.harness.unrun_change(evidence.ran_after)
        obstacle = (
            self._obstacle
            or (None if did_fail else DID_NOT_FAIL)
            or evidence.doubt
            or unrun
            or self._insensitive
            or (NO_AUTOCAST if self.facts.lacked_autocast else None)
        )
        if obstacle:
            return "unverified", obstacle
        if not self.found.reproduced:
            return "verified", NOT_ON_THIS_TORCH
        return "verified", _passed_over(job, evidence.excused) if evidence.excused else None

    def _excuse(self, failure: TrialResult) -> str | None:
        """Why a disagreement is not the fix's fault, if it is not."""
        trials, example, plain = self.trials, failure.example, failure.actual
        error = plain.error if plain else None
        is_guessed = self.found.plan.has_stubs or self.found.plan.fitted
        if self.job.whole and is_guessed and error and not is_in_place_error(error):
            return f"on inputs that had to be guessed, {failure.refutation}; {USE_RUN}"
        budget.extend(0.25)
        try:
            expected = trials.run(BEFORE, example)
            if failure.expected.difference(expected):
                return None if error else NOT_REPEATABLE
            excused = trials.excusable(expected)
            relaxed = trials.run(AFTER, replace(example, excused=excused, locates_saves=True))
            found = [] if relaxed.error else trials.differences(example, expected, relaxed)
            if plain is None or relaxed.error or any(not each.is_in_argument for each in found):
                return None
            if is_in_place_error(error):
                self.invalidated_saves = relaxed.facts.invalidated_saves
                failure.refutation = f"{failure.refutation}{_culprit(relaxed.facts, excused)}"
                return None
            original = trials.run(BEFORE, example, with_copies=False)
        except OutOfBudget:
            return None
        if plain.error is None and not relaxed.invalidated and original.difference(plain):
            return "copying saved tensors changes this code's gradients; check the fix by hand"
        return None


def _culprit(facts: RunFacts, excused: frozenset[Place]) -> str:
    places = [each for each in facts.offending if each[0] and each not in excused]
    return f"; the write at {shown(places[0])} still breaks it" if places else ""


def _passed_over(job: Job, excused: frozenset[Place]) -> str:
    place = min(excused)
    is_reported = place in (*job.other_writes, *job.other_origins)
    why = "has a finding of its own" if is_reported else "writes to a stub"
    return f"values and gradients match, with the error at {shown(place)} set aside, which {why}"
