"""Say why no harness ran, and what the user can do about it."""

from __future__ import annotations

import os
import traceback

from autofix.portable.protocol import Job

USE_RUN = "pass --run with a command that trains, to verify on your own data"
TOO_SLOW = f"the code took too long; allow more with --seconds, or {USE_RUN}"
NO_FUNCTION = f"no function or script holds both the save and the write; {USE_RUN}"
NOT_REACHED = f"no generated input reached the write; {USE_RUN}"
NO_GRADIENTS = f"the gradients were zero or not finite on generated inputs; {USE_RUN}"
NOT_REPEATABLE = "two runs of the original code differ; seed its randomness, or " + USE_RUN


def shown(place: tuple[str, int]) -> str:
    return f"{os.path.basename(place[0])}:{place[1]}"


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0][:160]


def could_not_run(job: Job, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return (
            f"the code could not be run without `{package}`; install it, "
            "or name a Python that has it with --python"
        )
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        text = job.before.get(frame.f_code.co_filename)
        if text is not None and 0 < line <= len(text.lines):
            place = f" at {os.path.basename(frame.f_code.co_filename)}:{text.lines[line - 1]}"
    return f"the code could not be run{place} ({describe(error)}); {USE_RUN}"
