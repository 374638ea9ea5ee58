"""Definitions that a decorator enters into a registry, found from the project's text.

Decorators are not run, and the file that uses a registry seldom imports the ones that fill it.
"""

import re

from autofix.analysis import guesses
from autofix.source.file import SourceError
from autofix.source.project import Project

# The file and name behind each key. None where two definitions share a key.
Index = dict[str, tuple[str, str] | None]
_CLASS = re.compile(rb"\nclass (\w+)")


def registered(project: Project) -> tuple[Index, Index]:
    """What is entered under a key, and every class under its name."""
    entered: Index = {}
    classes: Index = {}
    for path in project.files:
        try:
            data = project.data(path)
        except SourceError:
            continue
        for key, name in guesses.REGISTERED.findall(data):
            text = (key or name).decode(errors="replace")
            entered[text] = None if text in entered else (path, name.decode())
        for text in map(bytes.decode, _CLASS.findall(data)):
            classes[text] = None if text in classes else (path, text)
    return entered, classes
