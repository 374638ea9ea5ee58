"""Verify a candidate fix in the worker, on generated inputs."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from autofix.config.budget import Budget
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.reliance import with_proof
from autofix.portable.protocol import Job
from autofix.rule import LOOP_STRATEGIES
from autofix.source.edits import TextEdit
from autofix.verify.client import Worker
from autofix.verify.job_builder import as_loop_job, beside, job_for, through_script
from autofix.verify.scripts import MAX_SCRIPTS, scripts_for
from autofix.verify.verdict import Verdict


@dataclass(frozen=True, slots=True)
class WorkerVerifier:
    inspection: Inspection
    worker: Worker
    budget: Budget

    def __call__(self, hazard: Hazard, candidate: Candidate, others: list[TextEdit]) -> Verdict:
        project, own = self.inspection.project, list(candidate.edits)
        job = job_for(project, hazard, own, others, self.budget)
        if candidate.strategy in LOOP_STRATEGIES:
            return self.worker.verify(as_loop_job(job, candidate.strategy))
        job = beside(job, hazard, self.inspection.analysis.hazards)
        verdict = self.worker.verify(job)
        found = verdict.verification
        if others and found.scope and not found.reproduced and job.must_fail:
            # Another fix may cure this hazard too, so compare with the code as it was read.
            unfixed = job_for(project, hazard, own + others, [], self.budget).before
            job = replace(job, before=unfixed)
            verdict = self.worker.verify(job)
        answer = verdict.answer
        lacks_a_run = candidate.proof.needs_a_run or answer.coverage.may_hide_a_save
        if lacks_a_run and answer.status != "refuted" and not answer.ran_real_layers:
            verdict = self._in_a_script(job) or verdict
        return with_proof(verdict, candidate.proof)

    def _in_a_script(self, job: Job) -> Verdict | None:
        """One that gets at the code by a name or a registry has the layers that stubs stood for."""
        project = self.inspection.project
        if job.write and job.write[0].function:
            scripts = scripts_for(project, [job.write[0].path], project.files)
            for calls in islice(scripts, MAX_SCRIPTS):
                verdict = self.worker.verify(through_script(job, project, calls))
                if verdict.answer.reproduced and verdict.answer.status != "unverified":
                    return verdict
        return None

    def extensions(
        self, hazard: Hazard, candidate: Candidate, others: list[TextEdit], verdict: Verdict
    ) -> Iterator[Candidate]:
        return extensions(self.inspection, hazard, candidate, others, verdict)


def extensions(
    read: Inspection, hazard: Hazard, candidate: Candidate, others: list[TextEdit], verdict: Verdict
) -> Iterator[Candidate]:
    """The candidate with a copy at the first save that its run showed to be overwritten still.

    Or else without the copies whose harm it may have shown.
    """
    from autofix.fixing import remaining_saves  # The codemods are slow to import.

    for save in verdict.answer.invalidated_saves[:1]:
        source = read.project.pin(save.path)
        place = remaining_saves.Place.of(source, [*others, *candidate.edits], save.line, save.end)
        for each in remaining_saves.copied(hazard, candidate, place, save.role, read.finder):
            if all(read.project.pin(edit.path).accepts(edit) for edit in each.edits):
                yield each
    if candidate.strategy == "clone-at-save" and not verdict.answer.uncured:
        yield from remaining_saves.proved_copies(hazard, candidate, read.finder)
