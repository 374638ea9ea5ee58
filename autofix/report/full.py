"""Code frames in the manner of rustc: the save and the write, the fix, and the verdict."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from rich.cells import cell_len
from rich.text import Text

from autofix.findings import Edit, Finding, Fix, Location, Report, Verification
from autofix.report.concise import printable, summary, verdict, where
from autofix.source.edits import TextEdit, edited
from autofix.source.file import LINE_END, SourceFile

# The text that a location's lines and columns count in, as it was read.
TextOf = Callable[[Location], SourceFile | None]
_COLOURS = {"error": "bold red", "warning": "bold yellow"}
_VERDICTS = {"verified": "green", "refuted": "red", "unverified": "yellow"}
_SIGNS = {"-": "red", "+": "green", " ": "dim"}
_FRAME = "bold blue"
_MAX_WIDTH = 240
_MAX_CONTEXT = 10


def render(report: Report, text_of: TextOf) -> Text:
    lines = [line for finding in report.findings for line in (*_finding(finding, text_of), Text())]
    return Text("\n").join([*lines, Text(summary(report), "bold"), Text()])


def one(finding: Finding, text_of: TextOf) -> Text:
    return Text("\n").join(_finding(finding, text_of))


def _finding(finding: Finding, text_of: TextOf) -> Iterator[Text]:
    colour = _COLOURS[finding.severity]
    heading = f"{finding.severity}[{finding.code}]"
    if finding.explains:
        yield Text("This write explains the traceback:", "bold")
    yield Text.assemble((heading, colour), (f": {printable(finding.message)}", "bold"))
    marks: dict[object, list[tuple[Location, str, str]]] = defaultdict(list)
    marks[finding.path, finding.cell].append((finding, "written here", colour))
    for related in finding.related:
        within = _start(related)[:3] == _start(finding)[:3] and related.role == "configured"
        if not within:
            marks[related.path, related.cell].append((related, related.message, _FRAME))
    width = len(str(max(place.line for group in marks.values() for place, _, _ in group) + 1))
    for position, group in enumerate(marks.values()):
        arrow = ":::" if position else "-->"
        yield Text.assemble((f"{' ' * width}{arrow} ", _FRAME), printable(where(group[0][0])))
        source = text_of(group[0][0])
        yield from _frame(source, group, width, finding) if source else ()
    if finding.fix is not None and finding.fix.training:
        yield from _repairs(finding, finding.fix, text_of, width)
    elif finding.fix is not None:
        label = "fixed" if finding.applied else "fix" if finding.fix.safe else "unsafe fix"
        yield from _fix(finding, finding.fix, label, text_of, width)
    for note in finding.notes:
        yield Text.assemble(
            ("note" if finding.fix else "help", "bold cyan"), f": {printable(note)}"
        )
    if finding.verification is not None and not (finding.fix and finding.fix.training):
        yield _verdict(finding.verification)
    for each in (each for each in finding.alternatives if not each.training):
        yield from _fix(finding, each, "or, with --unsafe-fixes", text_of, width)
        yield from [_verdict(each.verification)] if each.verification else ()


def _fix(finding: Finding, fix: Fix, label: str, text_of: TextOf, width: int) -> Iterator[Text]:
    yield Text.assemble((label, "bold cyan"), f": {printable(fix.title)}")
    yield from _diff(finding, fix, text_of, width)
    if fix.assumption:
        yield Text(f"  It assumes that {printable(fix.assumption)}.")


def _verdict(verification: Verification) -> Text:
    return Text(printable(verdict(verification)), _VERDICTS[verification.status])


def _repairs(finding: Finding, first: Fix, text_of: TextOf, width: int) -> Iterator[Text]:
    """Those of a training loop, each with how it trains, its verdict, and its command."""
    repairs = [replace(first, verification=finding.verification), *finding.alternatives]
    for number, fix in enumerate(repairs[:1] if finding.applied else repairs, 1):
        label = "fixed" if finding.applied else f"repair {number}"
        yield Text.assemble((f"{label} ({fix.strategy})", "bold cyan"), f": {printable(fix.title)}")
        yield from _diff(finding, fix, text_of, width)
        yield Text(f"  {printable(fix.training or '')}")
        if fix.verification is not None:
            yield Text("  ") + _verdict(fix.verification)
        if not finding.applied and not (fix.verification and fix.verification.status == "refuted"):
            paths = dict.fromkeys([finding.path, *(edit.path for edit in fix.edits)])
            command = shlex.join(["autofix", "apply", "--prefer", fix.strategy, *paths])
            yield Text.assemble("  to apply it: ", (printable(command), "bold"))


def _start(place: Location) -> tuple[str, int | None, int, int]:
    return place.path, place.cell, place.line, place.column


def _shown(text: str) -> str:
    return printable(text.rstrip("\r\n").replace("\t", "    ").replace("\f", ""))[:_MAX_WIDTH]


def _frame(
    source: SourceFile, marks: list[tuple[Location, str, str]], width: int, primary: Location
) -> Iterator[Text]:
    margin = f"{' ' * width} | "
    yield Text(margin.rstrip(), _FRAME)
    previous = 0
    for place, message, style in sorted(marks, key=lambda mark: mark[0].line):
        if place.line > len(source.line_starts):
            continue
        code = source.line(place.line)
        if previous and place.line > previous + 2:
            yield Text("...", _FRAME)
        for number in range(
            previous + 1 if place.line - previous <= 2 and previous else place.line, place.line + 1
        ):
            yield Text.assemble((f"{number:>{width}} | ", _FRAME), _shown(source.line(number)))
        previous = place.line
        end = place.end_column - 1 if place.end_line == place.line else len(code.rstrip())
        start = max(place.column - 1, len(code) - len(code.lstrip()))
        indent, reach = cell_len(_shown(code[:start])), cell_len(_shown(code[:end]))
        underline = ("^" if place is primary else "-") * max(reach - indent, 1)
        yield Text.assemble(
            (margin, _FRAME), " " * indent, (f"{underline} {printable(message)}", style)
        )
    yield Text(margin.rstrip(), _FRAME)


def _diff(finding: Finding, fix: Fix, text_of: TextOf, width: int) -> Iterator[Text]:
    hunks: list[list[Edit]] = []
    # A statement that moves makes sense only beside those that it moves past.
    reach = _MAX_CONTEXT if fix.training else 1
    for edit in fix.edits:
        last = hunks[-1][-1] if hunks else None
        if last and _start(last)[:2] == _start(edit)[:2] and edit.line <= last.end_line + reach:
            hunks[-1].append(edit)
        else:
            hunks.append([edit])
    for hunk in hunks:
        source, first = text_of(hunk[0]), hunk[0].line
        if source is None:
            continue
        if _start(hunk[0])[:2] != _start(finding)[:2]:
            yield Text.assemble((f"{' ' * width}::: ", _FRAME), printable(where(hunk[0])))
        old, base = source.lines(first, hunk[-1].end_line), source.offset(first, 1)
        new = edited(old, [_relative(source, edit, base) for edit in hunk])
        before, after = (LINE_END.split(text.rstrip("\r\n")) for text in (old, new))
        for sign, number, line in _changes(before, after):
            if fix.training or sign != " ":
                # Where statements move, the old and the new numbers would interleave.
                shown = "" if fix.training and sign == "+" else first + number
                yield Text.assemble(
                    (f"{shown:>{width}} ", _FRAME), (f"{sign} {_shown(line)}", _SIGNS[sign])
                )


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
