"""`check` and `apply`: what every front end calls."""

import os
from collections.abc import Callable, Iterable, Mapping

from autofix.config import targets
from autofix.findings import Report
from autofix.pipeline import commands

PathNames = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def check(
    paths: PathNames = ".",
    *,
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
    """
    return commands.check(_targets(paths, settings), commands.Effort(jobs, cache, progress))


def apply(
    paths: PathNames = ".",
    *,
    write: bool = True,
    verify: bool = True,
    require_verified: bool = False,
    unsafe_fixes: bool = False,
    run: str | None = None,
    settings: Mapping[str, object] | None = None,
    jobs: int | None = None,
    cache: bool = True,
    progress: Callable[[str, int, int], None] | None = None,
) -> Report:
    """Fix what `check` reports, in the named files.

    With `verify`, the code around each fix is run in a guarded process, and a refuted fix is never
    written. With `write=False` the files stay as they are, and the report's `patch` has the edits.
    `run` is a command that trains: it is run as it is, unguarded and more than once, to find what
    reading cannot and to verify on real data.
    """
    from autofix.pipeline.apply import Choices

    choices = Choices(write, unsafe_fixes, require_verified)
    effort = commands.Effort(jobs, cache, progress)
    return commands.apply(_targets(paths, settings), effort, choices, verify, run)


def _targets(paths: PathNames, settings: Mapping[str, object] | None) -> targets.Targets:
    return targets.on_disk([paths] if isinstance(paths, (str, os.PathLike)) else paths, settings)
