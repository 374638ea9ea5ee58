"""The open files and notebooks, as the client has them."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from lsprotocol import types
from pygls.uris import from_fs_path, to_fs_path

from autofix.lsp.exchange import Content, EditorRange, View
from autofix.lsp.positions import offset
from autofix.source.discovery import is_within


@dataclass(frozen=True, slots=True)
class Buffer:
    """A text document: a file, or one cell of a notebook."""

    uri: str
    version: int
    text: str


@dataclass(frozen=True, slots=True)
class Document:
    """What is analysed as one. Every edit makes a new one."""

    path: str
    folder: str
    buffers: tuple[Buffer | None, ...]
    """A file's only buffer, or a notebook's cells with None for those that are not Python."""
    is_notebook: bool = False

    @property
    def content(self) -> Content:
        texts = tuple(buffer.text if buffer else None for buffer in self.buffers)
        return texts if self.is_notebook else texts[0] or ""

    def cells(self) -> dict[int | None, Buffer]:
        """By the `cell` of a place in them."""
        numbered = enumerate(self.buffers, 1)
        return {n if self.is_notebook else None: buffer for n, buffer in numbered if buffer}


@dataclass(frozen=True, slots=True)
class Snapshot:
    """All open documents at one moment, seen from one of them."""

    document: Document
    by_path: Mapping[str, Document]
    encoding: str

    def view(self) -> View:
        contents = {path: each.content for path, each in self.by_path.items()}
        return View(self.document.path, contents, self.document.folder, self.encoding)

    def identify(self, place: EditorRange) -> tuple[str, int | None]:
        """The URI, spelled as the client did, and the version. Unopened files have none."""
        document = self.by_path.get(place.path)
        buffer = document and document.cells().get(place.cell)
        return (buffer.uri, buffer.version) if buffer else (from_fs_path(place.path) or "", None)


class Documents:
    """pygls's own copies go wrong on form feeds, and on the ranged edits that cells always get."""

    def __init__(self) -> None:
        self.encoding = "utf-16"
        self.folders: list[str] = []
        self.open: dict[str, Document] = {}
        """By the URI of the file or notebook."""
        self._cells: dict[str, list[types.NotebookCell]] = {}
        self._buffers: dict[str, Buffer] = {}
        self._python: set[str] = set()

    def set_folders(self, folders: list[str]) -> None:
        """A document that is already open may now lie in another one."""
        self.folders = folders
        for uri, old in self.open.items():
            new = self._document(uri, old.buffers, old.is_notebook)
            self.open[uri] = old if new == old else new

    def snapshot(self, uri: str) -> Snapshot:
        document = self.open[uri]
        by_path = {each.path: each for each in (*self.open.values(), document)}
        return Snapshot(document, by_path, self.encoding)

    def is_current(self, snapshot: Snapshot, paths: Iterable[str] = ()) -> bool:
        """Whether its own document, and the buffers of these files, are still as they were."""
        now = {each.path: each for each in self.open.values()}
        return any(each is snapshot.document for each in self.open.values()) and all(
            _content(now.get(path)) == _content(snapshot.by_path.get(path)) for path in paths
        )

    def holding(self, uri: str) -> tuple[str, int | None] | None:
        """The URI of the document that a buffer belongs to, and which cell it is."""
        for owner, cells in self._cells.items():
            for number, cell in enumerate(cells, 1):
                if cell.document == uri:
                    return owner, number
        return (uri, None) if uri in self.open and uri not in self._cells else None

    def open_file(self, item: types.TextDocumentItem) -> None:
        if _is_python(item):
            self._open_buffers([item])
            self.open[item.uri] = self._document(item.uri, (self._buffers[item.uri],))

    def change_file(self, params: types.DidChangeTextDocumentParams) -> None:
        uri = params.text_document.uri
        if uri in self.open:
            self._change_buffer(params.text_document, params.content_changes)
            self.open[uri] = replace(self.open[uri], buffers=(self._buffers[uri],))

    def open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        notebook = params.notebook_document
        self._open_buffers(params.cell_text_documents)
        self._cells[notebook.uri] = list(notebook.cells)
        self._assemble(notebook.uri)

    def change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        uri, changes = params.notebook_document.uri, params.change.cells
        if uri not in self._cells or changes is None:
            return
        cells = self._cells[uri]
        if structure := changes.structure:
            array = structure.array
            cells[array.start : array.start + array.delete_count] = array.cells or ()
            self._close_buffers(each.uri for each in structure.did_close or ())
            self._open_buffers(structure.did_open or ())
        updated = {cell.document: cell for cell in changes.data or ()}
        cells[:] = [updated.get(cell.document, cell) for cell in cells]
        for edited in changes.text_content or ():
            self._change_buffer(edited.document, edited.changes)
        self._assemble(uri)

    def close(self, uri: str) -> None:
        self.open.pop(uri, None)
        self._close_buffers([uri, *(cell.document for cell in self._cells.pop(uri, ()))])

    def _assemble(self, uri: str) -> None:
        buffers = tuple(
            self._buffers.get(cell.document)
            if cell.kind == types.NotebookCellKind.Code and cell.document in self._python
            else None
            for cell in self._cells[uri]
        )
        document = self._document(uri, buffers, is_notebook=True)
        # Running a cell changes its metadata alone.
        if document != self.open.get(uri):
            self.open[uri] = document

    def _document(
        self, uri: str, buffers: tuple[Buffer | None, ...], is_notebook: bool = False
    ) -> Document:
        if (path := path_of(uri)) is None:
            # A buffer that was never saved imports as if it lay in the workspace.
            name = hashlib.sha256(ascii(uri).encode()).hexdigest()[:8]
            folder = self.folders[0] if self.folders else os.getcwd()
            path = os.path.join(folder, f"untitled-{name}.{'ipynb' if is_notebook else 'py'}")
        around = [folder for folder in self.folders if is_within(path, folder)]
        folder = max(around, key=len, default=os.path.dirname(path))
        return Document(path, folder, buffers, is_notebook)

    def _open_buffers(self, items: Iterable[types.TextDocumentItem]) -> None:
        for item in items:
            self._buffers[item.uri] = Buffer(item.uri, item.version, item.text)
            if _is_python(item):
                self._python.add(item.uri)

    def _close_buffers(self, uris: Iterable[str]) -> None:
        for uri in uris:
            self._buffers.pop(uri, None)
            self._python.discard(uri)

    def _change_buffer(
        self,
        identifier: types.VersionedTextDocumentIdentifier,
        changes: Iterable[types.TextDocumentContentChangeEvent],
    ) -> None:
        if identifier.uri not in self._buffers:
            return
        text = self._buffers[identifier.uri].text
        for change in changes:
            if isinstance(change, types.TextDocumentContentChangePartial):
                ends = change.range.start, change.range.end
                start, end = (offset(text, at.line, at.character, self.encoding) for at in ends)
                text = text[:start] + change.text + text[end:]
            else:
                text = change.text
        self._buffers[identifier.uri] = Buffer(identifier.uri, identifier.version, text)


def path_of(uri: str) -> str | None:
    path = to_fs_path(uri)
    return os.path.abspath(path) if path else None


def _content(document: Document | None) -> Content | None:
    return document.content if document else None


def _is_python(item: types.TextDocumentItem) -> bool:
    return "python" in item.language_id.lower() or item.uri.endswith(".py")
