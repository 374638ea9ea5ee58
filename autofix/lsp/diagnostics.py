"""Keep the diagnostics of every open document fresh.

An edit is answered with a preview: what the document alone shows, corrected by what its callers
showed before. At a pause in the typing the diagnosis follows, for which the callers are read again.

A document has at most one of each under way. Edits that arrive meanwhile are taken together in
the next, and a result that they have overtaken is never published.
"""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from lsprotocol import types

from autofix.lsp.client import Editor
from autofix.lsp.documents import Document, Documents, Snapshot
from autofix.lsp.exchange import Content, Diagnosis, Problem
from autofix.lsp.pool import AnalystError, Analysts

# A diagnosis waits for a pause in the typing, since the next keystroke would overtake it.
PAUSE_SECONDS = 0.25
POLL_SECONDS = 1.0


class Fresh(NamedTuple):
    snapshot: Snapshot
    cell: int | None
    diagnosis: Diagnosis


@dataclass(slots=True)
class _State:
    document: Document
    diagnosis: Diagnosis = field(default_factory=Diagnosis)
    shown: tuple[Problem, ...] = ()
    answered: Document | None = None
    """The version that `shown` was published for."""
    preview: "asyncio.Task[None] | None" = None
    stale: bool = True
    task: "asyncio.Task[None] | None" = None
    timer: asyncio.TimerHandle | None = None
    meanwhile: dict[str, Content] = field(default_factory=dict)
    """Other files that changed since the analysis under way began."""


class Diagnoser:
    def __init__(self, documents: Documents, analysts: Analysts, client: Editor) -> None:
        self._documents = documents
        self._analysts = analysts
        self._client = client
        self._states: dict[str, _State] = {}

    def synchronise(self, uri: str) -> None:
        """Call after a document was opened, changed or closed."""
        state, new = self._states.get(uri), self._documents.open.get(uri)
        old = state.document if state else None
        if new is old:
            return
        for gone in _uris(old) - _uris(new):
            self._client.publish(gone, None, [])
        if new is not None:
            state = self._states.setdefault(uri, _State(new))
            state.document = new
            state.preview = state.preview or asyncio.create_task(self._preview(uri, state))
            self._refresh_soon(uri)
            self._changed(new.path, new.content, but=state)
        elif old is not None:
            _halt(self._states.pop(uri))
            self._changed(old.path, old.content)

    def refresh_all(self) -> None:
        for uri in self._states:
            self._refresh_soon(uri)

    async def shown(self, buffer_uri: str) -> list[Problem]:
        """What is underlined in the buffer, once its last edit has been answered."""
        while held := self._documents.holding(buffer_uri):
            uri, cell = held
            state = self._states[uri]
            if not state.preview:
                return [each for each in state.shown if each.place.cell == cell]
            await asyncio.wait([state.preview])
        return []

    async def fresh(self, buffer_uri: str) -> Fresh | None:
        """Waits for the diagnosis of the present text. None if the buffer is not open by then."""
        while held := self._documents.holding(buffer_uri):
            uri, cell = held
            state = self._states[uri]
            if not state.stale and not state.task:
                return Fresh(self._documents.snapshot(uri), cell, state.diagnosis)
            await asyncio.wait([state.task or self._refresh(uri)])
        return None

    async def poll(self) -> None:
        """Not every client reports changes on disk, and none reports those above its folders."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for uri, state in list(self._states.items()):
                seen = state.diagnosis
                if not state.stale and not state.task:
                    changed = await asyncio.to_thread(seen.changed_on_disk)
                    if changed and self._states.get(uri) is state and state.diagnosis is seen:
                        self._refresh(uri)

    def stop(self) -> None:
        while self._states:
            _halt(self._states.popitem()[1])

    def _changed(self, path: str, content: Content, but: _State | None = None) -> None:
        for uri, state in self._states.items():
            if state is but:
                continue
            if state.task:
                state.meanwhile[path] = content
            elif state.diagnosis.depends_on(path, content):
                self._refresh_soon(uri)

    def _refresh_soon(self, uri: str) -> None:
        state = self._states[uri]
        state.stale = True
        if state.timer:
            state.timer.cancel()
        if not state.task:
            state.timer = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._refresh, uri)

    def _refresh(self, uri: str) -> "asyncio.Task[None]":
        state = self._states[uri]
        state.stale = True
        if state.timer:
            state.timer.cancel()
        state.task = state.task or asyncio.create_task(self._diagnose(uri, state))
        return state.task

    async def _preview(self, uri: str, state: _State) -> None:
        try:
            while state.answered is not state.document:
                snapshot = self._documents.snapshot(uri)
                found: tuple[Problem, ...] = ()
                with contextlib.suppress(AnalystError):  # The diagnosis complains.
                    found = await self._analysts.preview(snapshot.view(), state.diagnosis.rulings)
                if snapshot.document is state.document and state.answered is not state.document:
                    self._publish(state, snapshot, found)
        finally:
            state.preview = None

    async def _diagnose(self, uri: str, state: _State) -> None:
        state.stale, state.meanwhile = False, {}
        snapshot, rulings, has_failed = (
            self._documents.snapshot(uri),
            state.diagnosis.rulings,
            False,
        )
        try:
            found = await self._analysts.diagnose(snapshot.view(), rulings)
        except AnalystError as error:
            found = Diagnosis(complaint=f"{snapshot.document.path}: {error}", rulings=rulings)
            has_failed = True
        finally:
            state.task = None
        if state.stale or any(found.depends_on(*each) for each in state.meanwhile.items()):
            self._refresh_soon(uri)
            return
        self._complain(found.complaint)
        state.diagnosis = found
        if not has_failed:  # Otherwise the preview is the best that is known.
            self._publish(state, snapshot, found.problems)

    def _complain(self, complaint: str | None) -> None:
        """Once while it lasts, and not at every keystroke or for every document."""
        if complaint and all(s.diagnosis.complaint != complaint for s in self._states.values()):
            self._client.show(complaint, types.MessageType.Error)

    def _publish(self, state: _State, snapshot: Snapshot, problems: tuple[Problem, ...]) -> None:
        if state.answered is snapshot.document and state.shown == problems:
            return
        state.answered, state.shown = snapshot.document, problems
        by_cell: dict[int | None, list[types.Diagnostic]] = defaultdict(list)
        for problem in problems:
            by_cell[problem.place.cell].append(self._client.diagnostic(snapshot, problem))
        for cell, buffer in snapshot.document.cells().items():
            self._client.publish(buffer.uri, buffer.version, by_cell[cell])


def _uris(document: Document | None) -> set[str]:
    return {buffer.uri for buffer in document.cells().values()} if document else set()


def _halt(state: _State) -> None:
    for pending in (state.preview, state.task, state.timer):
        if pending:
            pending.cancel()
