"""Judge the repair of a training loop in the worker."""

from __future__ import annotations

import os
from collections import Counter
from dataclasses import replace

from autofix.portable.comparing import loops
from autofix.portable.comparing.loops import LoopVerdict
from autofix.portable.protocol import AFTER, BEFORE, Answer, Coverage, Job
from autofix.portable.syntax.outline import Condition
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.harness.obstacles import TOO_SLOW
from autofix.worker.planning.loops import FoundLoop, Planner
from autofix.worker.planning.search import Search
from autofix.worker.training import guesses
from autofix.worker.training.plan import LoopPlan, Position, Trace
from autofix.worker.training.program import Runs

NOT_REPRODUCED = "the original did not fail here"
NO_ENTRY = "no script or function runs the loop"
NEXT_STEP = "check the repair by hand, or pass --run with a command that trains"
WITH_STUBS = "on small stubs for the layers and the data"
MAX_SEEDS = 3
# A run of more statements than this is not repeated with other seeds.
SHORT_RUN = 500


def judge(job: Job) -> Answer:
    """The examples differ by their seed alone, so there is nothing for Hypothesis to shrink."""
    budget.start(job.budget.seconds)
    answer = _Judge(job).answer()
    if answer.status == "unverified" and answer.reason != TOO_SLOW:
        return replace(answer, reason=f"{answer.reason}; {NEXT_STEP}")
    return answer


class _Judge:
    def __init__(self, job: Job) -> None:
        runs = Runs(job)
        self._job, self._planner = job, Planner(job, runs)
        self._trace, self._runner = runs.trace, runs.under

    def answer(self) -> Answer:
        search: Search[FoundLoop] = Search()
        entries, was_slow = self._planner.entries(), False
        while found := search.first(entries):
            try:
                return self._verdict(found.plan)
            except OutOfBudget:
                was_slow = True  # Stubs may yet be quick enough.
        reasons = [NO_ENTRY, *search.obstacles, *[NOT_REPRODUCED] * bool(search.harmless)]
        return Answer("unverified", TOO_SLOW if was_slow else reasons[-1])

    def _verdict(self, first: LoopPlan) -> Answer:
        main = self._outcome(first)
        plans = [first]
        outcome = main if main.status != "verified" else self._other_branches(plans) or main
        if outcome.status == "verified":
            outcome = self._other_seeds(plans) or self._not_run(plans) or outcome
        is_faithful = not first.stubs and not first.forced
        was_cut = first.stubs or self._trace(AFTER, first).was_cut
        return Answer(
            outcome.status,
            f"{outcome.reason}, {WITH_STUBS}" if first.stubs else outcome.reason,
            "function" if is_faithful else "slice",
            len(plans) if outcome.status == "verified" else 0,
            reproduced=True,
            coverage=Coverage(guesses.ROUNDS if was_cut else None, is_faithful, first.stubs),
        )

    def _other_branches(self, plans: list[LoopPlan]) -> LoopVerdict | None:
        """Compare again with each test around a change going the other way."""
        done: set[Condition] = set()
        tried = 0
        for base in plans:
            traces = [self._trace(version, base) for version in (BEFORE, AFTER)]
            done |= traces[BEFORE].outcomes | traces[AFTER].outcomes
            while tried < guesses.MAX_EXTRA_PLANS:
                plan = self._planner.toward_change(base, traces, done)
                if plan is None:
                    break
                tried += 1
                if loops.unfit(self._runner(plan)) is None:
                    outcome = self._outcome(plan)
                    if outcome.fails:
                        return replace(outcome, reason=f"on another branch, {outcome.reason}")
                    if outcome.status != "verified":
                        # The forced way may be one that the program never takes.
                        return LoopVerdict("unverified", f"on another branch, {outcome.reason}")
                    plans.append(plan)
        return None

    def _other_seeds(self, plans: list[LoopPlan]) -> LoopVerdict | None:
        first, examples = self._job.budget.seed, self._job.budget.examples
        if sum(self._trace(BEFORE, plans[0]).ran.values()) > SHORT_RUN:
            return None
        for seed in range(first + 1, first + min(examples, MAX_SEEDS)):
            # A few statements can still be slow, on real networks.
            if budget.steps > budget.steps_in(guesses.REAL_SHARE / MAX_SEEDS):
                break
            plan = replace(plans[0], seed=seed)
            if loops.unfit(self._runner(plan)) is None:
                if (outcome := self._outcome(plan)).status != "verified":
                    return outcome
                plans.append(plan)
        return None

    def _not_run(self, plans: list[LoopPlan]) -> LoopVerdict | None:
        for version in (AFTER, BEFORE):
            ran: set[Position] = {p for plan in plans for p in self._trace(version, plan).ran}
            keys = {each.key for each in self._planner.statements[version] if each.position in ran}
            for each in self._planner.changed[version]:
                if each.position not in ran and (version == AFTER or each.key not in keys):
                    return LoopVerdict("unverified", f"{each.shown} was changed and did not run")
        known = {each.key for each in self._planner.statements[BEFORE]}
        for each in self._planner.changed[AFTER] if self._job.strategy is None else ():
            if each.position in self._trace(AFTER, plans[0]).afterwards and each.key not in known:
                return LoopVerdict(
                    "unverified", f"{each.shown} changes what happens after training"
                )
        return None

    def _outcome(self, plan: LoopPlan) -> LoopVerdict:
        """Compare with ever more of the noise held still, if the repair changes what is drawn."""
        before, after = (self._trace(version, plan) for version in (BEFORE, AFTER))
        old, new = Counter(before.draws), Counter(after.draws)
        extra = (old - new) + (new - old)
        repeated = frozenset(site[-1][0] for site in extra if site)
        outcome = self._compared(replace(plan, repeated=repeated))
        if outcome.status != "verified" and before.draws != after.draws:
            late = {**before.late_draws, **after.late_draws}
            kinds = {late.get(site, False) for site in extra} or {True, False}
            varied = frozenset(s for s in old if s not in extra and late.get(s) not in kinds)
            calm = self._compared(replace(plan, varied=varied))
            if calm.status == "verified" and not repeated:
                return LoopVerdict("unverified", loops.ONLY_WITH_SAME_NOISE)
            return calm
        return outcome

    def _compared(self, plan: LoopPlan) -> LoopVerdict:
        if unfit := loops.unfit(self._runner(plan)):
            return LoopVerdict("unverified", unfit)
        outcome = loops.compare(self._runner(plan), self._job.strategy)
        before, after = (self._trace(version, plan) for version in (BEFORE, AFTER))
        if outcome.status == "verified":
            if apart := _on_many_ranks(before, after):
                return apart
            doubt = _beyond_the_record(before, after, outcome.frozen)
            if self._job.strategy is None:  # Our own repairs move no such read past an update.
                doubt = doubt or _read_at_another_time(before, after)
            if doubt is None and after.failures & self._changed_keys() - before.failures:
                doubt = "a changed statement could not be run"
            return LoopVerdict("unverified", doubt) if doubt else outcome
        is_sure = outcome.by_structure and not before.guessed and not after.guessed
        is_sure &= not self._planner.adds_tests  # Real data may take another branch.
        if outcome.status == "refuted" and plan.stubs and not (is_sure or outcome.fails):
            return LoopVerdict("unverified", f"it could not be confirmed: {outcome.reason}")
        return outcome

    def _changed_keys(self) -> set[int]:
        return {each.key for each in self._planner.changed[AFTER]}


