"""The environment that a review reads and verifies in.

Run as a module, it prints the interpreter that the action should name, or nothing if the job has no
torch. No interpreter is started.
"""

import sys

from autofix.config.environments import choose_environment
from autofix.config.settings import Settings
from autofix.review.git import Repository
from autofix.source.environment import Environment, read_environment


def environment_for(checkout: Repository, python: str | None) -> Environment:
    """A `.venv` that is committed comes from the change's author, and is not chosen."""
    root = "" if checkout.tracks(".venv") else checkout.root
    return choose_environment(Settings(python=python or None), root)


def python_of_the_job(given: str) -> str:
    """A job often installs its packages in `python3` itself."""
    found = environment_for(Repository(), given)
    if found.torch is None and not given:
        found = read_environment("python3", "")
    return found.python if found.torch is not None else ""


if __name__ == "__main__":
    sys.stdout.write(python_of_the_job(sys.argv[1]))
