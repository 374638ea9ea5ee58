"""The scripts that may run some code: those that train, and name its file."""

import ast
import os
import re
from collections.abc import Collection, Iterable, Iterator

from autofix.portable.protocol import Frame
from autofix.portable.syntax.outline import callers, outline_of
from autofix.source.file import SourceError
from autofix.source.project import Project

MAX_SCRIPTS = 3


def scripts_for(
    project: Project, paths: Collection[str], among: Iterable[str]
) -> Iterator[tuple[Frame, ...]]:
    """For each, the lines of its top level that lead to a backward pass."""
    names = {os.path.splitext(os.path.basename(path))[0] for path in paths}
    for path in sorted(among, key=lambda each: each not in paths):
        try:
            if path not in paths and not project.words.has_any(path, names):
                continue
            tree = project.pin(path).parse()
        except SourceError:
            continue
        if path not in paths and names.isdisjoint(_modules_named(tree)):
            continue
        training = callers(outline_of(path, tree), {"backward", "grad"})
        if calls := [Frame(path, "", each.node.lineno) for each in training if not each.function]:
            yield tuple(calls)


def _modules_named(tree: ast.Module) -> Iterator[str]:
    """By an import, an attribute of a package, or a string that may be a module's name or path."""
    for node in ast.walk(tree):
        match node:
            case ast.alias(name) | ast.ImportFrom(str(name)) | ast.Attribute(_, name):
                yield from name.split(".")
            case ast.Constant(str(text)) if not re.search(r"\s", text):
                yield from re.split(r"\W", text)
