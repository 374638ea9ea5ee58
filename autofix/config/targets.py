"""From the paths that were named to the files to work on, by project and by settings."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from autofix.config.settings import Settings, SettingsFinder
from autofix.findings import FileError
from autofix.source import project as projects
from autofix.source.discovery import project_root, shown, walk, without_twins
from autofix.source.errors import SourceError
from autofix.source.gitignore import Ignored
from autofix.source.project import Project

Overrides = Mapping[str, object] | None


class Target(NamedTuple):
    project: Project
    files: list[str]
    settings: Settings


class Targets(NamedTuple):
    found: list[Target]
    errors: list[FileError]


def on_disk(paths: Iterable[str | os.PathLike[str]], overrides: Overrides = None) -> Targets:
    finder, errors = SettingsFinder(overrides), []
    roots: dict[str, str] = {}
    for path in map(os.path.abspath, paths):
        if not os.path.exists(path):
            errors.append(FileError(path=shown(path), message="no such file or directory"))
            continue
        root = project_root(path)
        for file in _files(path, root, finder, errors):
            roots.setdefault(file, root)
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for file in without_twins(roots):
        groups[roots[file], finder.of(os.path.dirname(file), roots[file]).folder].append(file)
    found = [
        Target(Project(root, named=files), files, finder.of(os.path.dirname(files[0]), root))
        for (root, _), files in groups.items()
    ]
    return Targets(found, errors)


def in_memory(name: str, data: bytes, overrides: Overrides = None) -> Targets:
    """Bytes that stand for the named file, which need not exist, in the project around it."""
    path = os.path.abspath(name)
    root = project_root(path)
    settings = SettingsFinder(overrides).of(os.path.dirname(path), root)
    if settings.force_exclude and settings.excludes(path):
        return Targets([], [])
    try:
        source = projects.decode(path, data)
    except SourceError as error:
        return Targets([], [FileError(path=shown(path), message=str(error))])
    return Targets([Target(Project(root, {path: source}), [path], settings)], [])


def _files(path: str, root: str, finder: SettingsFinder, errors: list[FileError]) -> Iterator[str]:
    def keeps(entry: str) -> bool:
        return not finder.of(os.path.dirname(entry), root).excludes_entry(entry)

    def unreadable(error: OSError) -> None:
        message = f"cannot read: {error.strerror}"
        errors.append(FileError(path=shown(error.filename), message=message))

    is_folder = os.path.isdir(path)
    settings = finder.of(path if is_folder else os.path.dirname(path), root)
    if settings.force_exclude and path != settings.folder and settings.excludes(path):
        return
    if is_folder:
        ignored = Ignored.above(path, root) if settings.respect_gitignore else None
        yield from walk(path, keeps, ignored, unreadable)
    else:
        yield path
