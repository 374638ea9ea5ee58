"""The ways to run a training loop: to reproduce the bug, and to cover a repair."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, replace
from typing import Iterator, Sequence

from autofix.portable import roles
from autofix.portable.comparing import loops
from autofix.portable.protocol import BEFORE, Frame, Job
from autofix.portable.syntax.outline import Condition, Statement, callers, outline
from autofix.worker.planning.search import missed_branches, refined
from autofix.worker.training import guesses
from autofix.worker.training.plan import LoopPlan, Trace
from autofix.worker.training.program import Runs


@dataclass
class FoundLoop:
    plan: LoopPlan
    reproduced: bool


class Planner:
    def __init__(self, job: Job, runs: Runs) -> None:
        self._job, self._runs = job, runs
        old = {path: outline(path, text.code) for path, text in job.before.items()}
        new = {path: outline(path, text.code) for path, text in job.after.items()}
        self.statements = tuple([s for each in side.values() for s in each] for side in (old, new))
        pairs = [_changes(old.get(path, ()), new.get(path, ())) for path in sorted({*old, *new})]
        self.changed = tuple([s for pair in pairs for s in pair[side]] for side in (0, 1))
        tests = [{key for s in side for key, _ in s.conditions} for side in self.statements]
        # To force a test that one version lacks would be to skip a part of the change.
        self._shared = tests[0] & tests[1]
        self.adds_tests = tests[1] != self._shared
        frames = (*job.write, *job.backward, *(each for save in job.saves for each in save))
        self._anchors = [s for s in self.statements[0] if any(self._holds(s, f) for f in frames)]
        if not frames:
            self._anchors = [s for s in self.statements[0] if s.calls & guesses.TRAINING_CALLS]

    def _holds(self, statement: Statement, frame: Frame) -> bool:
        if statement.path != frame.path:
            return False
        lines = self._job.before[frame.path].lines
        return any(lines[each - 1] == frame.line for each in statement.lines)

    def entries(self) -> Iterator[Iterator[FoundLoop | str]]:
        return map(self._ways, self._first_plans())

    def _first_plans(self) -> Iterator[LoopPlan]:
        """From the most faithful on."""
        stacks = (self._job.write, self._job.backward, *self._job.saves)
        roots = list(dict.fromkeys(replace(stack[0], line=0) for stack in stacks if stack))
        scripts = [replace(root, function="", owner=None, constructor="{}") for root in roots]
        scripts = [s for s, root in zip(scripts, roots) if self._is_started(root)]
        scripts += [Frame(path, "", 0) for path in self._job.scripts]
        for stubs in (False, True):
            yield from (LoopPlan(script, stubs) for script in dict.fromkeys(scripts))
        inner = [replace(each, line=0) for each in self._job.write[1:]]
        changed = {each.function for side in self.changed for each in side}
        near = [s for s in self._anchors if s.function in changed]
        near += callers(self.statements[0], changed - {""})
        guessed = list(dict.fromkeys(Frame(s.path, s.function, 0) for s in near if not roots))
        for entry in dict.fromkeys([*roots, *inner, *guessed[: guesses.MAX_GUESSED_ENTRIES]]):
            if entry.function and "<" not in entry.function:
                yield LoopPlan(entry, True)

    def _is_started(self, root: Frame) -> bool:
        """Whether running its file may reach the function."""
        own = [each for each in self.statements[0] if each.path == root.path]
        return not root.function or any(not n.function for n in callers(own, {root.function}))

    def _ways(self, entry: LoopPlan) -> Iterator[FoundLoop | str]:
        start = replace(entry, seed=self._job.budget.seed, counts_paths=self._job.counts_paths)
        for plan in refined(start, self._explore):
            run = self._runs.under(plan)
            yield loops.unfit(run) or FoundLoop(plan, loops.reproduces(run))

    def _explore(self, plan: LoopPlan) -> tuple[LoopPlan | None, LoopPlan | None]:
        """One more branch is forced while a statement of the bug has not run."""
        trace = self._runs.trace(BEFORE, plan)
        learned = replace(
            plan,
            models=plan.models | _models(trace),
            updates=plan.updates | trace.updates,
            is_brief=plan.is_brief or sum(trace.ran.values()) > guesses.LONG_RUN,
        )
        if learned != plan:
            return None, learned
        unrun = (
            s
            for s in self._with_callers(self._anchors, BEFORE, trace)
            if s.position not in trace.ran
        )
        wanted = (each for statement in unrun for each in statement.conditions)
        missed = next(missed_branches(wanted, trace.outcomes, dict(plan.forced)), None)
        if missed is None or trace.record.error:
            return plan, None
        return plan, replace(plan, forced=plan.forced | {missed})

    def toward_change(
        self, plan: LoopPlan, traces: Sequence[Trace], done: set[Condition]
    ) -> LoopPlan | None:
        """One that takes a way through the changed statements that no run in `done` has taken."""
        for version, trace in enumerate(traces):
            for statement in self._with_callers(self.changed[version], version, trace):
                for key, outcome in statement.conditions:
                    seen = {(key, True), (key, False)} & trace.outcomes
                    for condition in ((key, outcome), (key, not outcome)) if seen else ():
                        if key in self._shared and condition not in done:
                            done.add(condition)
                            others = {each for each in plan.forced if each[0] != key}
                            return replace(plan, forced=frozenset({*others, condition}))
        return None

    def _with_callers(
        self, statements: Sequence[Statement], version: int, trace: Trace
    ) -> list[Statement]:
        missed = {each.function for each in statements if each.position not in trace.ran} - {""}
        return [*statements, *callers(self.statements[version], missed)]


def _changes(
    before: Sequence[Statement], after: Sequence[Statement]
) -> tuple[list[Statement], list[Statement]]:
    """Each version's statements that the other lacks, or has in another place."""
    old, new = ([(each.context, each.key) for each in side] for side in (before, after))
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    ends = [each[1:] for each in opcodes if each[0] != "equal"]
    return (
        [each for start, end, _, _ in ends for each in before[start:end]],
        [each for _, _, start, end in ends for each in after[start:end]],
    )


def _models(trace: Trace) -> frozenset[str]:
    """Which unresolved values the unresolved optimizers are taken to hold."""
    named = {m for m in trace.called for each in trace.unpaired if roles.may_hold(each, m)}
    return frozenset(named | trace.layers)
