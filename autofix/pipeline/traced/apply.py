"""`apply --run`: trace a command, fix what it and reading show, and run it again on the fixes."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import replace

from autofix.findings import FileError, Report
from autofix.hazard import Hazard, Span
from autofix.pipeline import apply
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.plan import REFUTED, Repair, edits_of, plan
from autofix.pipeline.scheduler import Progress
from autofix.pipeline.traced.evidence import Evidence, accounts_of
from autofix.pipeline.traced.runs import Runs
from autofix.pipeline.traced.trace import with_outcome
from autofix.pipeline.traced.verifier import RunVerifier
from autofix.probe import DEFAULT_STEPS
from autofix.source.edits import TextEdit, by_file, original_offset
from autofix.tracing import launcher
from autofix.tracing.command import Command, split
from autofix.tracing.hazards import hazards_of, identity
from autofix.tracing.places import Places
from autofix.verify.client import Worker

MAX_RERUNS = 6
Reopen = Callable[[str], tuple[Inspection, Worker | None] | None]
"""Reads the project again for the interpreter that the command turned out to use, if need be."""
Fits = Callable[[Hazard], bool]
"""Whether a hazard can have caused the error in the user's traceback."""
_UNREPEATABLE = "the command's results differ from run to run, so not all of them were compared"


def fix_with_run(
    inspection: Inspection,
    command: str,
    worker: Worker | None,
    choices: apply.Choices,
    progress: Progress,
    reopen: Reopen = lambda python: None,
    fits: Fits | None = None,
) -> Report:
    """With `fits`, only what the command hits is fixed, and nothing unless some of that fits."""
    try:
        words = split(command)
    except ValueError as error:
        problem = FileError(path=command or "--run", message=f"cannot run the command: {error}")
        return replace(inspection.report(inspection.findings()), errors=(problem,))
    scratch = tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True)
    with launcher.interrupted_by_signals(), scratch as folder:
        runs = Runs(inspection, Command(words), progress)
        verifier = RunVerifier(inspection, worker, choices.budget, folder, progress, runs.command)
        first = runs.capturing(verifier.targets(verifier.evidence))
        if (
            first.python
            and (first.passes or first.runtime_events)
            and (reopened := reopen(first.python))
        ):
            runs.read, verifier.worker = reopened
        return _RunLoop(runs, verifier, choices, fits).report()


