"""Say why no harness ran, and what the user can do about it."""

from __future__ import annotations

import os
import traceback
from collections.abc import Mapping

from autofix.portable.protocol import Job, Text
from autofix.portable.syntax.trees import Place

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


def places_of(error: BaseException, texts: Mapping[str, Text]) -> list[Place]:
    """The lines of its traceback, outermost first."""
    frames = ((each.f_code.co_filename, n) for each, n in traceback.walk_tb(error.__traceback__))
    own = ((path, n) for path, n in frames if path in texts and 0 < n <= len(texts[path].lines))
    return [(path, texts[path].lines[n - 1]) for path, n in own]


def could_not_run(job: Job, error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        package = error.name.partition(".")[0]
        return (
            f"the code could not be run without `{package}`; install it, "
            "or name a Python that has it with --python"
        )
    place = "".join(f" at {shown(each)}" for each in places_of(error, job.before)[-1:])
    return f"the code could not be run{place} ({describe(error)}); {USE_RUN}"
