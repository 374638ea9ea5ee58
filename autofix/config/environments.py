"""Choose the environment whose packages are read, and in which fixes are verified."""

import os
import shutil
from collections.abc import Iterator, Sequence

from autofix.config.settings import Settings
from autofix.hazard import release_name
from autofix.source.environment import Environment, own_environment, read_environment

OF_THE_COMMAND = "the command's environment"
FOLDERS = (".venv", "venv")
_VARIABLES = {
    # The VS Code extension sets it.
    "AUTOFIX_PYTHON": "the interpreter that AUTOFIX_PYTHON names",
    "VIRTUAL_ENV": "the active virtual environment",
    "CONDA_PREFIX": "the active conda environment",
}


def choose_environment(
    settings: Settings, root: str, of_command: Environment | None = None
) -> Environment:
    if settings.python is not None:
        return read_environment(settings.python, "the `python` setting")
    if of_command is not None and of_command.torch is not None:
        return of_command
    found = (read_environment(*each) for each in _usual_places(settings, root))
    return next((each for each in found if each.torch is not None), None) or own_environment()


def _usual_places(settings: Settings, root: str) -> Iterator[tuple[str, str]]:
    for variable, origin in _VARIABLES.items():
        if name := os.environ.get(variable):
            yield name, origin
    for folder in dict.fromkeys(filter(None, (settings.folder, root))):
        yield from ((os.path.join(folder, name), f"the project's {name}") for name in FOLDERS)
    yield from ((name, f"the {name} on PATH") for name in ("python", "python3"))


def environment_of_command(command: Sequence[str]) -> Environment | None:
    """That of an interpreter, or of a script installed beside one. Other commands have to run."""
    program = shutil.which(command[0]) if command else None
    if program is None:
        return None
    if os.path.basename(program).startswith("python"):
        return read_environment(program, OF_THE_COMMAND)
    prefix = os.path.dirname(os.path.dirname(os.path.abspath(program)))
    is_environment = any(os.path.exists(f"{prefix}/{n}") for n in ("pyvenv.cfg", "conda-meta"))
    is_trainer = os.path.basename(program).partition(".")[0] in ("torchrun", "pytest")
    return read_environment(prefix, OF_THE_COMMAND) if is_environment and is_trainer else None


def environment_note(environment: Environment) -> str:
    python, torch = environment.python_release, environment.torch
    facts = [f"Python {release_name(python)}"] if python else []
    facts.append(f"torch {release_name(torch)}" if torch else "no torch was found in its files")
    which = f"{environment.origin}: {environment.python}"
    return (
        f"used {which if environment.origin else 'the environment of autofix'} ({', '.join(facts)})"
    )
