"""Results kept between runs, as JSON under `.autofix_cache`. Anything wrong with it is a miss.

An entry is found by what was asked, and is valid while the files that it was computed from have
the same content. Entries are replaced atomically, so two runs can share the folder.
"""

import contextlib
import glob
import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterable
from functools import cache, cached_property
from typing import Any

from autofix.source.file import SourceError
from autofix.source.project import Project

FOLDER = ".autofix_cache"
MAX_FILES = 64


def digest(*parts: object) -> str:
    return hashlib.sha1(repr(parts).encode(errors="replace"), usedforsecurity=False).hexdigest()


@cache
def _code_version() -> str:
    """Covers a working copy of autofix too, whose version number does not move."""
    stamps = [
        (name, (status := os.stat(os.path.join(folder, name))).st_size, status.st_mtime_ns)
        for folder, _, names in os.walk(os.path.dirname(os.path.dirname(__file__)))
        for name in sorted(names)
        if name.endswith((".py", ".json"))
    ]
    return digest(sorted(stamps), sys.version, sys.prefix)


def _installed(project: Project) -> list[list[str]]:
    """What the import paths outside the project hold. An install or an upgrade changes it."""
    folders = (each for each in project.environment.paths if not project.owns(each))
    return [sorted(glob.glob("[!_]*", root_dir=each)) for each in folders]


class Cache:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._folder = os.path.join(project.root, FOLDER)
        self._hashes: dict[str, str] = {}

    @cached_property
    def _context(self) -> str:
        # Which files exist decides what an import means.
        project = self._project
        listing = project.files, project.configs, _installed(project)
        return digest(_code_version(), listing, project.environment, project.oldest_torch)

    def content(self, path: str) -> str:
        if path not in self._hashes:
            try:
                data = self._project.data(path)
                self._hashes[path] = hashlib.sha1(data, usedforsecurity=False).hexdigest()
            except SourceError as error:
                self._hashes[path] = str(error)
        return self._hashes[path]

    def entry(self, value: Any, inputs: Iterable[str]) -> list[Any]:
        paths = sorted(inputs)
        return [paths, digest([self.content(path) for path in paths]), value]

    def value_of(self, entry: list[Any] | None) -> Any:
        """None if the entry is out of date."""
        return entry[2] if entry and self.entry(None, entry[0])[1] == entry[1] else None

    def load(self, name: str) -> Any:
        try:
            with open(os.path.join(self._folder, name), encoding="ascii") as file:
                checksum, _, body = file.read().partition("\n")
            return json.loads(body) if checksum == digest(self._context, name, body) else None
        except (OSError, ValueError):
            return None

    def store(self, name: str, value: Any) -> None:
        body = json.dumps(value, separators=(",", ":"))
        with contextlib.suppress(OSError):
            self._prepare()
            handle, temporary = tempfile.mkstemp(dir=self._folder)
            with os.fdopen(handle, "w", encoding="ascii") as file:
                file.write(f"{digest(self._context, name, body)}\n{body}")
            os.replace(temporary, os.path.join(self._folder, name))

    def _prepare(self) -> None:
        if os.path.islink(self._folder):
            raise OSError("old entries are deleted, so the folder must be our own")
        os.makedirs(self._folder, exist_ok=True)
        with contextlib.suppress(FileExistsError), open(f"{self._folder}/.gitignore", "x") as file:
            file.write("*\n")
        entries = [each for each in os.scandir(self._folder) if each.name != ".gitignore"]
        for old in sorted(entries, key=lambda each: each.stat().st_mtime)[:-MAX_FILES]:
            os.unlink(old.path)
