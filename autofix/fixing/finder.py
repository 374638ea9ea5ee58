"""Find the candidates that cure a hazard, by analysing the code again after each."""

import ast
import gc
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial

from autofix.analysis.driver.engine import Analysis, reanalyse
from autofix.analysis.driver.hazards import merge
from autofix.analysis.interpreter.outcome import Outcome
from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import (
    clones,
    copies,
    drop_inplace,
    fills,
    hooks,
    keep_buffers,
    leaves,
    no_grad,
    out_of_place,
    refusals,
    single_views,
    stack,
    switch_off,
)
from autofix.fixing.context import Context
from autofix.fixing.loops.repairs import LoopRepairs
from autofix.fixing.precision import precision_of
from autofix.fixing.syntax import syntax_of
from autofix.hazard import Hazard, Save, Span
from autofix.index.project import Index, ParsedFiles
from autofix.ownership.answer import PROOF, WRONG
from autofix.ownership.prover import Prover
from autofix.rule import LOOP_STRATEGIES, Rule, Strategy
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
    "clone-at-save": copies.candidates,
    "single-views": single_views.candidates,
    "no-grad": no_grad.candidates,
    "plain-buffer": leaves.plain_buffer,
    "stack": stack.candidates,
    "switch-off-inplace": switch_off.candidates,
    "keep-buffers": keep_buffers.candidates,
    "clone-source": refusals.clone_source,
    "clone-expanded": refusals.clone_expanded,
    "detach-view": refusals.detach_view,
    "no-inference": refusals.no_inference,
}
# The entry points that are run again to check a fix, and the calls that optional ones may follow.
MAX_ENTRY_POINTS, MAX_CALLS = 6, 200
# Fewer fixes are checked one by one, as a batch that fails is wasted.
MIN_BATCH = 3
# How often a fix is extended to the hazards that it leaves or uncovers.
MAX_EXTENSIONS = 3
# The objects that proofs may leave behind before they are collected, about 100 MB.
MAX_BLOCKS = 1_000_000
# The first release of torch that has saved-tensor hooks.
HAS_HOOKS = (1, 10)


