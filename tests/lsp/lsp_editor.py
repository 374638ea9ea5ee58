"""A small editor on pytest-lsp's client, which talks to the real server process."""

import asyncio
import contextlib
import os
import re
from pathlib import Path

from lsprotocol import types
from pytest_lsp import ClientServerConfig, client_capabilities
from pytest_lsp.client import DEFAULT_CLIENT_FEATURES, LanguageClient, register_lsp_features
from support import COMMAND

PROFILES = ("visual-studio-code", "neovim")
PATIENCE = 120

BROKEN = """\
import torch

x = torch.ones(3, requires_grad=True)
gate = torch.sigmoid(x)
gate += 1
gate.sum().backward()
"""
SOUND = BROKEN.replace("gate += 1", "gate = gate + 1")


def uri_of(name):
    return name if ":" in str(name) else Path(name).absolute().as_uri()


def lines_of(diagnostics):
    return [each.range.start.line for each in diagnostics]


def titled(actions, start):
    (action,) = (each for each in actions if each.title.startswith(start))
    return action


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


class Editor:
    """Documents are named by a path or a URI."""

    def __init__(self):
        self.texts, self.versions = {}, {}
        self.published, self.registrations = [], []
        self.refuses_edits = False

    def make_client(self):
        client = LanguageClient()
        # lsprotocol takes a code action that has a command for a bare command.
        converter = client.protocol._converter
        converter.register_structure_hook(
            types.Command | types.CodeAction, lambda o, _: converter.structure(o, types.CodeAction)
        )
        own = {
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS: lambda params: self.published.append(params),
            types.CLIENT_REGISTER_CAPABILITY: lambda p: self.registrations.extend(p.registrations),
            types.WORKSPACE_APPLY_EDIT: lambda params: self._edit_asked_for(params),
        }
        register_lsp_features(client, DEFAULT_CLIENT_FEATURES | own)
        return client

    async def start(self, capabilities, environment=None):
        if isinstance(capabilities, str):
            capabilities = client_capabilities(capabilities)
            # Both profiles are older than VS Code's support for notebooks.
            capabilities.notebook_document = types.NotebookDocumentClientCapabilities(
                types.NotebookDocumentSyncClientCapabilities()
            )
        config = ClientServerConfig(
            [COMMAND[0], "-P", *COMMAND[1:], "lsp"],
            client_factory=self.make_client,
            server_env=os.environ | (environment or {}),
        )
        self.client = await config.start()
        self.process = self.client._server
        result = await self.client.initialize_session(types.InitializeParams(capabilities))
        self.capabilities = result.capabilities
        return self

    async def stop(self):
        if self.process.returncode is None:
            await self.client.shutdown_session()
        await self.client.stop()

    @contextlib.asynccontextmanager
    async def working_in(self, folder):
        """Lets one server serve many tests."""
        folders = [types.WorkspaceFolder(folder.as_uri(), folder.name)]
        self._change_folders(types.WorkspaceFoldersChangeEvent(folders, []))
        self.refuses_edits = False
        for record in (self.published, self.client.messages, self.client.progress_reports):
            record.clear()
        yield self
        for uri in list(self.texts):
            self.close(uri)
        self._change_folders(types.WorkspaceFoldersChangeEvent([], folders))
        await self.actions("untitled:none", 0)

    def _change_folders(self, event):
        self.client.workspace_did_change_workspace_folders(
            types.DidChangeWorkspaceFoldersParams(event)
        )

    def item(self, name, text, language="python"):
        uri = uri_of(name)
        self.texts[uri], self.versions[uri] = text, 1
        return types.TextDocumentItem(uri, language, 1, text)

    def open(self, name, text, language="python"):
        item = self.item(name, text, language)
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))

    def type(self, name, text):
        uri = uri_of(name)
        self.texts[uri] = text
        self.versions[uri] += 1
        self.client.text_document_did_change(
            types.DidChangeTextDocumentParams(
                types.VersionedTextDocumentIdentifier(uri=uri, version=self.versions[uri]),
                [types.TextDocumentContentChangeWholeDocument(text)],
            )
        )

    def close(self, name):
        uri = uri_of(name)
        del self.texts[uri], self.versions[uri]
        self.client.text_document_did_close(
            types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(uri))
        )

    def text(self, name):
        return self.texts[uri_of(name)]

    def history(self, name):
        return [each for each in self.published if each.uri == uri_of(name)]

    async def diagnostics(self, name, count=None):
        """Those of the present version, once there are `count` of them."""

        def latest():
            for last in self.history(name)[-1:]:
                if last.version == self.versions.get(uri_of(name)):
                    return last if count in (None, len(last.diagnostics)) else None
            return None

        return list((await until(latest)).diagnostics)

    async def actions(self, name, line, only=None, trigger=None):
        cursor = types.Position(line, 0)
        params = types.CodeActionParams(
            types.TextDocumentIdentifier(uri_of(name)),
            types.Range(cursor, cursor),
            types.CodeActionContext([], only and [only], trigger),
        )
        request = self.client.text_document_code_action_async(params)
        return list(await asyncio.wait_for(request, PATIENCE))

    async def refined(self, name):
        """The diagnostics once callers have been followed, which a request for actions awaits."""
        await self.actions(name, 0, "refactor")
        return await self.diagnostics(name)

    def execute(self, action, token=None, request_id=None):
        params = types.ExecuteCommandParams(action.command.command, action.command.arguments, token)
        send = self.client.protocol.send_request_async
        return asyncio.ensure_future(send(types.WORKSPACE_EXECUTE_COMMAND, params, request_id))

    def edited(self, edit):
        """The texts that the edit would give, by URI."""
        changes = dict(edit.changes or {})
        for each in edit.document_changes or ():
            assert each.text_document.version == self.versions.get(each.text_document.uri)
            changes[each.text_document.uri] = each.edits
        return {uri: self._with_edits(uri, edits) for uri, edits in changes.items()}

    def apply(self, edit):
        for uri, text in self.edited(edit).items():
            self.type(uri, text)

    def excerpt(self, name, where):
        text = self.text(name)
        return text[self._offset(text, where.start) : self._offset(text, where.end)]

    def _edit_asked_for(self, params):
        if not self.refuses_edits:
            self.apply(params.edit)
        return types.ApplyWorkspaceEditResult(not self.refuses_edits)

    def _with_edits(self, uri, edits):
        old = self.texts.get(uri) or Path(uri.removeprefix("file://")).read_text()
        new, done = "", 0
        for edit in sorted(edits, key=lambda each: self._offset(old, each.range.start)):
            start = self._offset(old, edit.range.start)
            assert start >= done
            new += old[done:start] + edit.new_text
            done = self._offset(old, edit.range.end)
        return new + old[done:]

    def _offset(self, text, position):
        lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n|$)", text)
        codec, unit = {"utf-8": ("utf-8", 1), "utf-16": ("utf-16-le", 2)}[self.encoding]
        before = lines[position.line].encode(codec)[: position.character * unit].decode(codec)
        return sum(map(len, lines[: position.line])) + len(before)

    @property
    def encoding(self):
        return self.capabilities.position_encoding


