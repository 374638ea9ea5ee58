"""Definitions that a decorator enters into a registry, found from the project's text.

Decorators are not run, and the file that uses a registry seldom imports the ones that fill it.
"""

from autofix.analysis import guesses
from autofix.source.file import SourceError
from autofix.source.project import Project


def registered(project: Project) -> dict[str, tuple[str, str] | None]:
    """The file and name behind each key. None where two definitions share a key."""
    found: dict[str, tuple[str, str] | None] = {}
    for path in project.files:
        try:
            data = project.data(path)
        except SourceError:
            continue
        for key, name in guesses.REGISTERED.findall(data):
            text = (key or name).decode(errors="replace")
            found[text] = None if text in found else (path, name.decode())
    return found
