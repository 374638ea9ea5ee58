"""The code before somebody's fix and after it: two paths, or a commit and the working tree."""

import ast
import filecmp
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from autofix.source.discovery import (
    EXCLUDED_FOLDERS,
    SUFFIXES,
    is_within,
    project_root,
    python_files,
    shown,
)
from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project, decode
from autofix.verify.versions import Pair, pair

_SETTINGS_FILES = (".yaml", ".yml", ".json", ".ini", ".cfg")


class ComparisonError(Exception):
    """The two versions cannot be compared. The message names the cause, on one line."""


@dataclass
class Revisions:
    """The new version is laid over the old one, so every path here is one of the old version's."""

    before: str
    after: str
    old: Project
    files: list[str]
    pairs: dict[str, Pair] = field(default_factory=dict)
    changed_settings: list[str] = field(default_factory=list)
    """Both versions run beside the same copy of these, so the difference is not checked."""

    def twin(self, path: str) -> str:
        return self.after + path[len(self.before) :]

    def add(self, path: str, old: SourceFile, new: SourceFile) -> None:
        self.old.overlay[path] = old
        self.pairs[path] = pair(old, new)


def of_paths(before: str, after: str) -> Revisions:
    before, after = _existing(before), _existing(after)
    if os.path.isdir(before) != os.path.isdir(after):
        raise ComparisonError("BEFORE and AFTER must be two files or two folders")
    is_whole = os.path.isdir(before) and not os.path.exists(os.path.join(before, "__init__.py"))
    files = _files(before)
    old = Project(before if is_whole else project_root(before), named=files)
    found = Revisions(before, after, old, files)
    for path in dict.fromkeys([*files, *(before + each[len(after) :] for each in _files(after))]):
        if not _are_equal(path, found.twin(path)):
            found.add(path, _on_disk(path), _on_disk(found.twin(path)))
    twins = ((path, found.twin(path)) for path in _settings_files(before))
    found.changed_settings = [b for a, b in twins if os.path.isfile(b) and not _are_equal(a, b)]
    return found


def of_working_tree(place: str, earlier: Mapping[str, bytes | None]) -> Revisions:
    """`earlier` has each changed file as it was, or None for a new one.

    A new file is part of the fix only if a changed one imports it. Any other, such as a script that
    reproduces the bug, belongs to both versions.
    """
    place = _existing(place)
    files = _files(place)
    found = Revisions(place, place, Project(project_root(place), named=files), files)
    changed = {path: data for path, data in earlier.items() if is_within(path, place)}
    new_files = [path for path in changed if changed[path] is None and path.endswith(SUFFIXES)]
    pending = [path for path in changed if changed[path] is not None and path.endswith(SUFFIXES)]
    for path in pending:
        new = _on_disk(path)
        found.add(path, _parsed(path, changed[path]), new)
        imported = set(_imported_names(new.parse()))
        pending += [n for n in new_files if n not in pending and _module_name(n) in imported]
    found.changed_settings = [n for n in changed if changed[n] and n.endswith(_SETTINGS_FILES)]
    return found


def _existing(path: str) -> str:
    if not os.path.exists(path):
        raise ComparisonError(f"{shown(os.path.abspath(path))}: no such file or directory")
    return os.path.abspath(path)


def _files(path: str) -> list[str]:
    return list(python_files(path)) if os.path.isdir(path) else [path]


def _are_equal(*paths: str) -> bool:
    return all(map(os.path.isfile, paths)) and filecmp.cmp(paths[0], paths[1], shallow=False)


def _on_disk(path: str) -> SourceFile:
    """Empty if there is no such file."""
    try:
        source = Project("").read(path) if os.path.exists(path) else SourceFile(path, "")
        source.parse()
    except SourceError as error:
        raise ComparisonError(f"{shown(path)}: {error}") from None
    return source


def _parsed(path: str, data: bytes | None) -> SourceFile:
    try:
        source = SourceFile(path, "") if data is None else decode(path, data)
        source.parse()
    except SourceError as error:
        raise ComparisonError(f"the earlier version of {shown(path)}: {error}") from None
    return source


def _settings_files(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [n for n in folders if n not in EXCLUDED_FOLDERS and n[0] != "."]
        yield from (os.path.join(parent, n) for n in names if n.endswith(_SETTINGS_FILES))


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, (ast.Import, ast.ImportFrom)):
            for name in (getattr(node, "module", None) or "", *(each.name for each in node.names)):
                yield from name.split(".")


def _module_name(path: str) -> str:
    folder, file = os.path.split(path)
    return os.path.basename(folder) if file == "__init__.py" else os.path.splitext(file)[0]