class Notebook:
    def __init__(self, editor, texts):
        self.editor, self.uri, self.made = editor, uri_of("study.ipynb"), 0
        cells, items = zip(*map(self._cell, texts), strict=True)
        self.cells = [cell.document for cell in cells]
        document = types.NotebookDocument(self.uri, "jupyter-notebook", 1, cells)
        editor.client.notebook_document_did_open(
            types.DidOpenNotebookDocumentParams(document, items)
        )

    def _cell(self, text):
        self.made += 1
        uri = f"vscode-notebook-cell:/study.ipynb#W{self.made}"
        prose = text.startswith("# Title")
        kind = types.NotebookCellKind.Markup if prose else types.NotebookCellKind.Code
        item = self.editor.item(uri, text, "markdown" if prose else "python")
        return types.NotebookCell(kind, uri), item

    def _change(self, **changes):
        self.editor.client.notebook_document_did_change(
            types.DidChangeNotebookDocumentParams(
                types.VersionedNotebookDocumentIdentifier(2, self.uri),
                types.NotebookDocumentChangeEvent(
                    cells=types.NotebookDocumentCellChanges(**changes)
                ),
            )
        )

    def insert(self, index, text):
        cell, item = self._cell(text)
        self.cells.insert(index, cell.document)
        array = types.NotebookCellArrayChange(index, 0, [cell])
        self._change(structure=types.NotebookDocumentCellChangeStructure(array, did_open=[item]))

    def delete(self, index):
        uri = self.cells.pop(index)
        del self.editor.versions[uri], self.editor.texts[uri]
        self._change(
            structure=types.NotebookDocumentCellChangeStructure(
                types.NotebookCellArrayChange(index, 1),
                did_close=[types.TextDocumentIdentifier(uri)],
            )
        )

    def apply(self, edit):
        """As VS Code does, with ranged changes."""
        edits = edit.changes or {e.text_document.uri: e.edits for e in edit.document_changes}
        self.editor.texts |= self.editor.edited(edit)
        for uri, own in edits.items():
            self.editor.versions[uri] += 1
            cell = types.VersionedTextDocumentIdentifier(self.editor.versions[uri], uri)
            changes = [types.TextDocumentContentChangePartial(e.range, e.new_text) for e in own]
            self._change(
                text_content=[types.NotebookDocumentCellContentChanges(cell, changes[::-1])]
            )

    def type(self, index, text):
        uri = self.cells[index]
        self.editor.texts[uri] = text
        self.editor.versions[uri] += 1
        cell = types.VersionedTextDocumentIdentifier(self.editor.versions[uri], uri)
        changes = [types.TextDocumentContentChangeWholeDocument(text)]
        self._change(text_content=[types.NotebookDocumentCellContentChanges(cell, changes)])

    def close(self):
        for uri in self.cells:
            del self.editor.versions[uri], self.editor.texts[uri]
        self.editor.client.notebook_document_did_close(
            types.DidCloseNotebookDocumentParams(
                types.NotebookDocumentIdentifier(self.uri),
                [types.TextDocumentIdentifier(uri) for uri in self.cells],
            )
        )

    def program(self):
        return "\n".join(map(self.editor.text, self.cells)).replace("%time ", "#")
