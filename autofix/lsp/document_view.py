"""One inspection of a document, put in the editor's terms."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property

from autofix.config.budget import Budget
from autofix.findings import Location
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.lsp.exchange import (
    BOM,
    EditorRange,
    Problem,
    Remark,
    Remedies,
    Remedy,
    Replacement,
    Trial,
    View,
)
from autofix.lsp.positions import width
from autofix.lsp.suppression import suppression
from autofix.pipeline.diagnostics import fix_of
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.plan import Policy, edits_of, plan
from autofix.pipeline.verifier import WorkerVerifier
from autofix.rule import Rule
from autofix.source.edits import TextEdit
from autofix.source.file import SourceFile
from autofix.verify.client import Worker


class DocumentView:
    def __init__(self, view: View, inspection: Inspection) -> None:
        self.view = view
        self._inspection = inspection
        self._project = inspection.project
        self._claimed = {_key(hazard): (hazard, rule) for hazard, rule in inspection.claimed}
        self._remedies: dict[str, Remedies] = {}
        self._texts: dict[tuple[str, int | None], SourceFile] = {}

    @cached_property
    def problems(self) -> tuple[Problem, ...]:
        found = (self._problem(hazard, rule) for hazard, rule in self._claimed.values())
        return tuple(sorted(filter(None, found), key=lambda each: each.place))

    def remedies(self, key: str) -> Remedies:
        if key in self._claimed and key not in self._remedies:
            hazard, rule = self._claimed[key]
            candidates = sorted(self._candidates(hazard, rule), key=lambda each: not each.safe)
            fixes: dict[frozenset[TextEdit], Remedy] = {}
            for candidate in candidates:
                fixes.setdefault(frozenset(candidate.edits), self._remedy(hazard, rule, candidate))
            is_withheld = hazard.stale and not any(each.training for each in candidates)
            advice = self._inspection.describe(hazard, rule, None).notes if is_withheld else ()
            suppression = self._suppression(hazard, rule)
            self._remedies[key] = Remedies(tuple(fixes.values()), suppression, advice)
        return self._remedies.get(key, Remedies())

    def fix_all(self, cell: int | None) -> tuple[Replacement, ...]:
        """What `apply --no-verify` would do to the document, or to one cell's findings."""
        keys = [each.key for each in self.problems if cell in (None, each.place.cell)]
        claims, policy = [self._claimed[key] for key in keys], Policy(frozenset([self.view.path]))
        return self._changes(edits_of(plan(claims, self._candidates, policy)))

    def trial(self, key: str, worker: Worker, budget: Budget) -> Trial:
        """The other findings are fixed for the check alone, or their errors would fail it."""
        if key not in self._claimed:
            return Trial(None, held_back="the finding is gone")
        claims = [self._claimed[each] for each in dict.fromkeys([key, *self._claimed])]
        editable = {self.view.path, *filter(self._project.owns, self._inspection.analysis.inputs)}
        policy = Policy(frozenset(editable), wanted=frozenset([claims[0][0].key]))
        verifier = WorkerVerifier(self._inspection, worker, budget)
        own, *others = plan(claims, self._candidates, policy, verifier)
        return Trial(
            self._remedy(own.hazard, own.rule, own.shown) if own.chosen and own.shown else None,
            own.verification,
            own.held_back if own.shown and own.shown.safe else "there is no safe fix",
            sum(each.chosen for each in others),
        )

    def _candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        for candidate in self._inspection.candidates(hazard, rule):
            if all(self._project.owns(edit.path) for edit in candidate.edits):
                yield candidate
        if failure := self._inspection.analysis.errors.pop(hazard.write.span.path, None):
            print(f"{hazard.write.span.path}: {failure}", file=sys.stderr)

    def _problem(self, hazard: Hazard, rule: Rule) -> Problem | None:
        finding = self._inspection.describe(hazard, rule, None)
        place = self._place(finding)
        related = [(each.role, self._place(each), each.message) for each in finding.related]
        if place.path != self.view.path:
            # The write is in another file, and this one only sets `inplace=True` for it.
            here = [at for role, at, _ in related if role == "configured"]
            related.insert(0, ("write", place, "the write is here"))
            place = next((at for at in here if at.path == self.view.path), place)
        if place.path != self.view.path:
            return None
        message = finding.message
        # Not every client shows related locations.
        if saved := next((at for role, at, _ in related if role == "saved"), None):
            message += f" (saved on {_line_seen_from(place, saved)})"
        if rule.advice and not rule.fixes:
            message += f"\n{rule.advice}"
        remarks = tuple(Remark(at, text) for _, at, text in related if at != place)
        return Problem(_key(hazard), place, finding.code, finding.severity, message, remarks)

    def _suppression(self, hazard: Hazard, rule: Rule) -> Remedy | None:
        """On the line that is underlined."""
        problem = self._problem(hazard, rule)
        for span in filter(None, (hazard.write.span, hazard.write.configured)):
            source = self._project.pin(span.path)
            if problem and self._place(source.locate(span, span.path)) == problem.place:
                edit = suppression(source, span, rule.code)
                return edit and Remedy(f"Ignore {rule.code} on this line", self._changes([edit]))
        return None

    def _remedy(self, hazard: Hazard, rule: Rule, candidate: Candidate) -> Remedy:
        """An action has only its title in which to say what else the fix does."""
        if candidate.safe:
            caveat = "; ".join(self._inspection.describe(hazard, rule, candidate).notes)
        else:
            caveat = f"unsafe: {_risk(candidate)}"
        title = f"{candidate.title} ({caveat})" if caveat else candidate.title
        return Remedy(title, self._changes(candidate.edits), candidate.safe)

    def _changes(self, edits: Iterable[TextEdit]) -> tuple[Replacement, ...]:
        fix = fix_of(self._project, Candidate("", "", tuple(edits)))
        return tuple(Replacement(self._place(edit), edit.text) for edit in fix.edits)

    def _place(self, location: Location) -> EditorRange:
        path, cell = os.path.abspath(location.path), location.cell
        if (path, cell) not in self._texts:
            self._texts[path, cell] = SourceFile(path, self._project.pin(path).text_of(cell))
        source, content = self._texts[path, cell], self.view.contents.get(path)
        mark = BOM if isinstance(content, str) and content.startswith(BOM) else ""

        def position(line: int, column: int) -> tuple[int, int]:
            before = source.line(line)[: column - 1] if column > 1 else ""
            return line - 1, width(mark * (line == 1) + before, self.view.encoding)

        start = position(location.line, location.column)
        return EditorRange(path, cell, start, position(location.end_line, location.end_column))


def _risk(unsafe: Candidate) -> str:
    assumption = unsafe.proof.assumption and f"assumes that {unsafe.proof.assumption}"
    risks = filter(None, [unsafe.training, assumption])
    return "; ".join(risks) or "may change what is computed"


def _key(hazard: Hazard) -> str:
    return hashlib.sha256(ascii(hazard.key).encode()).hexdigest()[:16]


def _line_seen_from(here: EditorRange, there: EditorRange) -> str:
    line = f"line {there.start[0] + 1}"
    if there.path != here.path:
        return f"{line} of {os.path.basename(there.path)}"
    # Editors do not show the numbers of cells.
    return line if there.cell == here.cell else f"{line} of another cell"