def _on_many_ranks(before: Trace, after: Trace) -> LoopVerdict | None:
    """The versions agree in one process, which is not where the code is meant to run."""
    if after.confines_shards and not before.confines_shards:
        return LoopVerdict(
            "unverified", "`backward(inputs=...)` may miss a sharded model's weights"
        )
    for key in sorted(after.unaveraged, key=lambda each: (each in before.unaveraged, each)):
        reason = (
            f"on many ranks the gradient of {after.record.names.get(key, 'a weight')} is not "
            "averaged, since only the first backward pass after a forward pass is"
        )
        return LoopVerdict("unverified" if key in before.unaveraged else "refuted", reason)
    return None


def _read_at_another_time(before: Trace, after: Trace) -> str | None:
    for key, looks in before.looks.items():
        others = after.looks.get(key, ())
        for weight, _ in (
            sorted(Counter(looks) - Counter(others)) if len(looks) == len(others) else ()
        ):
            name = before.record.names.get(weight, "a weight")
            return f"a statement now reads {name} or its gradient at another point of the step"
    return None


def _beyond_the_record(before: Trace, after: Trace, frozen: bool) -> str | None:
    """A difference that the gradients of a few steps cannot show."""
    for name in sorted(after.undefined - before.undefined):
        return f"the repaired code reads `{name}` where it is not defined"
    for name in sorted((before.effects - after.effects) + (after.effects - before.effects)):
        counts = after.effects[name], before.effects[name]
        return "`{}` is called {} times instead of {}".format(name, *counts)
    most: Counter[int] = Counter()
    for (_, key), count in after.constants.items():
        most[key] = max(most[key], count)
    known = {key for _, key in before.constants}
    new = [count for key, count in most.items() if key not in known | after.differentiated]
    for ((path, line, _), key), count in before.constants.items() if frozen else ():
        is_constant = key not in before.differentiated & after.differentiated
        if is_constant and (most[key] or max(new, default=0)) > count:
            place = f"{os.path.basename(path)}:{line}"
            return f"{place} computed a value to be kept across steps, and now runs more often"
    return None
