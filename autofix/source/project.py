"""A project's files, with unsaved or edited texts laid over those on disk."""

import contextlib
import os
from collections.abc import Iterable, Mapping
from functools import cached_property

from autofix.hazard import Release
from autofix.source import encodings, ipynb, limits
from autofix.source.discovery import SUFFIXES, YAML_SUFFIXES, is_config, is_within, python_files
from autofix.source.environment import Environment, own_environment
from autofix.source.file import SourceError, SourceFile
from autofix.source.notebook import Notebook
from autofix.source.words import Words


def decode(path: str, data: bytes) -> SourceFile:
    limits.check_size(len(data), limits.max_bytes(path))
    return (Notebook if limits.is_notebook(path) else SourceFile).decode(path, data)


class Project:
    def __init__(
        self, root: str, overlay: Mapping[str, SourceFile] | None = None, named: Iterable[str] = ()
    ) -> None:
        """`named` files belong to the project even where git ignores them, as do those nearby."""
        self.root = root
        self.overlay = dict(overlay or {})
        self._named = list(named)
        self._pinned: dict[str, SourceFile] = {}
        self.oldest_torch: Release | None = None
        """The first release whose saves count."""

    @cached_property
    def environment(self) -> Environment:
        """Where its imports are installed. It can be assigned."""
        return own_environment()

    def with_texts(self, texts: Mapping[str, str]) -> "Project":
        changed = {path: self.pin(path).with_text(text) for path, text in texts.items()}
        project = Project(self.root, self.overlay | changed)
        project._pinned = self._pinned
        project.environment, project.oldest_torch = self.environment, self.oldest_torch
        project.files, project.configs = self.files, self.configs
        return project

    @cached_property
    def _listing(self) -> list[str]:
        return list(python_files(self.root, suffixes=(*SUFFIXES, *YAML_SUFFIXES)))

    @cached_property
    def configs(self) -> list[str]:
        """Its YAML files. A JSON file is read only where the code names it."""
        return list(filter(is_config, self._listing))

    @cached_property
    def files(self) -> list[str]:
        found = dict.fromkeys(path for path in self._listing if not is_config(path))
        for path in (*self._named, *self.overlay):
            if path not in found and is_within(path, self.root):
                found |= dict.fromkeys(python_files(os.path.dirname(path), self.root))
            found[path] = None
        return list(found)

    @cached_property
    def words(self) -> Words:
        """Of its files and configs."""
        return Words(lambda: [*self.files, *self.configs], self.data)

    def exists(self, path: str) -> bool:
        return path in self.overlay or os.path.isfile(path)

    def owns(self, path: str) -> bool:
        """False for installed packages, where nothing is reported or edited."""
        if not is_within(path, self.root):
            return path in self.overlay
        return "site-packages" not in path[len(self.root) :].split(os.sep)

    def read(self, path: str) -> SourceFile:
        known = self.overlay.get(path) or self._pinned.get(path)
        return known or decode(path, _bytes_of(path))

    def pin(self, path: str) -> SourceFile:
        """Like `read`, and later reads give the same text whatever happens on disk."""
        if path not in self.overlay and path not in self._pinned:
            self._pinned[path] = self.read(path)
        return self.read(path)

    def pin_all(self, paths: Iterable[str]) -> None:
        for path in paths:
            with contextlib.suppress(SourceError):  # The analysis reports it.
                self.pin(path)

    def data(self, path: str) -> bytes:
        """The file's code in UTF-8, to search or to hash, at less cost than `read`."""
        if path in self.overlay:
            return self.overlay[path].text.encode(errors="replace")
        data = self._pinned[path].encode() if path in self._pinned else _bytes_of(path)
        if limits.is_notebook(path):
            cells = (cell or "" for cell in ipynb.cells_of(data))
            return "\n\0\n".join(cells).encode(errors="replace")
        if b"coding" in data[:1000] and not data.isascii():
            return encodings.decode(data)[0].encode(errors="replace")
        return data


def _bytes_of(path: str) -> bytes:
    try:
        if not os.path.isfile(path):
            raise SourceError("not a regular file")
        with open(path, "rb", buffering=0) as file:
            limits.check_size(os.fstat(file.fileno()).st_size, limits.max_bytes(path))
            return file.read()
    except OSError as error:
        raise SourceError(f"cannot read: {error.strerror}") from None
