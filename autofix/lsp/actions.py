"""Code actions: quick fixes, suppressions and fixing all."""

from collections.abc import Iterable

from lsprotocol import types
from pygls.exceptions import JsonRpcInvalidParams

from autofix.lsp.client import Editor
from autofix.lsp.diagnostics import Diagnoser
from autofix.lsp.documents import Documents, Snapshot
from autofix.lsp.exchange import Problem, Remedies, Remedy
from autofix.lsp.pool import AnalystError, Analysts
from autofix.lsp.verify_command import verify_command

QUICK_FIX = types.CodeActionKind.QuickFix.value
FIX_ALL = "source.fixAll.autofix"
FIX_NOTEBOOK = "notebook.source.fixAll.autofix"
KINDS = (QUICK_FIX, FIX_ALL, FIX_NOTEBOOK)
SHOW_ADVICE = "autofix.showAdvice"
# Each candidate costs an analysis, and a selection can cover a whole file.
MAX_PROBLEMS = 10


class Actions:
    def __init__(
        self, documents: Documents, diagnoser: Diagnoser, analysts: Analysts, client: Editor
    ) -> None:
        self._documents = documents
        self._diagnoser = diagnoser
        self._analysts = analysts
        self._client = client

    async def offer(self, params: types.CodeActionParams) -> list[types.CodeAction]:
        uri, context = params.text_document.uri, params.context
        is_automatic = context.trigger_kind == types.CodeActionTriggerKind.Automatic
        # Editors ask at every move of the cursor, and the diagnostics they send may be out of date.
        if is_automatic and set(context.only or ()) <= {QUICK_FIX}:
            shown = await self._diagnoser.shown(uri)
            if not any(_shares_a_line(each, params.range) for each in shown):
                return []
        fresh = await self._diagnoser.fresh(uri)
        if fresh is None or not fresh.diagnosis.problems:
            return []
        snapshot, cell, diagnosis = fresh
        own = [each for each in diagnosis.problems if each.place.cell == cell]
        near = [each for each in own if _shares_a_line(each, params.range)]
        actions: list[types.CodeAction] = []
        try:
            if not context.only or _covers(context.only, QUICK_FIX):
                actions += await self._quick_fixes(snapshot, uri, near[:MAX_PROBLEMS])
            if context.only:
                if own and _covers(context.only, FIX_ALL):
                    actions += await self._fix_all(snapshot, cell, FIX_ALL)
                if snapshot.document.is_notebook and _covers(context.only, FIX_NOTEBOOK):
                    actions += await self._fix_all(snapshot, None, FIX_NOTEBOOK)
            elif own and not is_automatic:
                # The fixes of findings elsewhere are worked out only once the action is chosen.
                if own != near[:MAX_PROBLEMS] and self._resolves_edits():
                    actions.append(types.CodeAction(_title(cell), kind=FIX_ALL, data=uri))
                elif len(own) <= MAX_PROBLEMS:
                    actions += await self._fix_all(snapshot, cell, FIX_ALL)
        except AnalystError as error:
            self._client.log(f"{snapshot.document.path}: no fixes: {error}")
        return actions if self._documents.is_current(snapshot, diagnosis.stamps) else []

    async def resolve(self, action: types.CodeAction) -> types.CodeAction:
        if action.kind == FIX_ALL and action.edit is None and isinstance(action.data, str):
            if fresh := await self._diagnoser.fresh(action.data):
                snapshot, cell, _ = fresh
                changes = await self._analysts.fix_all(snapshot.view(), cell)
                if self._documents.is_current(snapshot):
                    action.edit = self._client.edit(snapshot, changes)
        return action

    def show_advice(self, params: types.ExecuteCommandParams) -> None:
        match params.arguments:
            case [str(advice)]:
                self._client.show(advice, types.MessageType.Info)
            case _:
                raise JsonRpcInvalidParams(f"expected {SHOW_ADVICE}, as a code action offered it")

    async def _quick_fixes(
        self, snapshot: Snapshot, uri: str, problems: list[Problem]
    ) -> list[types.CodeAction]:
        if not problems:
            return []
        found = await self._analysts.remedies(snapshot.view(), [each.key for each in problems])
        return [
            action
            for problem, remedies in zip(problems, found, strict=True)
            for action in self._actions_for(snapshot, uri, problem, remedies)
        ]

    def _actions_for(
        self, snapshot: Snapshot, uri: str, problem: Problem, remedies: Remedies
    ) -> list[types.CodeAction]:
        diagnostics = [self._client.diagnostic(snapshot, problem)]

        def editing(remedy: Remedy) -> types.CodeAction:
            return types.CodeAction(
                _capitalised(remedy.title),
                kind=QUICK_FIX,
                diagnostics=diagnostics,
                edit=self._client.edit(snapshot, remedy.changes),
            )

        def running(command: types.Command) -> types.CodeAction:
            return types.CodeAction(
                command.title, kind=QUICK_FIX, diagnostics=diagnostics, command=command
            )

        actions = [editing(each) for each in remedies.fixes]
        if remedies.fixes and remedies.fixes[0].safe:
            actions[0].is_preferred = True
            if self._client.capability("workspace.apply_edit"):
                command = verify_command(uri, snapshot.identify(problem.place)[1], problem.key)
                actions.append(running(command))
        if remedies.advice:
            advice = " ".join(f"{_capitalised(each)}." for each in remedies.advice)
            title = "Show why this loop has no repair"
            actions.append(running(types.Command(title, SHOW_ADVICE, arguments=[advice])))
        if remedies.suppression:
            actions.append(editing(remedies.suppression))
        return actions

    async def _fix_all(
        self, snapshot: Snapshot, cell: int | None, kind: str
    ) -> list[types.CodeAction]:
        changes = await self._analysts.fix_all(snapshot.view(), cell)
        edit = self._client.edit(snapshot, changes)
        return [types.CodeAction(_title(cell), kind=kind, edit=edit)] if changes else []

    def _resolves_edits(self) -> bool:
        properties = self._client.capability("text_document.code_action.resolve_support.properties")
        return "edit" in (properties or ())


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def _title(cell: int | None) -> str:
    return "Fix all in-place writes" + (" in this cell" if cell else "")


def _covers(only: Iterable[str], kind: str) -> bool:
    return any(not each or kind == each or kind.startswith(each + ".") for each in only)


def _shares_a_line(problem: Problem, selection: types.Range) -> bool:
    start, end = selection.start, selection.end
    # A selection of whole lines ends at the start of the next.
    last = end.line - (end.character == 0 and end.line > start.line)
    return problem.place.start[0] <= last and start.line <= problem.place.end[0]
