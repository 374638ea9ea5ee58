"""Hold the fixed code against the reference on one example."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from autofix.portable.comparing.values import Difference
from autofix.portable.protocol import AFTER, BEFORE, Argument, Coverage, Job
from autofix.portable.syntax.trees import Place
from autofix.worker.harness.obstacles import USE_RUN, describe, shown
from autofix.worker.harness.script import ScriptHarness
from autofix.worker.planning.writes import Found, flaw
from autofix.worker.runtime.plan import is_in_place_error
from autofix.worker.session.examples import LONG_RUN, Example
from autofix.worker.session.results import Results, RunFacts

OTHER_DRAWS = (
    "the two versions draw random numbers in another order; keep the order to compare them"
)
OTHER_PASSES = "the two versions train in different loops, which are too long to run; pass --run"
UPDATE_OR_NOT = (
    "the fix cuts the gradient of the value that it writes, which is right only for an update "
    "such as a moving average; check that this is one"
)


@dataclass
class TrialResult:
    example: Example
    expected: Results
    actual: Results | None = None
    unfit: str | None = None
    """Why the example shows nothing."""
    refutation: str | None = None
    doubt: str | None = None
    in_argument: str | None = None
    """A difference that only a caller of the function could notice."""

    @property
    def agrees(self) -> bool:
        return not self.unfit and not self.refutation


@dataclass
class Observations:
    """From all examples on which the versions agreed."""

    ran_before: set[Place] = field(default_factory=set)
    ran_after: set[Place] = field(default_factory=set)
    stopped: set[Argument] = field(default_factory=set)
    excused: frozenset[Place] = frozenset()
    """The lines with errors of their own, without passing over which the fixed code fails."""
    guessed_lines: set[Place] = field(default_factory=set)
    ran_to_the_end: bool = False
    coverage: Coverage = field(default_factory=Coverage)
    doubt: str | None = None
    in_argument: str | None = None


class Trials:
    def __init__(self, job: Job, found: Found) -> None:
        self.job, self.found = job, found
        is_the_script = isinstance(found.harness, ScriptHarness) and found.plan.is_faithful
        self.evidence = Observations(coverage=Coverage(None, is_the_script, found.plan.has_stubs))
        self._settled: dict[str, Any] = {}
        """How examples have to be run for these two versions to be comparable."""
        self._tried: set[str] = set()
        self._own = {*job.changed, *((frame.path, frame.line) for frame in job.write)}

    def run(self, version: int, example: Example, with_copies: bool = True) -> Results:
        return self.found.harness.run(version, self.found.plan, example, with_copies)

    def differences(self, example: Example, expected: Results, actual: Results) -> list[Difference]:
        def jittered() -> Results:
            return self.run(BEFORE, replace(example, jitter=True))

        found = []
        for each in expected.differences(actual, jittered):
            found.append(each)
            if each.weight == "refutes" and not each.is_in_argument:
                break
        return found

    def compare(self, example: Example) -> TrialResult:
        settled = {**self._settled, "rounds": max(example.rounds, self._settled.get("rounds", 0))}
        comparison = self._compare(replace(example, **settled))
        if comparison.refutation and comparison.actual is not None:
            comparison = self._second_look(comparison, comparison.actual)
        actual, evidence = comparison.actual, self.evidence
        if comparison.agrees and actual is not None:
            facts, coverage = comparison.expected.facts, evidence.coverage
            evidence.ran_before |= comparison.expected.ran
            evidence.ran_after |= actual.ran
            evidence.stopped |= facts.written_arguments - actual.facts.written_arguments
            coverage.refused = sorted(facts.refused.union(coverage.refused))
            evidence.guessed_lines |= actual.facts.guessed_lines
            if not (facts.loops_cut or actual.facts.loops_cut or example.evaluating):
                evidence.ran_to_the_end, coverage.loops_cut_at = True, None
            elif (facts.loops_cut or actual.facts.loops_cut) and not evidence.ran_to_the_end:
                coverage.loops_cut_at = max(coverage.loops_cut_at or 0, comparison.example.rounds)
            hidden_save = self._hidden_save(facts, actual.facts)
            coverage.may_hide_a_save |= hidden_save is not None
            evidence.doubt = evidence.doubt or comparison.doubt or hidden_save
            evidence.in_argument = evidence.in_argument or comparison.in_argument
        return comparison

    def _compare(self, example: Example) -> TrialResult:
        expected = self.run(BEFORE, example)
        # Evaluation may have no gradients and no write, and hazards that training does not have.
        is_fit = example.evaluating and expected.error is None
        if unfit := None if is_fit else flaw(self.job, expected):
            return TrialResult(example, expected, unfit=unfit)
        actual = self.run(AFTER, example, with_copies=example.evaluating)
        comparison = self._held_against(example, expected, actual)
        # Another finding's write raises, or else changes a gradient unseen by autograd.
        may_be_anothers = actual.error is None or is_in_place_error(actual.error)
        if comparison.refutation and may_be_anothers and (excused := self.excusable(expected)):
            actual = self.run(AFTER, replace(example, excused=excused), False)
            comparison = self._held_against(example, expected, actual)
            self.evidence.excused |= excused if comparison.agrees else frozenset()
        return comparison

    def _held_against(self, example: Example, expected: Results, actual: Results) -> TrialResult:
        comparison = TrialResult(example, expected, actual)
        if actual.error is not None:
            comparison.refutation = f"the fixed code raises {describe(actual.error)}"
            return comparison
        for each in self.differences(example, expected, actual):
            if each.is_in_argument:
                if each.weight == "refutes":
                    comparison.in_argument = comparison.in_argument or f"{each} ({example})"
            elif each.weight == "refutes":
                comparison.refutation, comparison.unfit = str(each), None
            elif each.weight == "doubts":
                comparison.doubt = comparison.doubt or f"{each}; check that this is meant"
            else:
                comparison.unfit = f"{each}; {USE_RUN}"
        return comparison

    def _hidden_save(self, before: RunFacts, after: RunFacts) -> str | None:
        to_cure = self._own.union(before.offending if self.job.whole else ())
        for write in sorted(to_cure.intersection(after.hidden_saves)):
            return (
                f"the code at {shown(after.hidden_saves[write])} could not be run, and may "
                f"save the tensor that {shown(write)} still overwrites; {USE_RUN}"
            )
        return None

    def excusable(self, expected: Results) -> frozenset[Place]:
        """The original's errors that have findings of their own, or that a stub brought in."""
        job, facts = self.job, expected.facts
        writes = {*job.other_writes, *(() if job.whole else facts.on_stubs - self._own)}
        return frozenset(writes.intersection(facts.offending).union(job.other_origins))

    def _second_look(self, first: TrialResult, actual: Results) -> TrialResult:
        """A fix is not refuted for its structure, nor for one of two fair readings of a write."""
        ours, theirs = first.expected.facts, actual.facts
        if actual.error is not None:
            return first
        if ours.other_reading and not first.example.other_reading:
            second = self._again(first, "reading", other_reading=True)
            if second.agrees:
                is_doubtful = ours.other_reading == "doubtful"
                self.evidence.doubt = UPDATE_OR_NOT if is_doubtful else self.evidence.doubt
                return second
        if ours.loops_cut != theirs.loops_cut:
            second = self._again(first, "rounds", rounds=LONG_RUN)
            cuts = [each.facts.loops_cut for each in (second.expected, second.actual) if each]
            return second if len(set(cuts)) == 1 else _in_doubt(first, OTHER_PASSES)
        sizes = [[size for _, size in each.draws] for each in (ours, theirs)]
        if ours.draws == theirs.draws or Counter(sizes[0]) - Counter(sizes[1]):
            return first
        # Only some operations take the example's scale, so another spelling needs the plain one.
        second = self._again(first, "draws", scale=1.0, leading=())
        is_in_order = sizes[0] == sizes[1] and Counter(ours.draws) != Counter(theirs.draws)
        return second if second.agrees or is_in_order else _in_doubt(first, OTHER_DRAWS)

    def _again(self, first: TrialResult, kind: str, **changes: Any) -> TrialResult:
        second = self._compare(replace(first.example, **changes))
        if second.agrees and kind not in self._tried:
            self._settled.update(changes)
        elif second.agrees and kind == "reading":
            second = first  # One reading has to hold on every example.
        self._tried.add(kind)
        return second


def _in_doubt(comparison: TrialResult, doubt: str) -> TrialResult:
    return replace(comparison, refutation=None, doubt=doubt)
