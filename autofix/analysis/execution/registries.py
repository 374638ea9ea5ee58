"""Definitions that a decorator enters into a registry.

Decorators are not run, and the file that uses a registry seldom imports the ones that fill it.
"""

import ast
import contextlib
from collections import defaultdict
from collections.abc import Iterator

from autofix.analysis import guesses
from autofix.index import search
from autofix.index.facts import dotted
from autofix.source.file import SourceError
from autofix.source.project import Project


class Candidates:
    """The files that may enter each key, and those that may define each class."""

    def __init__(self, project: Project) -> None:
        self.entering: dict[str, list[str]] = defaultdict(list)
        self.defining: dict[str, list[str]] = defaultdict(list)
        for path in project.files:
            with contextlib.suppress(SourceError):
                data = project.data(path)
                for key in {key for key, _ in search.registered_in(data)}:
                    self.entering[key].append(path)
                for name in search.classes_in(data):
                    self.defining[name].append(path)


def entered_as(key: str, body: list[ast.stmt]) -> Iterator[str]:
    """The names of the definitions with that key."""
    for each in body:
        if isinstance(each, (ast.ClassDef, ast.FunctionDef)):
            if any(_key_of(decorator, each.name) == key for decorator in each.decorator_list):
                yield each.name


def classes_named(key: str, body: list[ast.stmt]) -> Iterator[str]:
    return (key for each in body if type(each) is ast.ClassDef and each.name == key)


def _key_of(decorator: ast.expr, name: str) -> str | None:
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    if not guesses.REGISTERS.search(dotted(call.func)):
        return None
    match [*call.args, *(each.value for each in call.keywords)]:
        case [ast.Constant(str(key)), *_]:
            return key
    return name
