"""Find the candidates that cure a hazard, by analysing the code again after each."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from autofix.analysis.engine import Analysis, reanalyse
from autofix.analysis.hazards import merge
from autofix.analysis.modules import Modules, ParsedFiles
from autofix.analysis.outcome import Outcome
from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import (
    clones,
    drop_inplace,
    fills,
    keep_buffers,
    no_grad,
    out_of_place,
    single_views,
)
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.hazard import Hazard, Span
from autofix.rule import Rule, Strategy
from autofix.source.edits import TextEdit, by_file, edited, original_offset, overlap
from autofix.source.file import SourceError
from autofix.source.project import Project

CODEMODS: dict[Strategy, Callable[[Context], Iterator[Candidate]]] = {
    "out-of-place": out_of_place.candidates,
    "drop-inplace": drop_inplace.candidates,
    "masked-fill": fills.masked_fill,
    "index-fill": fills.index_fill,
    "where": fills.where,
    "clone": clones.at_write,
    "clone-at-save": clones.at_save,
    "single-views": single_views.candidates,
    "no-grad": no_grad.candidates,
    "keep-buffers": keep_buffers.candidates,
}
MAX_ROOTS = 6


class FixFinder:
    """Each candidate stands alone against the text as it was read, so any subset can be applied."""

    def __init__(self, project: Project, analysis: Analysis, parsed: ParsedFiles) -> None:
        self.project = project
        self.analysis = analysis
        self.parsed = parsed
        self._syntax: dict[str, Syntax] = {}

    def syntax_of(self, path: str) -> Syntax:
        if path not in self._syntax:
            source = self.project.pin(path)
            self._syntax[path] = Syntax(source, Modules(self.project, self.parsed).load(path).tree)
        return self._syntax[path]

    def texts_after(self, edits: Iterable[TextEdit]) -> dict[str, str]:
        return {
            path: edited(self.project.pin(path).text, ordered)
            for path, ordered in by_file(edits).items()
        }

    def candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        """Best first, and the unsafe ones last."""
        for strategies, unsafe in ((rule.fixes, False), (rule.unsafe_fixes, True)):
            context = Context(hazard, self.syntax_of, self.analysis.hazards, unsafe)
            for candidate in self._cures(context, strategies):
                yield replace(candidate, safe=not unsafe)

    def _cures(self, context: Context, strategies: tuple[Strategy, ...]) -> Iterator[Candidate]:
        hazard, partial = context.hazard, []
        for strategy in strategies:
            for candidate in CODEMODS[strategy](context):
                left = self._left_after(hazard, candidate)
                if left == []:
                    yield candidate
                elif left:
                    partial.append((candidate, left))
        # One write can spoil several saves, of which a single rewrite may reach only some.
        for candidate, left in partial:
            operations = {save.operation for each in left for save in each.saves}
            rest = clones.of_saves(context, [s for s in hazard.saves if s.operation in operations])
            if rest is not None and rest.edits != candidate.edits:
                both = replace(candidate, edits=candidate.edits + rest.edits)
                if self._left_after(hazard, both) == []:
                    yield both

    def _left_after(self, hazard: Hazard, candidate: Candidate) -> list[Hazard] | None:
        """What remains of the hazard. None if the edits break the code or add a hazard."""
        if overlap(candidate.edits):
            return None
        roots, ordered = self._roots_of(hazard), by_file(candidate.edits)
        changed = self.project.with_texts(self.texts_after(candidate.edits))
        try:
            remaining = reanalyse(changed, roots, self.parsed)
        except SourceError:
            return None

        def start(span: Span | None) -> tuple[str, int] | None:
            if span is None:
                return None
            offset = changed.read(span.path).offset(span.line, span.column)
            return span.path, original_offset(offset, ordered.get(span.path, []))

        def identity(each: Hazard, locate: Callable[[Span | None], object]) -> object:
            return locate(each.write.span), locate(each.write.configured)

        known = {identity(each, self._start) for each in [*merge(roots), *self.analysis.hazards]}
        own = identity(hazard, self._start)
        if any(identity(each, start) not in known for each in remaining):
            return None
        return [each for each in remaining if identity(each, start) == own]

    def _start(self, span: Span | None) -> tuple[str, int] | None:
        return span and (span.path, self.project.pin(span.path).offset(span.line, span.column))

    def _roots_of(self, hazard: Hazard) -> list[Outcome]:
        """Those that found the hazard, then those that merely ran the write."""
        found, ran = [], []
        for outcome in self.analysis.outcomes:
            if any(each.hazard.key == hazard.key for each in outcome.suspicions):
                found.append(outcome)
            elif any(visit.span == hazard.write.span for visit in outcome.visits):
                ran.append(outcome)
        return (found + ran)[:MAX_ROOTS]