class _RunLoop:
    def __init__(
        self, runs: Runs, verifier: RunVerifier, choices: apply.Choices, fits: Fits | None
    ) -> None:
        self.runs, self.verifier, self.choices = runs, verifier, choices
        self.read, self.command = runs.read, runs.command.words
        self.policy = choices.policy(self.read)
        self.fits = fits
        self.traced: list[Hazard] = []
        self.evidence = Evidence(self.read, [], only_traced=False)
        self.misread: set[object] = set()
        self.rejections: dict[object, str] = {}
        self.notes: list[str] = []

    def report(self) -> Report:
        first = last = self.runs.of([])
        if first.failure and not first.runtime_events:
            report = Report() if self.fits else self.read.report(self.read.findings())
            return with_outcome(report, self.command, first, DEFAULT_STEPS)
        hazards = hazards_of(first.runtime_events, Places(self.read.project))
        if first.runtime_events and not hazards:
            self.notes.append("the run hit a bug in code without a file; `trace` shows it")
        self._add(hazards)
        if self.fits and not any(self.fits(each) for each, _ in self.evidence.inspection.claimed):
            return Report(notes=tuple(self.notes))
        tried: list[TextEdit] = []
        if self.verifier.wants_arguments(self.evidence):
            self.runs.capturing(self.verifier.targets(self.evidence))
        for remaining in range(MAX_RERUNS, -1, -1):
            chosen = self._choose()
            self.verifier.explores = False
            if not chosen or edits_of(chosen) == tried:
                break
            if not remaining:
                self._give_up()
                break
            tried = edits_of(chosen)
            last = self.runs.of(tried)
            self._review(chosen, first, last)
        return self._finish(last if chosen else first)

    def _add(self, hazards: list[Hazard]) -> None:
        """Named paths choose what is reported, as they do for reading."""
        known = set(map(identity, self.traced))
        for hazard in hazards:
            spans = filter(None, (hazard.write.span, hazard.write.configured))
            if identity(hazard) in known:
                continue
            if any(span.path in self.policy.editable for span in spans):
                self.traced.append(hazard)
            else:
                span = hazard.write.span
                where = f"{os.path.basename(span.path)}:{span.line}"
                self.notes.append(f"the run also hit a bug at {where}; name that file to fix it")
        rejected = self.evidence.rejected
        only_traced = self.fits is not None
        self.evidence = Evidence(self.read, self.traced, only_traced, misread=self.misread)
        self.evidence.rejected = rejected
        self.verifier.learn(self.evidence)

    def _plan(self) -> list[Repair]:
        claims, candidates = self.evidence.inspection.claimed, self.evidence.candidates
        return plan(claims, candidates, self.policy, self.verifier)

    def _choose(self) -> list[Repair]:
        """Keep a fix for a traced-only hazard if it was verified or keeps the write."""
        while True:
            repairs = self._plan()
            refuted = self.verifier.refuted_guesses() - self.evidence.rejected
            doubtful = [
                each for each in repairs if self._is_unproven(each) and not _keeps_write(each)
            ]
            if refuted:
                self.evidence.rejected |= refuted
                for key, _ in refuted:
                    self.rejections.setdefault(key, REFUTED)
            elif doubtful:
                self._reject(doubtful[:1], "it could not be verified")
            else:
                return [each for each in repairs if each.chosen]

    def _is_unproven(self, repair: Repair) -> bool:
        verified = repair.verification is not None and repair.verification.status == "verified"
        needs_a_run = repair.hazard.key in self.evidence.guessed or _rests_on_a_run(repair)
        return repair.chosen and needs_a_run and not verified

    def _review(self, chosen: list[Repair], first: launcher.Run, last: launcher.Run) -> None:
        """Reject the fixes that the second run speaks against."""
        edits = edits_of(chosen)
        unproven = [each for each in chosen if self._is_unproven(each)]
        seen = [each for each in chosen if each.hazard.key in self.evidence.seen]
        needed = {os.path.realpath(edit.path) for edit in edits_of(seen)}
        # pytest, for one, compiles its test files itself.
        unloaded = not needed <= last.replaced and not (last.failure and not last.passes)
        if unloaded or last.fell_short:
            missed = "reach" if last.fell_short else "load"
            self.notes.append(
                f"the command did not {missed} the fixed code, so it confirms nothing"
            )
            self.verifier.distrust_reruns()
            unconfirmed = [each for each in chosen if each in unproven or _rests_on_a_run(each)]
            self._reject(unconfirmed, "it could not be verified")
            return
        remaining = hazards_of(last.runtime_events, self._places_after(edits))
        known = self.evidence.inspection.analysis.hazards
        still = {each.key for hazard in remaining for each in accounts_of(hazard, known)}
        uncured = [each for each in chosen if each.hazard.key in still]
        refused = any(each.kind != "saved" for each in remaining)
        if uncured:
            self._reject(uncured, "with it, the command still hit the bug")
            # Reading missed a save. The run's account is all that is left to go on.
            exhausted = (r for r in uncured if not any(self.evidence.candidates(r.hazard, r.rule)))
            self.misread |= {each.hazard.key for each in exhausted}
        elif last.failure and not refused and (unproven or not first.failure):
            self._reject((unproven or chosen)[:1], f"with it, {last.failure}")
        elif not refused:
            self._compare(chosen, first)
        fixed = {each.hazard.key for each in chosen}
        self._add([h for h in remaining if not any(k.key in fixed for k in accounts_of(h, known))])

    def _compare(self, chosen: list[Repair], first: launcher.Run) -> None:
        """A fix that changes what the command computes is refuted, whatever a replay said."""
        stopped = any(each.kind != "saved" for each in first.runtime_events)
        needed = [each for each in chosen if stopped and each.hazard.kind != "saved"]
        judged = [each for each in chosen if each not in needed and self._must_agree(each)]
        judgement = self.runs.judge(needed, judged)
        if judgement.culprit is not None and judgement.culprit.shown is not None:
            reason = f"with it, the command changed {judgement.agreement.change}"
            self.verifier.overrule(judgement.culprit.hazard, judgement.culprit.shown, reason)
            self.rejections[judgement.culprit.hazard.key] = reason
        elif not judgement.agreement.repeatable:
            self.notes.append(_UNREPEATABLE)

    def _must_agree(self, repair: Repair) -> bool:
        """An unsafe fix is meant to change results. So is one for a wrong gradient that the
        tracer did not see, and so did not put right in the reference."""
        unseen = repair.hazard.silent and repair.hazard.key not in self.evidence.seen
        return repair.shown is not None and repair.shown.safe and not unseen

    def _places_after(self, edits: list[TextEdit]) -> Places:
        project, ordered = self.read.project, by_file(edits)
        changed = project.with_texts(self.read.finder.texts_after(edits))

        def original(span: Span) -> Span:
            offsets = changed.pin(span.path).offsets(span)
            start, end = (original_offset(n, ordered.get(span.path, [])) for n in offsets)
            source = project.pin(span.path)
            return Span(span.path, *source.position(start), *source.position(end))

        return Places(project, changed, original)

    def _reject(self, repairs: list[Repair], reason: str) -> None:
        for repair in repairs:
            if repair.shown is not None:
                self.evidence.rejected.add((repair.hazard.key, repair.shown))
                self.rejections[repair.hazard.key] = reason

    def _give_up(self) -> None:
        """What no run has confirmed is not written."""
        for hazard, rule in self.evidence.inspection.claimed:
            for candidate in list(self.evidence.candidates(hazard, rule)):
                self._reject([Repair(hazard, rule, candidate)], "the runs did not settle on a fix")

    def _finish(self, last: launcher.Run) -> Report:
        report = apply.carry_out(self.evidence.inspection, self._plan(), self.choices)
        findings = []
        for finding, (hazard, _) in zip(
            report.findings, self.evidence.inspection.claimed, strict=True
        ):
            reason = self.rejections.get(hazard.key) if finding.fix is None else None
            notes = [f"a fix was tried and not kept: {reason}"] if reason else []
            explains = self.fits is not None and self.fits(hazard)
            findings.append(replace(finding, notes=(*finding.notes, *notes), explains=explains))
        notes = list(dict.fromkeys([*report.notes, *self.notes]))
        report = replace(report, findings=tuple(findings), notes=tuple(notes))
        return with_outcome(report, self.command, last, DEFAULT_STEPS)


def _keeps_write(repair: Repair) -> bool:
    """The write stays, so whoever else reads the memory sees what they saw."""
    return repair.shown is not None and repair.shown.strategy in ("clone-at-save", "no-grad")


def _rests_on_a_run(repair: Repair) -> bool:
    return repair.shown is not None and repair.shown.proof.needs_a_run
