"""Verify a candidate fix in the worker, on generated inputs."""

from dataclasses import dataclass, replace

from autofix.config.budget import Budget
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.source.edits import TextEdit
from autofix.source.project import Project
from autofix.verify.callers import with_callers
from autofix.verify.client import Worker
from autofix.verify.job_builder import job_for
from autofix.verify.loop_jobs import LOOP_STRATEGIES, as_loop_job
from autofix.verify.verdict import Verdict


@dataclass(frozen=True, slots=True)
class WorkerVerifier:
    project: Project
    worker: Worker
    budget: Budget

    def __call__(self, hazard: Hazard, candidate: Candidate, others: list[TextEdit]) -> Verdict:
        own = list(candidate.edits)
        job = job_for(self.project, hazard, own, others, self.budget)
        if candidate.strategy in LOOP_STRATEGIES:
            return self.worker.verify(as_loop_job(job, candidate.strategy))
        verdict = self.worker.verify(job)
        found = verdict.verification
        if others and found.scope and not found.reproduced and job.must_fail:
            # Another fix may cure this hazard too, so compare with the code as it was read.
            unfixed = job_for(self.project, hazard, own + others, [], self.budget).before
            job = replace(job, before=unfixed)
            verdict = self.worker.verify(job)
        return with_callers(self.project, job, verdict)
