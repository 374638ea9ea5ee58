"""`check` and `apply`: what every front end calls."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from autofix.config import targets
from autofix.findings import Report
from autofix.pipeline import commands

if TYPE_CHECKING:
    from autofix.tracebacks.failure import Failure

PathNames = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def check(
    paths: PathNames = ".",
    *,
    traceback: str | BaseException | None = None,
    settings: Mapping[str, object] | None = None,
    jobs: int | None = None,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Report the in-place writes that break `backward()`. No code of the project's is run.

    `settings` has the keys of `[tool.autofix]` and overrides it as flags do; a wrong one, here or
    in the file, raises `SettingsError`. `jobs` defaults to the number of cores. `progress` is told
    a stage, and how many of its steps are done out of how many. A path that cannot be analysed is
    an entry in the report's `errors`.

    `traceback` is an exception, or a log that holds one. The finding that accounts for it comes
    first and has `explains` set. If it is no error that autofix handles, `ValueError` is raised.
    """
    effort = commands.Effort(jobs, cache, progress)
    if traceback is not None:
        return commands.explain(_targets(paths, settings), effort, _failure(traceback))
    return commands.check(_targets(paths, settings), effort)


def apply(
    paths: PathNames = ".",
    *,
    write: bool = True,
    verify: bool = True,
    require_verified: bool = False,
    unsafe_fixes: bool = False,
    prefer: str | None = None,
    run: str | None = None,
    traceback: str | BaseException | None = None,
    settings: Mapping[str, object] | None = None,
    jobs: int | None = None,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Fix what `check` reports, in the named files.

    With `verify`, the code around each fix is run in a guarded process, and a refuted fix is never
    written. With `write=False` the files stay as they are, and the report's `patch` has the edits.
    `run` is a command that trains: it is run more than once, to find what reading cannot and to
    verify on real data. With a `traceback`, as in `check`, only the finding that explains it is
    fixed, and with both, only what the command hits. `prefer` names a strategy, such as
    `"recompute"`, to take where a finding has it. One that rests on an assumption still needs
    `unsafe_fixes`.
    """
    from autofix.pipeline.apply import Choices, unknown_strategy

    if problem := unknown_strategy(prefer):
        raise ValueError(f"`prefer`: {problem}")
    choices = Choices(write, unsafe_fixes, require_verified, prefer=prefer)
    effort = commands.Effort(jobs, cache, progress)
    found = _targets(paths, settings)
    if traceback is None:
        return commands.apply(found, effort, choices, verify, run)
    if run is None:
        return commands.explain(found, effort, _failure(traceback), choices, verify)
    return commands.explain_with_run(found, effort, _failure(traceback), choices, verify, run)


def _failure(traceback: str | BaseException) -> "Failure":
    from traceback import format_exception

    from autofix.tracebacks.log import read_text

    return read_text(
        traceback if isinstance(traceback, str) else "".join(format_exception(traceback))
    )


def _targets(paths: PathNames, settings: Mapping[str, object] | None) -> targets.Targets:
    return targets.on_disk([paths] if isinstance(paths, (str, os.PathLike)) else paths, settings)