class FixFinder:
    """Each candidate stands alone against the text as it was read, so any subset can be applied."""

    def __init__(self, project: Project, analysis: Analysis, parsed: ParsedFiles) -> None:
        self.project = project
        self.analysis = analysis
        self.parsed = parsed
        self.loops = LoopRepairs(project, analysis, parsed)
        self._index = Index(project, parsed)
        self._prover: Prover | None = None
        self._blocks = sys.getallocatedblocks()
        self._known: dict[tuple[int, ...], set[object]] = {}
        self._expected: dict[object, tuple[Hazard, Rule]] = {}
        self._cured: set[tuple[object, tuple[TextEdit, ...]]] = set()
        self._has_hooks = (project.oldest_torch or HAS_HOOKS) >= HAS_HOOKS
        self._entry_points: dict[object, list[Outcome]] = {}
        self._precision = cache(partial(precision_of, project))

    def context(self, hazard: Hazard, unsafe: bool = False) -> Context:
        write, origin = hazard.write, hazard.origin
        prover = self._prover_for(write.span.path)
        saves = (e.span for e in hazard.saves if e.span.path == write.span.path)
        places = {
            statement: file
            for span in filter(None, (write.span, write.configured, *saves))
            if (file := self._index.file(span.path))
            for statement in file.tree.body
            if statement.lineno <= span.line <= (statement.end_lineno or 0)
        }
        copied = None
        if hazard.kind == "expanded" and origin is not None:
            copied = syntax_of(self._index, origin.path).find(origin, ast.Call)
        prover = replace(prover, places=tuple(places.items()), copied=copied)
        return Context(hazard, prover, self.analysis.hazards, self._precision, unsafe)

    def _prover_for(self, path: str) -> Prover:
        """Hazards come file by file, and the code around them all takes too much memory to keep."""
        if self._prover is None or self._prover.home.path != path:
            if sys.getallocatedblocks() > self._blocks + MAX_BLOCKS:
                self._prover = None
                self._index.forget()
                gc.collect(0)
                self._blocks = sys.getallocatedblocks()
            self._prover = Prover(self._index, syntax_of(self._index, path).file)
        return self._prover

    def texts_after(self, edits: Iterable[TextEdit]) -> dict[str, str]:
        return {
            path: edited(self.project.pin(path).text, ordered)
            for path, ordered in by_file(edits).items()
        }

    def expect(self, claims: Iterable[tuple[Hazard, Rule]]) -> None:
        """All of these will be asked about, so their fixes may be checked together."""
        self._expected = {each[0].key: each for each in claims if not each[0].is_of_a_loop}

    def candidates(self, hazard: Hazard, rule: Rule) -> Iterator[Candidate]:
        """The most idiomatic first, safe or not. Those that guess at intent are last."""
        if hazard.key in self._expected:
            self._check_together(self._take_batch(hazard))
        for listed, unsafe in ((rule.fixes, False), (rule.unsafe_fixes, True)):
            if hazard.is_of_a_loop and not set(listed).isdisjoint(LOOP_STRATEGIES):
                repairs = self.loops.candidates(hazard)
                yield from (each for each in repairs if each.strategy in listed)
            for candidate in self._cures(self.context(hazard, unsafe), listed):
                yield replace(candidate, safe=not unsafe and candidate.proof.rests_on == PROOF)

    def _take_batch(self, first: Hazard) -> list[tuple[Hazard, Rule]]:
        """The expected hazards of its file and entry points that share no save with another."""
        path, entry_points = first.write.span.path, self._entry_points_of(first)
        near = [each for each in self._expected.values() if each[0].write.span.path == path]
        uses = Counter(span for hazard, _ in near for span in _places(hazard))
        batch = [
            self._expected.pop(hazard.key)
            for hazard, _ in near
            if list(map(id, self._entry_points_of(hazard))) == list(map(id, entry_points))
        ]
        return [each for each in batch if all(uses[span] == 1 for span in _places(each[0]))]

    def _check_together(self, claims: list[tuple[Hazard, Rule]]) -> None:
        """One analysis for the first fix of each. If anything is left, each gets its own."""
        firsts = []
        for hazard, rule in claims if len(claims) >= MIN_BATCH else ():
            offers = _offers(self.context(hazard), rule.fixes)
            if first := next((each for each in offers if each.proof.rests_on != WRONG), None):
                firsts.append((hazard, first.edits))
        edits = tuple(each for _, own in firsts for each in own)
        if firsts and self._left_of([hazard for hazard, _ in firsts], edits) == []:
            self._cured |= {(hazard.key, own) for hazard, own in firsts}

    def _cures(self, context: Context, strategies: tuple[Strategy, ...]) -> Iterator[Candidate]:
        hazard, unfinished, note, is_proved = context.hazard, [], None, False
        for candidate in _offers(context, strategies):
            if candidate.proof.rests_on == WRONG:
                note = note or _note_on_a_reader(hazard, candidate)
                continue
            left = self._left_after(hazard, candidate)
            if left == []:
                is_proved |= candidate.proof.rests_on == PROOF
                yield replace(candidate, note=note if candidate.proof.rests_on == PROOF else None)
            elif left and not context.unsafe:
                unfinished.append((candidate, left))
        for candidate, left in unfinished:
            if (whole := self._extended(context, candidate, left)) is not None:
                is_proved |= whole.proof.rests_on == PROOF
                yield whole
        if not is_proved and not context.unsafe and "clone-at-save" in strategies:
            last = hooks.candidate(context) if self._has_hooks else None
            if last is not None and self._left_after(hazard, last) == []:
                yield last

    def _extended(
        self, context: Context, candidate: Candidate, left: list[Hazard]
    ) -> Candidate | None:
        """A rewrite may reach only some of the saves, or make one that a later write overwrites."""
        for _ in range(MAX_EXTENSIONS):
            rest = copies.of_saves(context, [save for each in left for save in each.saves])
            if rest is None or set(rest.edits) <= set(candidate.edits):
                return None
            edits = tuple(dict.fromkeys(candidate.edits + rest.edits))
            candidate = replace(candidate, edits=edits, proof=candidate.proof & rest.proof)
            remaining = self._left_after(context.hazard, candidate)
            if not remaining:
                return None if remaining is None else candidate
            left = remaining
        return None

    def _left_after(self, hazard: Hazard, candidate: Candidate) -> list[Hazard] | None:
        is_cured = (hazard.key, candidate.edits) in self._cured
        return [] if is_cured else self._left_of([hazard], candidate.edits)

    def _left_of(self, hazards: list[Hazard], edits: tuple[TextEdit, ...]) -> list[Hazard] | None:
        """What remains of hazards with the same entry points, and any new one. None if broken.

        The saves of the result are positioned in the text as it was read.
        """
        if overlap(edits):
            return None
        entry_points, ordered = self._entry_points_of(hazards[0]), by_file(edits)
        changed = self.project.with_texts(self.texts_after(edits))

        def original(span: Span) -> Span:
            source, own = self.project.pin(span.path), ordered.get(span.path, [])
            start, end = changed.read(span.path).offsets(span)
            start, end = original_offset(start, own), original_offset(end - 1, own) + 1
            return Span(span.path, *source.position(start), *source.position(end))

        def start(span: Span | None) -> tuple[str, int] | None:
            return self._start(span and original(span))

        def identity(each: Hazard, locate: Callable[[Span | None], object]) -> object:
            return locate(each.write.span), locate(each.write.configured)

        def moved(save: Save) -> Save:
            places = (each and original(each) for each in (save.operand, save.passed, save.written))
            operand, passed, written = places
            span = original(save.span)
            return replace(save, span=span, operand=operand, passed=passed, written=written)

        if (key := tuple(map(id, entry_points))) not in self._known:
            known = [*merge(entry_points), *self.analysis.hazards]
            self._known[key] = {identity(each, self._start) for each in known}
        others = self._known[key] - {identity(each, self._start) for each in hazards}
        try:
            remaining = reanalyse(
                changed, entry_points, self.parsed, lambda write: (start(write), None) in others
            )
        except SourceError:
            return None
        left = (each for each in remaining if identity(each, start) not in others)
        return [replace(each, saves=tuple(map(moved, each.saves))) for each in left]

    def _start(self, span: Span | None) -> tuple[str, int] | None:
        return span and (span.path, self.project.pin(span.path).offset(span.line, span.column))

    def _entry_points_of(self, hazard: Hazard) -> list[Outcome]:
        if hazard.key not in self._entry_points:
            self._entry_points[hazard.key] = _entry_points_to_rerun(hazard, self.analysis.outcomes)
        return self._entry_points[hazard.key]


