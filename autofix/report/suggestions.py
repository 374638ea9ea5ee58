"""A fix as whole lines of one file, which is how code review tools take a suggestion."""

from collections.abc import Iterable
from dataclasses import dataclass

from autofix.findings import Edit, Finding, Location, Report
from autofix.source.edits import TextEdit, by_file, edited
from autofix.source.file import LINE_END, SourceFile


@dataclass(frozen=True, slots=True)
class Suggestion:
    """Replaces the lines from `first` to `last`, both included. `lines` have no endings."""

    path: str
    first: int
    last: int
    lines: tuple[str, ...]


def source_of(report: Report, place: Location) -> SourceFile:
    return SourceFile(place.path, report.texts[place.path, place.cell])


def text_of(report: Report, place: Location) -> SourceFile | None:
    """None if the report does not hold that file's text."""
    return source_of(report, place) if (place.path, place.cell) in report.texts else None


def offered_edits(finding: Finding) -> tuple[Edit, ...]:
    """Those that may be taken without a thought: the fix is safe, and nothing held it back."""
    fix = finding.fix
    return fix.edits if fix and fix.safe and not finding.held_back else ()


def fixed_text(source: SourceFile, edits: Iterable[Edit]) -> str:
    ranges = (
        TextEdit(
            "", source.offset(e.line, e.column), source.offset(e.end_line, e.end_column), e.text
        )
        for e in edits
    )
    return edited(source.text, by_file(ranges).get("", []))


def suggestions(report: Report, edits: tuple[Edit, ...]) -> list[Suggestion]:
    """The same change over the fewest lines, if it lies in one file that is not a notebook.

    Added lines need a line to replace, so they come in two spellings: with the line after them,
    and with the line before.
    """
    if len({edit.path for edit in edits}) != 1 or edits[0].cell is not None:
        return []
    source = source_of(report, edits[0])
    old, new = _lines(source.text), _lines(fixed_text(source, edits))
    # Among repeated lines, the change must not slide away from where the edits are.
    start = min(_shared(old, new), min(edit.line for edit in edits) - 1)
    tail = _shared(old[start:][::-1], new[start:][::-1])
    start += _shared(old[start : len(old) - tail], new[start : len(new) - tail])
    end = len(old) - tail
    ranges = [(start, end)] if start < end else [(start, end + 1), (start - 1, end)]
    return [
        Suggestion(source.path, first + 1, last, tuple(new[first : last + len(new) - len(old)]))
        for first, last in ranges
        if first >= 0 and last <= len(old)
    ]


def _lines(text: str) -> list[str]:
    lines = LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def _shared(old: list[str], new: list[str]) -> int:
    differing = (n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(differing, min(len(old), len(new)))
