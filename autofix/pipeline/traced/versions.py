"""Run the user's command on two versions of the code, and judge the second by the first."""

import os
from collections.abc import Mapping
from dataclasses import replace

from autofix.findings import Status, Verification
from autofix.portable.comparing import loops
from autofix.portable.comparing.loops import PLAIN, SNAPSHOT, LoopVerdict
from autofix.portable.comparing.record import LoopRecord, Setup
from autofix.portable.protocol import AFTER, BEFORE
from autofix.probe.events import Request, Training
from autofix.source.discovery import shown
from autofix.tracing import launcher
from autofix.tracing.command import Command
from autofix.tracing.comparison import agreement
from autofix.verify.versions import Pair

NOT_LOADED = "the command did not load the changed code"
NOT_FAILING = "the original did not fail here, and both versions give the same results"


class Versions:
    """`pairs` go by path. `twins` gives a second path that the command may load in its place."""

    def __init__(
        self,
        command: Command,
        root: str,
        pairs: Mapping[str, Pair],
        twins: Mapping[str, str] | None = None,
    ) -> None:
        self._command, self._root, self._pairs = command, root, pairs
        self._places = {
            path: {os.path.realpath(each) for each in (path, (twins or {}).get(path, path))}
            for path in pairs
        }
        self._runs: dict[tuple[int, Training | None, bool], launcher.Run] = {}

    def run(
        self, version: int, training: Training | None = None, again: bool = False
    ) -> launcher.Run:
        key = version, training, again
        if key not in self._runs:
            texts, lines = {}, {}
            for path, pair in self._pairs.items():
                for place in self._places[path]:
                    texts[place] = (pair.before, pair.after)[version].code
                    lines[place] = [each.line for each in pair.changes if each.added == version]
            request = Request(
                root=self._root, texts=texts, comparable=True, watched=lines, training=training
            )
            self._runs[key] = self._command.run(request)
        return self._runs[key]

    def _not_run(self, training: Training | None) -> str | None:
        for path, pair in self._pairs.items():
            for change in pair.changes:
                ran = self.run(change.added, training).ran
                if not any((place, change.line) in ran for place in self._places[path]):
                    return f"{shown(path)}:{change.line} was changed and did not run"
        return None

    def of_write(self) -> Verification:
        """The tracer hands backward the values as they were saved, so the original's are right."""
        before, after = self.run(BEFORE), self.run(AFTER)
        failed = bool(before.runtime_events)
        if after.fell_short:
            return _verdict("unverified", _ended_early(after), failed)
        if not after.replaced:
            return _verdict("unverified", NOT_LOADED, failed)
        if after.runtime_events:
            frame = next(iter(after.runtime_events[0].write[::-1]), None)
            place = f" at {os.path.basename(frame.path)}:{frame.line}" if frame else ""
            return _verdict("refuted", f"the command still has an in-place error{place}", failed)
        if any(each.kind != "saved" for each in before.runtime_events):
            reason = "the original stops at a write that autograd refuses, so it gives no reference"
            return _verdict("unverified", after.failure or reason, failed)
        if after.failure and not before.failure:
            return _verdict("refuted", f"with the fix, {after.failure}", failed)
        found = agreement(before, after, lambda: self.run(BEFORE, again=True))
        if found.change:
            return _verdict("refuted", f"the fix changes {found.change}", failed)
        unsteady = None if found.repeatable else "the command's results differ from run to run"
        if obstacle := after.failure or before.failure or unsteady or self._not_run(None):
            return _verdict("unverified", obstacle, failed)
        return _verdict("verified", None if failed else NOT_FAILING, failed)

    def of_loop(self, strategy: str | None) -> tuple[Verification, bool]:
        """Also whether the weights had to be frozen."""
        judged = self._of_loop(strategy)
        # A record that ends within a step cannot be compared.
        if cut := next((run for key, run in self._runs.items() if key[1] and run.cut), None):
            return _verdict("unverified", _ended_early(cut), judged[0].reproduced), False
        return judged

    def _of_loop(self, strategy: str | None) -> tuple[Verification, bool]:
        run = self._runner(False)
        if obstacle := loops.unfit(run):
            return _verdict("unverified", obstacle, False), False
        if not loops.reproduces(run):
            return _verdict("unverified", "the original did not fail here", False), False
        if not self.run(AFTER, Training(SNAPSHOT)).replaced:
            return _verdict("unverified", NOT_LOADED, True), False
        outcome = self._compared(strategy)
        if outcome.status == "verified" and (missed := self._not_run(Training(SNAPSHOT))):
            outcome = LoopVerdict("unverified", missed)
        return _verdict(outcome.status, outcome.reason, True), outcome.frozen

    def _compared(self, strategy: str | None) -> LoopVerdict:
        run = self._runner(False)
        outcome = loops.compare(run, strategy)
        before, after = run(BEFORE, SNAPSHOT), run(AFTER, SNAPSHOT)
        if outcome.status == "verified" or after.error or run(AFTER, PLAIN).error:
            return outcome
        if not outcome.by_structure:
            calm = loops.compare(self._runner(True), strategy)
            if calm.status == "verified" and before.torch_draws == after.torch_draws:
                return LoopVerdict("unverified", loops.ONLY_WITH_SAME_NOISE)
            outcome = calm
        if outcome.status != "refuted":
            return outcome
        if not outcome.by_structure and before.other_draws != after.other_draws:
            doubt = "the repair draws other numbers from NumPy or `random`"
        elif before.updates and not (outcome.by_structure and before.steps):
            doubt = "a command's updates by hand are seen only once training has started"
        else:
            return outcome
        return replace(outcome, status="unverified", reason=f"{doubt}, and {outcome.reason}")

    def _runner(self, same_noise: bool) -> loops.Runner:
        def record(version: int, setup: Setup) -> LoopRecord:
            run = self.run(version, Training(setup, same_noise))
            found = run.records[min(run.records)] if run.records else LoopRecord()  # Rank 0.
            return replace(found, error=found.error or (None if run.stopped else run.failure))

        return record


def _ended_early(run: launcher.Run) -> str:
    return f"the command was stopped early, to keep it from changing a file: {run.cut}"


def _verdict(status: Status, reason: str | None, reproduced: bool) -> Verification:
    examples = int(status != "unverified")
    return Verification(
        status=status, scope="run", examples=examples, reproduced=reproduced, reason=reason
    )


def overruling(real: Verification, frozen: bool, replay: Verification) -> Verification:
    """A real run decides where it can. Frozen weights hide some changes that a replay sees."""
    if real.status == "unverified":
        return real if replay.status == "unverified" or real.reason == NOT_LOADED else replay
    if real.status == "verified" and frozen and replay.reproduced and replay.scope == "function":
        return real if replay.status == "verified" else replace(replay, status="unverified")
    return real
