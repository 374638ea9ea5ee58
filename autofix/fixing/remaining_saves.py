"""Extend a candidate with a copy at a save that reading missed and a run of the fixed code met."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import copies
from autofix.fixing.finder import FixFinder
from autofix.fixing.syntax import Syntax
from autofix.fixing.traced_candidates import operands_of, with_operand
from autofix.hazard import Hazard, Save
from autofix.ownership.answer import PROOF
from autofix.source.edits import TextEdit, by_file, edited, original_offset, overlap
from autofix.source.file import SourceFile

_SAVERS = (ast.Call, ast.BinOp, ast.Subscript, ast.AugAssign)


@dataclass(frozen=True, slots=True)
class Place:
    """Of a saving expression, in the text as it was read."""

    path: str
    line: int
    end: int | None
    """Its offset, where the run could tell."""

    @classmethod
    def of(
        cls, source: SourceFile, edits: list[TextEdit], line: int, end: tuple[int, int] | None
    ) -> "Place":
        """From a line, and an end by line and UTF-8 column, in the edited text."""
        ordered = by_file(edits).get(source.path, [])
        new = source.with_text(edited(source.text, ordered))
        line, _ = source.position(original_offset(new.offset(line, 1), ordered))
        if end is None:
            return cls(source.path, line, None)
        column = len(new.line(end[0]).encode()[: end[1]].decode()) + 1
        return cls(source.path, line, original_offset(new.offset(end[0], column), ordered))


def copied(
    hazard: Hazard,
    candidate: Candidate,
    place: Place,
    role: Literal["input", "output"],
    finder: FixFinder,
) -> Iterator[Candidate]:
    """One for each expression that may be the saved tensor, the likeliest first."""
    context = finder.context(hazard)
    syntax = context.syntax_of(place.path)
    title = candidate.title
    if candidate.strategy != "clone-at-save" and "give autograd a copy" not in title:
        title += ", and give autograd a copy of what is still overwritten"
    for node in _savers(syntax, place):
        save = Save(syntax.source.span(node), "", role)
        for operand in operands_of(context, save):
            copy = copies.of_saves(context, [with_operand(save, operand)])
            if copy is None:
                continue
            edits = tuple(dict.fromkeys(candidate.edits + copy.edits))
            proof, safe = candidate.proof & copy.proof, copy.proof.rests_on == PROOF
            if edits != candidate.edits and not overlap(edits):
                safe &= candidate.safe
                yield replace(candidate, title=title, edits=edits, proof=proof, safe=safe)


def proved_copies(hazard: Hazard, candidate: Candidate, finder: FixFinder) -> Iterator[Candidate]:
    """Unresolved code was taken to save its input. It may keep it instead, and need the write."""
    context = finder.context(hazard)
    each_alone = ((save, copies.of_saves(context, [save])) for save in hazard.saves)
    proved = [save for save, copy in each_alone if copy and copy.proof.rests_on == PROOF]
    if (fewer := copies.of_saves(context, proved)) and fewer.edits != candidate.edits:
        yield fewer


def _savers(syntax: Syntax, place: Place) -> list[ast.expr | ast.stmt]:
    nodes: list[ast.expr | ast.stmt] = [
        node
        for node in ast.walk(syntax.tree)
        if isinstance(node, _SAVERS) and node.lineno <= place.line <= (node.end_lineno or 0)
    ]
    return [node for node in nodes if syntax.range(node)[1] == place.end] or nodes
