"""The project around a document: open buffers over the files on disk."""

import contextlib
import os
from functools import lru_cache

from autofix.lsp.exchange import BOM, Content, Stamp, View, stamp_of
from autofix.source.discovery import is_within, project_root
from autofix.source.file import SourceError, SourceFile
from autofix.source.limits import MAX_PYTHON_BYTES, check_size
from autofix.source.notebook import Notebook
from autofix.source.project import Project

MAX_KEPT_BYTES = 64_000_000


class EditedProject(Project):
    """Spares the search for callers from reading every file again at every keystroke."""

    def __init__(self, view: View, kept: "KeptData") -> None:
        root = project_root(view.path)
        overlay = {view.path: _source(view.path, view.contents[view.path])}
        for path, content in view.contents.items():
            if path != view.path and is_within(path, root):
                with contextlib.suppress(SourceError):
                    overlay[path] = _source(path, content)
        super().__init__(root, overlay)
        self._kept = kept

    def data(self, path: str) -> bytes:
        if path in self.overlay:
            return super().data(path)
        stamp = stamp_of(path)
        return self._kept.get(path, stamp) or self._kept.put(path, stamp, super().data(path))


class KeptData:
    def __init__(self) -> None:
        self._files: dict[str, tuple[Stamp, bytes]] = {}
        self._size = 0

    def get(self, path: str, stamp: Stamp) -> bytes | None:
        known = self._files.get(path)
        return known[1] if known and known[0] == stamp else None

    def put(self, path: str, stamp: Stamp, data: bytes) -> bytes:
        self._size -= len(self._files.pop(path, (None, b""))[1])
        if self._size + len(data) <= MAX_KEPT_BYTES:
            self._files[path] = stamp, data
            self._size += len(data)
        return data


@lru_cache(maxsize=16)
def _source(path: str, content: Content) -> SourceFile:
    """Cached, or every open notebook would be parsed at every keystroke."""
    if isinstance(content, str):
        check_size(len(content), MAX_PYTHON_BYTES, os.path.basename(path))
        return SourceFile(path, content.removeprefix(BOM))
    return Notebook.from_cells(path, content)
