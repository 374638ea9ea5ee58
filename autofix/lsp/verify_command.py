"""The "Verify and fix" command: the one thing in the server that runs the user's code."""

import asyncio
import contextlib
import uuid
from collections.abc import AsyncIterator

from lsprotocol import types
from pygls.exceptions import JsonRpcException, JsonRpcInvalidParams

from autofix.lsp.client import Editor
from autofix.lsp.diagnostics import Diagnoser
from autofix.lsp.documents import Documents
from autofix.lsp.exchange import Trial, stamp_of
from autofix.lsp.pool import AnalystError, Analysts
from autofix.report.concise import verdict

COMMAND = "autofix.verifyAndFix"
_MOVED_ON = "the code has changed since"


def verify_command(uri: str, version: int | None, key: str) -> types.Command:
    return types.Command("Verify and fix", COMMAND, arguments=[uri, version, key])


class Verifier:
    def __init__(
        self, documents: Documents, diagnoser: Diagnoser, analysts: Analysts, client: Editor
    ) -> None:
        self._documents = documents
        self._diagnoser = diagnoser
        self._analysts = analysts
        self._client = client

    async def execute(self, params: types.ExecuteCommandParams) -> None:
        match params.command, params.arguments:
            case name, [str(uri), int(version), str(key)] if name == COMMAND:
                message, kind = await self._verify_and_fix(
                    uri, version, key, params.work_done_token
                )
                self._client.show(message, kind)
            case _:
                raise JsonRpcInvalidParams(f"expected {COMMAND}, as a code action offered it")

    async def _verify_and_fix(
        self, uri: str, version: int, key: str, token: types.ProgressToken | None
    ) -> tuple[str, types.MessageType]:
        fresh = await self._diagnoser.fresh(uri)
        buffer = fresh.snapshot.document.cells().get(fresh.cell) if fresh else None
        if fresh is None or buffer is None or buffer.version != version:
            return f"Not verified or applied: {_MOVED_ON}.", types.MessageType.Warning
        snapshot = fresh.snapshot
        stamps = {path: stamp_of(path) for path in fresh.diagnosis.stamps}
        work = asyncio.create_task(self._analysts.verify(snapshot.view(), key))
        try:
            async with self._progress(token, work):
                await asyncio.wait([work])
        finally:
            work.cancel()
        if work.cancelled():
            return "Verification was cancelled. Nothing was changed.", types.MessageType.Info
        try:
            trial = work.result()
        except AnalystError as error:
            return f"Not verified or applied: {error}.", types.MessageType.Error
        held_back = trial.held_back
        if trial.fix is not None:
            edit = self._client.edit(snapshot, trial.fix.changes)
            current = self._documents.is_current(snapshot, stamps) and all(
                path in snapshot.by_path or stamp_of(path) == stamps[path] for path in stamps
            )
            held_back = await self._apply(edit, trial.fix.title) if current else _MOVED_ON
            if held_back is None:
                return _verdict(trial) + f"Applied: {trial.fix.title}.", _kind(trial)
        refuted = trial.verification and trial.verification.status == "refuted"
        kind = types.MessageType.Error if refuted else types.MessageType.Warning
        return _verdict(trial) + f"Not applied: {held_back}.", kind

    async def _apply(self, edit: types.WorkspaceEdit, label: str) -> str | None:
        """Returns why the edit was not applied, if it was not."""
        params = types.ApplyWorkspaceEditParams(edit, label)
        try:
            result = await self._client.connection.workspace_apply_edit_async(params)
        except JsonRpcException as error:
            return f"the editor refused the edit ({error.message})"
        return None if result.applied else result.failure_reason or "the editor refused the edit"

    @contextlib.asynccontextmanager
    async def _progress(
        self, token: types.ProgressToken | None, work: "asyncio.Task[Trial]"
    ) -> AsyncIterator[None]:
        progress = self._client.connection.work_done_progress
        if token is None and self._client.capability("window.work_done_progress"):
            with contextlib.suppress(JsonRpcException):
                await progress.create_async(created := str(uuid.uuid4()))
                token = created
        if token is None:
            yield
            return
        begin = types.WorkDoneProgressBegin("Verifying gradients", cancellable=True)
        progress.begin(token, begin)
        progress.tokens[token].add_done_callback(lambda cancelled: work.cancel())
        try:
            yield
        finally:
            progress.end(token, types.WorkDoneProgressEnd())


def _verdict(trial: Trial) -> str:
    found = trial.verification
    if found is None:
        return ""
    if found.status != "verified":
        return f"{'Refuted' if found.status == 'refuted' else 'Not verified'}: {found.reason}. "
    others = ", with the other findings fixed too" if trial.other_fixes else ""
    return f"Verified: {verdict(found).removeprefix('verified: ')}{others}. "


def _kind(trial: Trial) -> types.MessageType:
    verified = trial.verification and trial.verification.status == "verified"
    return types.MessageType.Info if verified else types.MessageType.Warning
