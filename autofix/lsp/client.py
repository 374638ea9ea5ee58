"""Say things to the editor in the forms that it declared it understands."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer

from autofix.lsp.documents import Snapshot
from autofix.lsp.exchange import EditorRange, Problem, Replacement

_SEVERITIES = {"error": types.DiagnosticSeverity.Error, "warning": types.DiagnosticSeverity.Warning}


class Editor:
    def __init__(self, connection: LanguageServer) -> None:
        self.connection = connection

    def capability(self, dotted_name: str) -> Any:
        found: Any = self.connection.client_capabilities
        for name in dotted_name.split("."):
            found = getattr(found, name, None)
        return found

    def show(self, message: str, kind: types.MessageType) -> None:
        self.connection.window_show_message(types.ShowMessageParams(kind, f"autofix: {message}"))

    def log(self, message: str) -> None:
        self.connection.window_log_message(types.LogMessageParams(types.MessageType.Error, message))

    def publish(self, uri: str, version: int | None, diagnostics: list[types.Diagnostic]) -> None:
        self.connection.text_document_publish_diagnostics(
            types.PublishDiagnosticsParams(uri=uri, version=version, diagnostics=diagnostics)
        )

    def diagnostic(self, snapshot: Snapshot, problem: Problem) -> types.Diagnostic:
        related = [
            types.DiagnosticRelatedInformation(
                types.Location(snapshot.identify(place)[0], _range(place)), message
            )
            for place, message in problem.related
        ]
        shows_related = self.capability("text_document.publish_diagnostics.related_information")
        return types.Diagnostic(
            range=_range(problem.place),
            message=problem.message,
            severity=_SEVERITIES[problem.severity],
            code=problem.code,
            source="autofix",
            related_information=related if shows_related and related else None,
        )

    def edit(self, snapshot: Snapshot, changes: Iterable[Replacement]) -> types.WorkspaceEdit:
        edits: dict[tuple[str, int | None], list[types.TextEdit]] = defaultdict(list)
        for place, text in changes:
            edits[snapshot.identify(place)].append(types.TextEdit(_range(place), text))
        if not self.capability("workspace.workspace_edit.document_changes"):
            return types.WorkspaceEdit(changes={uri: own for (uri, _), own in edits.items()})
        return types.WorkspaceEdit(
            document_changes=[
                types.TextDocumentEdit(
                    types.OptionalVersionedTextDocumentIdentifier(uri=uri, version=version), own
                )
                for (uri, version), own in edits.items()
            ]
        )


def _range(place: EditorRange) -> types.Range:
    return types.Range(types.Position(*place.start), types.Position(*place.end))
