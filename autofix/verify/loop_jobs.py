"""Tell the repair of a training loop from other fixes, and describe it to the worker."""

from dataclasses import replace

from autofix.portable.protocol import Job


def as_loop_job(job: Job, strategy: str | None = None, scripts: tuple[str, ...] = ()) -> Job:
    return replace(job, judge="training.judge", strategy=strategy, scripts=scripts)
