"""The worker's loop: a job in, an answer out."""

from __future__ import annotations

import gc
import importlib
import os
import re
import sys
import warnings

from autofix.portable.protocol import CONFINED, Answer, Greeting, Job
from autofix.portable.syntax.trees import NewerSyntax
from autofix.worker import isolation
from autofix.worker.pipe import Pipe

# The first with `saved_tensors_hooks`, on which the reference rests.
OLDEST_TORCH = (1, 10)
# Each run builds and drops a model, and the default would walk it many times on the way.
_RARELY = 50_000


def serve() -> None:
    scratch = os.getcwd()
    is_confined = CONFINED in sys.argv
    pipe = Pipe()
    sys.argv = ["main.py"]
    warnings.simplefilter("ignore")
    missing = _prepare(scratch, is_confined)
    pipe.send(Greeting(missing))
    while missing is None:
        job: Job = pipe.receive()
        with pipe.watching(job.budget.seconds):
            answer = _answer(job, pipe)
        pipe.send(answer)


def _prepare(scratch: str, is_confined: bool) -> str | None:
    """Returns what is missing."""
    gc.disable()  # Importing torch makes much that lives on, and no garbage.
    isolation.prepare(scratch)
    try:
        import torch
    except ImportError as error:
        return (error.name or "torch").partition(".")[0]
    if tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) < OLDEST_TORCH:
        return "torch 1.10 or later"
    from autofix.worker import environment

    environment.install()
    isolation.install(scratch, is_confined)
    importlib.import_module("autofix.worker.judging.writes")  # While the tool is still reading.
    gc.freeze()
    gc.set_threshold(_RARELY)
    gc.enable()
    return None


def _answer(job: Job, pipe: Pipe) -> Answer:
    from autofix.worker.environment import project_folders
    from autofix.worker.judging import writes
    from autofix.worker.session.examples import Draws

    project_folders[:] = [*(os.path.dirname(each.path) for each in job.write[:1]), job.root]
    try:
        if job.is_loop:
            from autofix.worker.judging import loops

            return loops.judge(job)
        return writes.judge(job, Draws(pipe, job.budget))
    except NewerSyntax as error:
        return Answer("unverified", str(error))
    except Exception as error:
        return Answer("unverified", f"internal error: {type(error).__name__}: {error}")
