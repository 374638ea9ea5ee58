"""The environment that a review reads and verifies in.

Run as a module, it prints the interpreter that the action should name, or nothing if the job has no
torch. No interpreter is started.
"""

import sys

from autofix.config.environments import FOLDERS, choose_environment
from autofix.config.settings import Settings
from autofix.review.git import Repository
from autofix.source.environment import Environment


def environment_for(checkout: Repository, python: str | None) -> Environment:
    """An environment that is committed comes from the change's author, and is not chosen."""
    root = "" if any(map(checkout.tracks, FOLDERS)) else checkout.root
    return choose_environment(Settings(python=python or None), root)


def python_of_the_job(given: str) -> str:
    found = environment_for(Repository(), given)
    return found.python if found.torch is not None else ""


if __name__ == "__main__":
    sys.stdout.write(python_of_the_job(sys.argv[1]))
