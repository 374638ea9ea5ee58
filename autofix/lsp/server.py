"""Connect the protocol's messages to the parts that handle them."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from lsprotocol import types
from pygls.exceptions import JsonRpcException
from pygls.lsp.server import LanguageServer

from autofix.lsp.actions import KINDS, SHOW_ADVICE, Actions
from autofix.lsp.client import Editor
from autofix.lsp.diagnostics import Diagnoser
from autofix.lsp.documents import Documents, path_of
from autofix.lsp.lifecycle import Lifecycle
from autofix.lsp.pool import Analysts
from autofix.lsp.verify_command import COMMAND, Verifier
from autofix.version import VERSION

# VS Code asks a notebook's first cell for the actions to run on save, even if it is Markdown.
_CELLS = [types.NotebookCellLanguage(language) for language in ("python", "markdown")]
_NOTEBOOKS = types.NotebookDocumentSyncOptions(
    [types.NotebookDocumentFilterWithNotebook("*", _CELLS)]
)
_WATCHED = ("**/*.py", "**/pyproject.toml", "**/*.{yaml,yml}")


class Server:
    def __init__(self) -> None:
        self.connection = LanguageServer(
            "autofix", VERSION, types.TextDocumentSyncKind.Full, _NOTEBOOKS, protocol_cls=Lifecycle
        )
        self.was_shut_down = False
        self.analysts = Analysts()
        self._client = Editor(self.connection)
        self._documents = Documents()
        self._diagnoser = Diagnoser(self._documents, self.analysts, self._client)
        self._polling: asyncio.Task[None] | None = None
        parts = self._documents, self._diagnoser, self.analysts, self._client
        self._actions, self._verifier = Actions(*parts), Verifier(*parts)

        self._on(types.INITIALIZE, self._initialize)
        self._on(types.INITIALIZED, self._initialized)
        self._on(types.SHUTDOWN, self._shutdown)
        self._on(types.WORKSPACE_DID_CHANGE_WORKSPACE_FOLDERS, self._read_folders)
        self._on(types.WORKSPACE_DID_CHANGE_WATCHED_FILES, self._files_changed)
        options = types.CodeActionOptions(list(KINDS), resolve_provider=True)
        self._on(types.TEXT_DOCUMENT_CODE_ACTION, self._actions.offer, options)
        self._on(types.CODE_ACTION_RESOLVE, self._actions.resolve)
        self._take_over(types.TEXT_DOCUMENT_DID_OPEN, self._open_file)
        self._take_over(types.TEXT_DOCUMENT_DID_CHANGE, self._change_file)
        self._take_over(types.TEXT_DOCUMENT_DID_CLOSE, self._close_file)
        self._take_over(types.NOTEBOOK_DOCUMENT_DID_OPEN, self._open_notebook)
        self._take_over(types.NOTEBOOK_DOCUMENT_DID_CHANGE, self._change_notebook)
        self._take_over(types.NOTEBOOK_DOCUMENT_DID_CLOSE, self._close_notebook)
        # pygls's dispatch of commands passes on neither the progress token nor a cancellation.
        self._take_over(types.WORKSPACE_EXECUTE_COMMAND, self._execute)
        self.connection.protocol.fm.commands.update(
            {COMMAND: self._execute, SHOW_ADVICE: self._execute}
        )

    def _on(self, method: str, handler: Callable[[Any], Any], options: object = None) -> None:
        # pygls sets attributes on a handler, which a bound method does not allow.
        self.connection.feature(method, options)(partial(handler))

    def _take_over(self, method: str, handler: Callable[[Any], Any]) -> None:
        """Handle a message in place of pygls, not after it."""
        del self.connection.protocol.fm.builtin_features[method]
        self._on(method, handler)

    def _initialize(self, params: types.InitializeParams) -> None:
        encoding = self.connection.workspace.position_encoding or "utf-16"
        self._documents.encoding = types.PositionEncodingKind(encoding).value
        self._read_folders(None)

    async def _initialized(self, params: types.InitializedParams) -> None:
        self._polling = asyncio.create_task(self._diagnoser.poll())
        if self._client.capability("workspace.did_change_watched_files.dynamic_registration"):
            watchers = [types.FileSystemWatcher(pattern) for pattern in _WATCHED]
            registration = types.Registration(
                "autofix-files",
                types.WORKSPACE_DID_CHANGE_WATCHED_FILES,
                types.DidChangeWatchedFilesRegistrationOptions(watchers),
            )
            with contextlib.suppress(JsonRpcException):
                await self.connection.client_register_capability_async(
                    types.RegistrationParams([registration])
                )

    async def _execute(self, params: types.ExecuteCommandParams) -> None:
        if params.command == SHOW_ADVICE:
            self._actions.show_advice(params)
        else:
            await self._verifier.execute(params)

    def _shutdown(self, params: None) -> None:
        self.was_shut_down = True
        self._diagnoser.stop()
        self.analysts.stop()

    def _read_folders(self, params: object) -> None:
        workspace = self.connection.workspace
        uris = [each.uri for each in workspace.folders.values()] or [workspace.root_uri or ""]
        self._documents.set_folders(list(filter(None, map(path_of, uris))))
        for uri in list(self._documents.open):
            self._diagnoser.synchronise(uri)

    def _files_changed(self, params: types.DidChangeWatchedFilesParams) -> None:
        """Any file may have become a caller, or the target of an import."""
        unsaved = {document.path for document in self._documents.open.values()}
        for path in filter(None, (path_of(change.uri) for change in params.changes)):
            if path not in unsaved:
                self._diagnoser.refresh_all()
                return

    def _open_file(self, params: types.DidOpenTextDocumentParams) -> None:
        self._documents.open_file(params.text_document)
        self._diagnoser.synchronise(params.text_document.uri)

    def _change_file(self, params: types.DidChangeTextDocumentParams) -> None:
        self._documents.change_file(params)
        self._diagnoser.synchronise(params.text_document.uri)

    def _close_file(self, params: types.DidCloseTextDocumentParams) -> None:
        self._documents.close(params.text_document.uri)
        self._diagnoser.synchronise(params.text_document.uri)

    def _open_notebook(self, params: types.DidOpenNotebookDocumentParams) -> None:
        self._documents.open_notebook(params)
        self._diagnoser.synchronise(params.notebook_document.uri)

    def _change_notebook(self, params: types.DidChangeNotebookDocumentParams) -> None:
        self._documents.change_notebook(params)
        self._diagnoser.synchronise(params.notebook_document.uri)

    def _close_notebook(self, params: types.DidCloseNotebookDocumentParams) -> None:
        self._documents.close(params.notebook_document.uri)
        self._diagnoser.synchronise(params.notebook_document.uri)


def serve() -> int:
    """Returns the exit status that the protocol asks for."""
    logging.basicConfig(stream=sys.stderr, level=logging.ERROR)
    server = Server()
    try:
        server.analysts.start()
        server.connection.start_io()
    finally:
        server.analysts.stop()
    return 0 if server.was_shut_down else 1
