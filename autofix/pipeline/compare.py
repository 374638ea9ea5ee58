"""`autofix verify`: judge somebody's fix, given the code before it and after it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

from autofix.config.settings import Settings
from autofix.findings import Verification
from autofix.hazard import Hazard
from autofix.pipeline.inspection import inspect
from autofix.pipeline.reliance import Reliance
from autofix.pipeline.scheduler import Progress
from autofix.pipeline.severity import is_error
from autofix.portable.protocol import Answer, Frame, Job
from autofix.portable.syntax.outline import outline_of
from autofix.source.discovery import shown
from autofix.source.project import Project
from autofix.verify import revisions
from autofix.verify.changes.change import Change
from autofix.verify.changes.diff import Changes
from autofix.verify.changes.evidence import doubt_about
from autofix.verify.changes.loops import needless_cut, of_a_loop
from autofix.verify.changes.writes import of_a_write
from autofix.verify.client import Worker
from autofix.verify.job_builder import allowance, as_loop_job, job_for
from autofix.verify.revisions import Revisions
from autofix.verify.scripts import MAX_SCRIPTS, scripts_for
from autofix.verify.verdict import Verdict
from autofix.verify.versions import ChangedLine, Pair, pair

NOT_REPRODUCED = "the original did not fail here, and both versions give the same results"
USE_RUN = "pass --run with a command that runs it"
MIXED = "it repairs a loop and other writes, and the loop ran only on stubs; verify each by itself"
_SCOPES = ("slice", "function", "run")


def compare(before: str, after: str, worker: Worker, settings: Settings) -> Verification:
    return FixComparison(revisions.of_paths(before, after), worker, settings).verdict


class FixComparison:
    def __init__(
        self,
        change: Revisions,
        worker: Worker,
        settings: Settings,
        progress: Progress | None = None,
    ) -> None:
        self._progress = progress or (lambda stage, done, total: None)
        self.revisions, self.worker, self.settings = change, worker, settings
        self.old, self.pairs, self.files = change.old, change.pairs, change.files
        self.twin = change.twin
        self.changed = {path for path, each in self.pairs.items() if each.differs}
        self.new = self.old.with_texts({path: self.pairs[path].after.code for path in self.changed})
        self.verdicts: list[Verdict] = []

    @cached_property
    def changes(self) -> Changes:
        return Changes({path: self.pairs[path] for path in sorted(self.changed)})

    def doubt(self, changes: list[Change], answers: list[Answer]) -> str | None:
        """About the first change that these runs do not bear out."""
        for change in changes:
            if doubt := doubt_about(change, answers):
                return f"{self._place(change)} {doubt}"
        return None

    def _place(self, change: Change) -> str:
        return f"{shown(self.twin(change.path) if change.added else change.path)}:{change.line}"

    @cached_property
    def verdict(self) -> Verification:
        if not self.changed:
            return Verification(status="unverified", reason="the two versions have the same code")
        hazards, remaining = self._hazards(self.old), self._hazards(self.new)
        errors = [each for each in hazards if is_error(each, self.old, None)]
        left = [each for each in remaining if is_error(each, self.old, None)]
        self._progress("Verifying", 0, len(hazards) + 1)
        if loop := self._loop_verdict(hazards, errors, left):
            return loop
        reliance = Reliance(self.old, self.new)
        for job in self._jobs(hazards):
            verdict = reliance.settled(self.worker.verify(job))
            if verdict.verification.status == "refuted":
                return verdict.verification
            self.verdicts.append(verdict)
            self._progress("Verifying", min(len(self.verdicts), len(hazards)), len(hazards) + 1)
        passed = [v.verification for v in self.verdicts if v.verification.status == "verified"]
        reproduced = any(each.reproduced for each in passed)
        obstacle = self._obstacle(passed, left)
        if obstacle is None and errors and not reproduced:
            obstacle = f"the original's error could not be reproduced; {USE_RUN}"
        answers = [v.answer for v in self.verdicts if v.verification.status == "verified"]
        obstacle = obstacle or self.doubt(of_a_write(self.changes), answers)
        for path in sorted(self.changed):
            obstacle = obstacle or reliance.of_dropped_flags(path, self.pairs[path])
        note = next((each.reason for each in passed if each.reproduced and each.reason), None)
        scopes = [each.scope for each in passed if each.scope]
        return Verification(
            status="unverified" if obstacle else "verified",
            scope=min(scopes, key=_SCOPES.index, default=None),
            examples=sum(each.examples for each in passed),
            reproduced=reproduced,
            reason=obstacle or (note if reproduced else NOT_REPRODUCED),
            loops_cut_at=min(filter(None, (each.loops_cut_at for each in passed)), default=None),
        )

    def _loop_verdict(
        self, hazards: list[Hazard], errors: list[Hazard], left: list[Hazard]
    ) -> Verification | None:
        """For the repair of a training loop, which may rightly change later values."""
        loops = [each for each in errors or hazards if each.is_of_a_loop]
        if errors and not loops:
            return None
        scripts = tuple(calls[0].path for calls in self._scripts)
        if loops:
            job = job_for(self.old, loops[0], [], [], self.settings.budget)
        elif any(map(self._steps, (*scripts, *self.changed))):
            job = self._job((), ())  # Reading missed it, if there is one.
        else:
            return None
        job = as_loop_job(self._in_rows(job), None, scripts)
        verdict = self.worker.verify(job)
        found = verdict.verification
        if not found.reproduced:
            return found if loops and errors else None
        if found.status != "verified":
            return found
        is_mixed = found.scope == "slice" and len(loops) < len(errors)
        remaining = [e for e in left if found.scope == "slice" or not e.is_of_a_loop]
        obstacle = MIXED if is_mixed else None
        obstacle = obstacle or self._unchecked(remaining)
        obstacle = obstacle or self.doubt(of_a_loop(self.changes), [verdict.answer])
        if obstacle is None and (cut := needless_cut(self.worker, job, self.changes.cuts())):
            obstacle = (
                f"{self._place(cut)} {cut.what}, which the steps that ran did not need; check it"
            )
        return replace(found, status="unverified", reason=obstacle) if obstacle else found

    def _steps(self, path: str) -> bool:
        statements = outline_of(path, self.old.pin(path).parse())
        return any(name.endswith("step") for each in statements for name in each.calls)

    def _obstacle(self, passed: list[Verification], left: list[Hazard]) -> str | None:
        answers = (v.answer for v in self.verdicts if v.verification.status == "verified")
        ran_whole = any(
            n.reproduced and n.ran_real_layers and not n.coverage.has_stubs for n in answers
        )
        for each in (v for v in self.verdicts if v.verification.status != "verified"):
            # A run that left more out does not settle these doubts.
            seen = each.answer.coverage
            if seen.differs_inside or (seen.may_hide_a_save and not ran_whole):
                return each.verification.reason
        if not passed and self.verdicts:
            return self.verdicts[0].verification.reason
        for path, change in self._not_run():
            place = shown(self.twin(path) if change.added else path)
            return f"{place}:{change.line} was changed and did not run; {USE_RUN}"
        return self._unchecked(left) or (
            None if passed else f"no function or script runs the change; {USE_RUN}"
        )

    def _unchecked(self, left: list[Hazard]) -> str | None:
        for span in (each.write.span for each in left):
            place = f"{shown(self.twin(span.path))}:{span.line}"
            return f"{place} still has an in-place error; `autofix check` shows it"
        for path in self.revisions.changed_settings:
            return f"{shown(path)} differs too, and only the code was compared"
        return None

    def _hazards(self, project: Project) -> list[Hazard]:
        """Those that a changed file takes part in."""
        files = list(dict.fromkeys([*self.files, *sorted(self.changed)]))
        found = []
        read = inspect(project, files, progress=self._progress, settings=self.settings)
        for hazard in read.analysis.hazards:
            stacks = hazard.write.stack, *(save.stack for save in hazard.saves)
            paths = {call.path for stack in stacks for call in stack}
            paths |= {span.path for span in (hazard.write.configured, hazard.origin) if span}
            found += [hazard] if paths & self.changed else []
        return found

    def _jobs(self, hazards: list[Hazard]) -> Iterator[Job]:
        """First those of the known hazards. Later ones fill the gaps."""
        scripts = set()
        for hazard in hazards:
            if hazard.condition is None or any(self._not_run()):
                yield self._in_rows(job_for(self.old, hazard, [], [], self.settings.budget))
                scripts |= {call.path for call in hazard.write.stack[:1] if not call.function}
        for calls in self._scripts:
            if calls[0].path not in scripts or any(self._not_run()):
                yield self._in_rows(self._job(calls[:1], calls))
        tried = set()
        while untried := [
            (path, change)
            for path, change in self._not_run()
            if change.function and change.first_row and (path, change.function) not in tried
        ]:
            path, change = untried[0]
            tried.add((path, change.function))
            kind = change.function.rpartition(".")[0]
            line = self.pairs[path].before.lines.index(change.first_row) + 1
            call = Frame(path, change.function, line, (path, kind) if kind else None)
            yield self._in_rows(self._job((call,), ()))

    def _job(self, start: tuple[Frame, ...], anchors: tuple[Frame, ...]) -> Job:
        texts = {call.path: self._pair(call.path).before for call in start}
        budget = allowance(self.settings.budget)
        return Job(
            self.old.root, texts, texts, [], start, (), anchors, must_fail=False, budget=budget
        )

    def _pair(self, path: str) -> Pair:
        if path not in self.pairs:
            self.pairs[path] = pair(self.old.pin(path), self.old.pin(path))
        return self.pairs[path]

    def _in_rows(self, job: Job) -> Job:
        """The job for both versions, with rows in place of the old version's line numbers."""
        pairs = {path: self._pair(path) for path in {*job.before, *self.changed}}

        def row(path: str, line: int) -> int:
            return pairs[path].before.lines[line - 1] if path in pairs else line

        def stack(calls: tuple[Frame, ...]) -> tuple[Frame, ...]:
            return tuple(replace(call, line=row(call.path, call.line)) for call in calls)

        changed = [(path, change.row) for path, each in pairs.items() for change in each.changes]
        # To force a test that was changed would be to skip the change.
        branches = ((path, row(path, line), taken) for path, line, taken in job.branches)
        return replace(
            job,
            before={path: each.before for path, each in pairs.items()},
            after={path: each.after for path, each in pairs.items()},
            changed=changed,
            write=stack(job.write),
            saves=tuple(map(stack, job.saves)),
            backward=stack(job.backward),
            origin=job.origin and (job.origin[0], row(*job.origin)),
            branches=tuple(each for each in branches if each[:2] not in changed),
            changed_rows=tuple((path, n) for path, each in pairs.items() for n in each.rows),
            calls=tuple(sorted(self.changes.calls())),
            whole=True,
        )

    def _not_run(self) -> Iterator[tuple[str, ChangedLine]]:
        passed = [each.answer for each in self.verdicts if each.verification.status == "verified"]
        for path in sorted(self.changed):
            for change in self.pairs[path].changes:
                ran = (each.ran_after if change.added else each.ran_before for each in passed)
                if not any((path, change.row) in each for each in ran):
                    yield path, change

    @cached_property
    def _scripts(self) -> list[tuple[Frame, ...]]:
        return list(islice(scripts_for(self.old, self.changed, self.files), MAX_SCRIPTS))
