"""A fix as the lines that it removes and adds."""

from collections.abc import Callable, Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from autofix.findings import Edit, Fix, Location
from autofix.source.edits import TextEdit, edited
from autofix.source.file import LINE_END, SourceFile

# The text that a location's lines and columns count in, as it was read.
TextOf = Callable[[Location], SourceFile | None]
_MAX_CONTEXT = 10


class Row(NamedTuple):
    sign: str
    """`-`, `+`, or a space for a line that stays."""
    number: int | None
    text: str


def hunks(fix: Fix, text_of: TextOf) -> Iterator[tuple[Location, list[Row]]]:
    """Where each group of nearby edits starts, and its rows.

    A statement that a loop's repair moves makes sense only beside those that it moves past, so
    there the rows include unchanged lines. Its added lines have no number, since old and new
    numbers would interleave.
    """
    moves = bool(fix.training)
    for group in _groups(fix.edits, _MAX_CONTEXT if moves else 1):
        source, first = text_of(group[0]), group[0].line
        if source is None:
            continue
        old, base = source.lines(first, group[-1].end_line), source.offset(first, 1)
        new = edited(old, [_relative(source, edit, base) for edit in group])
        before, after = (LINE_END.split(text.rstrip("\r\n")) for text in (old, new))
        rows = [
            Row(sign, None if moves and sign == "+" else first + number, text)
            for sign, number, text in _changes(before, after)
            if moves or sign != " "
        ]
        yield group[0], rows


def _groups(edits: tuple[Edit, ...], reach: int) -> list[list[Edit]]:
    groups: list[list[Edit]] = []
    for edit in edits:
        last = groups[-1][-1] if groups else None
        in_one_text = last and (last.path, last.cell) == (edit.path, edit.cell)
        if last and in_one_text and edit.line <= last.end_line + reach:
            groups[-1].append(edit)
        else:
            groups.append([edit])
    return groups


def _changes(before: list[str], after: list[str]) -> Iterator[tuple[str, int, str]]:
    matcher = SequenceMatcher(None, before, after, autojunk=False)
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        yield from ((" " if tag == "equal" else "-", n, before[n]) for n in range(start, end))
        yield from (("+", n, after[n]) for n in range(new_start, new_end) if tag != "equal")


def _relative(source: SourceFile, edit: Edit, base: int) -> TextEdit:
    start, end = (
        source.offset(edit.line, edit.column),
        source.offset(edit.end_line, edit.end_column),
    )
    return TextEdit(edit.path, start - base, end - base, edit.text)
