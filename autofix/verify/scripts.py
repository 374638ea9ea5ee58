"""The scripts that may run some code: those that train, and name its file."""

import os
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
            source = project.pin(path)
            is_near = path in paths or any(name in source.text for name in names)
            statements = outline_of(path, source.parse()) if is_near else []
        except SourceError:
            continue
        training = callers(statements, {"backward", "grad"})
        if calls := [Frame(path, "", each.node.lineno) for each in training if not each.function]:
            yield tuple(calls)