def _entry_points_to_rerun(hazard: Hazard, outcomes: list[Outcome]) -> list[Outcome]:
    """The cheapest that show each save, and then any that ran the write, while they cost little."""
    found, ran, key = [], [], hazard.key
    for outcome in sorted(outcomes, key=lambda each: each.calls):
        if own := [each.hazard for each in outcome.suspicions if each.hazard.key == key]:
            found.append((outcome, {save.span for each in own for save in each.saves}))
        elif any(visit.span == hazard.write.span for visit in outcome.visits):
            ran.append((outcome, set[Span]()))
    entry_points: list[Outcome] = []
    shown: set[Span] = set()
    for outcome, saves in found + ran:
        is_cheap = sum(each.calls for each in (*entry_points, outcome)) <= MAX_CALLS
        if not entry_points or is_cheap or not saves <= shown:
            entry_points.append(outcome)
            shown |= saves
    return entry_points[:MAX_ENTRY_POINTS]


def _places(hazard: Hazard) -> set[Span | None]:
    return {hazard.write.span, hazard.write.configured, *(e.span for e in hazard.saves)} - {None}


def _offers(context: Context, strategies: tuple[Strategy, ...]) -> Iterator[Candidate]:
    ordered = _shared_copy_first(context, strategies)
    codemods = [CODEMODS[each] for each in ordered if each not in LOOP_STRATEGIES]
    codemods += [clones.in_each_iteration] * ("clone" in strategies)
    return (each for codemod in codemods for each in codemod(context))


def _note_on_a_reader(hazard: Hazard, wrong: Candidate) -> str | None:
    """Whoever called `x.pow_(2)` for its result may not have meant `x` to change."""
    if hazard.write.form != "method" or not wrong.proof.reader:
        return None
    reads = f"{wrong.proof.reader} reads the overwritten value"
    return f"{reads}; the fix keeps that, so check that it is meant"


def _shared_copy_first(context: Context, strategies: tuple[Strategy, ...]) -> list[Strategy]:
    """Where two writes invalidate the same saves, one copy there spares a clone at each write."""
    hazard = context.hazard
    operands = {save.operand for save in hazard.saves}
    twins = [
        each
        for each in context.others
        if each.key != hazard.key and operands == {save.operand for save in each.saves}
    ]
    if not twins or None in operands or "clone-at-save" not in strategies:
        return list(strategies)
    is_forced = any(_has_to_stay(replace(context, hazard=each)) for each in twins)
    if not is_forced and any(each and each.path != hazard.write.span.path for each in operands):
        return list(strategies)  # A layer in another file has other users, who need no copy.
    later = [each for each in strategies if is_forced or each == "clone"]
    return [*dict.fromkeys([*(s for s in strategies if s not in later), "clone-at-save", *later])]


def _has_to_stay(context: Context) -> bool:
    stopping = (out_of_place.candidates, drop_inplace.candidates, clones.at_write)
    return all(each.proof.rests_on != PROOF for codemod in stopping for each in codemod(context))
