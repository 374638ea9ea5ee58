"""Find the files that may call a function or class, from their text alone."""

import os
import re
from collections import defaultdict
from functools import partial

from autofix.analysis.limits import MAX_CALLING_FILES, SMALL_PROJECT
from autofix.source.file import SourceError
from autofix.source.project import Project

# Up to this many names, searching for each beats splitting the file into words.
FEW_NAMES = 12
_FROM, _IMPORT = re.compile(rb"from +([\w.]+) +import"), re.compile(rb"import +([\w., ]+)")
_WORDS_ONLY = bytes(c if chr(c).isalnum() or c == ord("_") or c > 127 else 32 for c in range(256))
Unit = tuple[str, str]


def calling_files(project: Project, units: set[Unit]) -> dict[str, frozenset[str]]:
    """For each file, the names of the `(path, name)` units that it may use."""
    by_word: dict[bytes, list[Unit]] = defaultdict(list)
    for unit in sorted(units):
        by_word[unit[1].encode()].append(unit)
    providers = {unit: _providers(project, *unit) for unit in units}
    users: dict[Unit, list[str]] = defaultdict(list)
    everywhere = len(project.files) <= SMALL_PROJECT
    for path in project.files if units else ():
        data = _data(project, path)
        words = _mentioned(data, by_word) if everywhere or b"torch" in data else set()
        words = {word for word in words if not _defines(data, word)}
        imported = _imported(path, data) if words else set()
        for unit in (unit for word in words for unit in by_word[word]):
            if everywhere or not imported.isdisjoint(providers[unit]):
                users[unit].append(path)
    found: dict[str, set[str]] = defaultdict(set)
    for (home, name), paths in users.items():
        for path in sorted(paths, key=partial(_distance, home))[:MAX_CALLING_FILES]:
            found[path].add(name)
    return {path: frozenset(names) for path, names in sorted(found.items())}


def _data(project: Project, path: str) -> bytes:
    try:
        return project.data(path)
    except SourceError:
        return b""


def _providers(project: Project, home: str, name: str) -> set[str]:
    """The module that defines a name, and the packages that pass it on."""
    folder, file = os.path.split(home)
    found = {os.path.splitext(file)[0] if file != "__init__.py" else os.path.basename(folder)}
    while project.exists(package := os.path.join(folder, "__init__.py")):
        data = _data(project, package)
        stars = (f"{each} import *".encode() for each in found)
        if any(star in data for star in stars) or re.search(rb"\b%b\b" % name.encode(), data):
            found.add(os.path.basename(folder))
        if folder == (folder := os.path.dirname(folder)):
            break
    return found


def _imported(path: str, data: bytes) -> set[str]:
    """Every part of every module name in the file's imports."""
    sources = b" ".join(_FROM.findall(data) + _IMPORT.findall(data))
    parts = set(sources.translate(_WORDS_ONLY).decode(errors="replace").split())
    if b". import" in data:
        parts.update(path.split(os.sep)[-4:-1])
    return parts


def _distance(home: str, path: str) -> int:
    return os.path.relpath(home, os.path.dirname(path)).count(os.sep)


def _mentioned(data: bytes, words: dict[bytes, list[Unit]]) -> set[bytes]:
    if len(words) <= FEW_NAMES and not any(word in data for word in words):
        return set()
    return words.keys() & set(data.translate(_WORDS_ONLY).split())


def _defines(data: bytes, word: bytes) -> bool:
    starts = (b"\ndef " + word + b"(", b"\nclass " + word + b"(", b"\nclass " + word + b":")
    return any(start in data for start in starts)
