"""Verify a fix on the arguments of a real run, and failing that as without one."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autofix.config.budget import Budget
from autofix.findings import Verification
from autofix.fixing.candidate import Candidate
from autofix.hazard import Call, Hazard, Span
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.scheduler import Progress
from autofix.pipeline.traced.evidence import Evidence
from autofix.pipeline.traced.versions import Versions, overruling
from autofix.pipeline.verifier import WorkerVerifier, extensions
from autofix.portable.protocol import Capture, Job, shared_depth
from autofix.probe.events import CaptureTarget
from autofix.rule import LOOP_STRATEGIES
from autofix.source.edits import TextEdit
from autofix.source.file import SourceFile
from autofix.tracing.command import Command
from autofix.verify.client import Worker
from autofix.verify.job_builder import as_loop_job, beside, job_for
from autofix.verify.verdict import Verdict, unverified
from autofix.verify.versions import pair

MAX_FUNCTIONS = 3


class RunVerifier:
    """Verdicts are remembered, since the choice among fixes is made again after each run."""

    def __init__(
        self,
        read: Inspection,
        worker: Worker | None,
        budget: Budget,
        folder: str,
        progress: Progress,
        command: Command,
    ) -> None:
        self._command = command
        self.evidence = Evidence(read, [], only_traced=False)
        self.worker = worker
        self._budget, self._folder, self._progress = budget, folder, progress
        self._targets: dict[tuple[str, str, tuple[str, int]], CaptureTarget] = {}
        self._verdicts: dict[tuple[object, Candidate, tuple[TextEdit, ...]], Verdict] = {}
        self._overruled: dict[tuple[object, Candidate], Verdict] = {}
        self._trusts_reruns = True
        self.explores = True
        """For the first rerun, a fix may leave an error: that run then gives it a finding."""

    def targets(self, evidence: Evidence) -> tuple[CaptureTarget, ...]:
        """What the next run should capture."""
        wanted = [
            key
            for hazard, rule in evidence.inspection.claimed
            if rule.fixes or rule.unsafe_fixes
            for key in self._functions(hazard)
        ]
        fresh = [key for key in dict.fromkeys(wanted) if key not in self._targets]
        for key in fresh if self.worker else ():
            self._targets[key] = CaptureTarget(
                *key, os.path.join(self._folder, str(len(self._targets)))
            )
        return tuple(self._targets[key] for key in fresh if key in self._targets)

    def wants_arguments(self, evidence: Evidence) -> bool:
        fixable = (
            h for h, rule in evidence.inspection.claimed if h.key in evidence.seen and rule.fixes
        )
        wanted = (key for hazard in fixable for key in self._functions(hazard))
        return self.worker is not None and any(key not in self._targets for key in wanted)

    def refuted_guesses(self) -> set[tuple[object, Candidate]]:
        return {each for each in self._overruled if each[0] in self.evidence.guessed} | {
            (key, candidate)
            for (key, candidate, _), verdict in self._verdicts.items()
            if key in self.evidence.guessed and verdict.verification.status == "refuted"
            if not verdict.answer.invalidated_saves  # It may yet be extended.
        }

    def overrule(self, hazard: Hazard, candidate: Candidate, reason: str) -> None:
        """The whole command has shown the fix to be wrong."""
        refuted = Verification(status="refuted", scope="run", examples=1, reason=reason)
        self._overruled[hazard.key, candidate] = Verdict(refuted)

    def distrust_reruns(self) -> None:
        """No run has executed the lines that build layers, so no verdict may rest on one."""
        if self._trusts_reruns:
            self._trusts_reruns = False
            self._verdicts = {k: v for k, v in self._verdicts.items() if not _drops_flag(k[1])}

    def __call__(self, hazard: Hazard, candidate: Candidate, others: list[TextEdit]) -> Verdict:
        if (hazard.key, candidate) in self._overruled:
            return self._overruled[hazard.key, candidate]
        if self.worker is None:
            return unverified("verification was turned off")
        key = hazard.key, candidate, tuple(others)
        if key not in self._verdicts:
            keys = [each.key for each, _ in self.evidence.inspection.claimed]
            self._progress("Verifying", keys.index(hazard.key), len(keys))
            self._verdicts[key] = self._verdict(self.worker, hazard, candidate, others)
        verdict = self._verdicts[key]
        if self.explores and verdict.answer.uncured and hazard.key not in self.evidence.guessed:
            return unverified("the command has yet to show what remains")
        return verdict

    def learn(self, evidence: Evidence) -> None:
        """An error that a fix was seen to leave may now have a finding of its own."""
        if evidence.seen.keys() != self.evidence.seen.keys():
            self._verdicts = {k: v for k, v in self._verdicts.items() if not v.answer.uncured}
        self.evidence = evidence

    def extensions(
        self, hazard: Hazard, candidate: Candidate, others: list[TextEdit], verdict: Verdict
    ) -> Iterator[Candidate]:
        found = extensions(self.evidence.read, hazard, candidate, others, verdict)
        return (each for each in found if (hazard.key, each) not in self.evidence.rejected)

    def _verdict(
        self, worker: Worker, hazard: Hazard, candidate: Candidate, others: list[TextEdit]
    ) -> Verdict:
        seen = hazard.key in self.evidence.seen
        job = job_for(
            self.evidence.inspection.project, hazard, list(candidate.edits), others, self._budget
        )
        if candidate.strategy in LOOP_STRATEGIES:
            return self._loop_verdict(worker, as_loop_job(job, candidate.strategy), seen)
        job = beside(job, hazard, self.evidence.inspection.analysis.hazards)
        for key in self._functions(hazard) if seen else ():
            target = self._targets.get(key)
            if target is not None and os.path.exists(target.file):
                off = self._layers_switched_off(others), self._layers_switched_off(candidate.edits)
                capture = Capture(target.path, target.function, target.file, *off)
                verdict = worker.verify(replace(job, capture=capture))
                if verdict.verification.status != "unverified":
                    return verdict
        verdict = WorkerVerifier(self.evidence.inspection, worker, self._budget)(
            hazard, candidate, others
        )
        return replace(verdict, false_alarm=verdict.false_alarm and not seen)

    def _loop_verdict(self, worker: Worker, job: Job, seen: bool) -> Verdict:
        """The command runs several times more, unless the user's own networks have settled it."""
        replay = worker.verify(job).verification
        if not seen or (replay.scope == "function" and replay.status != "unverified"):
            return Verdict(replay)
        pairs = {
            path: pair(SourceFile(path, job.before[path].code), SourceFile(path, text.code))
            for path, text in job.after.items()
        }
        real, frozen = Versions(self._command, job.root, pairs).of_loop(job.strategy)
        return Verdict(overruling(real, frozen, replay))

    def _functions(self, hazard: Hazard) -> list[tuple[str, str, tuple[str, int]]]:
        """The innermost that span the write and one of its saves."""
        stack, owns = hazard.write.stack, self.evidence.inspection.project.owns
        depth = max((shared_depth(stack, save.stack) for save in hazard.saves), default=len(stack))
        calls = [call for call in stack[:depth] if _is_named(call) and owns(call.path)]
        write = hazard.write.span.path, hazard.write.span.line
        return [(call.path, call.function, write) for call in calls[::-1][:MAX_FUNCTIONS]]

    def _layers_switched_off(self, edits: Sequence[TextEdit]) -> list[tuple[str, int, int]]:
        """Where the calls end that these edits take `inplace=True` out of."""
        ends = []
        for hazard, rule in self.evidence.inspection.claimed if self._trusts_reruns else ():
            seen = self.evidence.seen.get(hazard.key)
            place = seen.write.configured if seen else None
            if place is None or place == hazard.write.span or not self._touches(edits, place):
                continue
            flags = (c for c in self.evidence.candidates(hazard, rule) if _drops_flag(c))
            if any(set(each.edits) <= set(edits) for each in flags):
                line = self.evidence.inspection.project.pin(place.path).line(place.end_line)
                ends.append(
                    (place.path, place.end_line, len(line[: place.end_column - 1].encode()))
                )
        return ends

    def _touches(self, edits: Sequence[TextEdit], place: Span) -> bool:
        start, end = self.evidence.inspection.project.pin(place.path).offsets(place)
        return any(edit.path == place.path and start <= edit.start <= end for edit in edits)


def _is_named(call: Call) -> bool:
    return bool(call.function) and "<" not in call.function


def _drops_flag(candidate: Candidate) -> bool:
    return candidate.strategy == "drop-inplace"
