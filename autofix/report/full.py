"""Code frames in the manner of rustc: the save and the write, the fix, and the verdict."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from autofix.findings import Finding, Location, PackageBug, Report, Verification
from autofix.report.concise import listed, printable, same_patch, summary, verdict, where
from autofix.report.diffs import TextOf, hunks
from autofix.report.offers import Offer, first_with_each_patch, offers, unshown_verdict
from autofix.source.file import SourceFile

_COLOURS = {"error": "bold red", "warning": "bold yellow"}
_VERDICTS = {"verified": "green", "refuted": "red", "unverified": "yellow"}
_SIGNS = {"-": "red", "+": "green", " ": "dim"}
_FRAME = "bold blue"
_LABEL = "bold cyan"
_MAX_WIDTH = 240
# The rules whose place is the call that raises.
_NO_WRITE = ("freed-graph", "inference-save", "lost-graph")


def render(report: Report, text_of: TextOf) -> Text:
    shown = several(listed(report), text_of, report.arguments)
    return Text("\n\n").join([*shown, Text(printable(summary(report)), "bold")]) + Text("\n")


def several(
    findings: Sequence[Finding], text_of: TextOf, arguments: Sequence[str] = ()
) -> list[Text]:
    """A patch that several findings share is printed under the first."""
    return [
        Text("\n").join(_finding(finding, first, text_of, arguments))
        for finding, first in zip(findings, first_with_each_patch(findings), strict=True)
    ]


def one(finding: Finding, text_of: TextOf) -> Text:
    return several([finding], text_of)[0]


def _finding(
    finding: Finding, first: Finding, text_of: TextOf, arguments: Sequence[str]
) -> Iterator[Text]:
    colour = _COLOURS[finding.severity]
    heading = f"{finding.severity}[{finding.code}]"
    if finding.suspect and not finding.explains:
        heading = f"suspect[{finding.code}]"
    yield Text.assemble((heading, colour), (f": {printable(finding.message)}", "bold"))
    label = "fails here" if finding.rule in _NO_WRITE else "written here"
    marks: dict[object, list[tuple[Location, str, str]]] = defaultdict(list)
    marks[finding.path, finding.cell].append((finding, label, colour))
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
    if first is not finding:
        yield Text(printable(same_patch(first)), _LABEL)
    for offer in offers(finding, arguments) if first is finding else ():
        yield from _offer(finding, offer, text_of, width)
    if finding.package is not None:
        yield from _package(finding.package)
    for note in finding.notes:
        yield Text.assemble(("note" if finding.fix else "help", _LABEL), f": {printable(note)}")
    if verification := unshown_verdict(finding, first):
        yield _verdict(verification)


def _offer(finding: Finding, offer: Offer, text_of: TextOf, width: int) -> Iterator[Text]:
    fix = offer.fix
    yield Text.assemble((offer.label, _LABEL), f": {printable(fix.title)}")
    for place, rows in hunks(fix, text_of):
        if _start(place)[:2] != _start(finding)[:2]:
            yield Text.assemble((f"{' ' * width}::: ", _FRAME), printable(where(place)))
        for sign, number, text in rows:
            margin = f"{number or '':>{width}} "
            yield Text.assemble((margin, _FRAME), (f"{sign} {_shown(text)}", _SIGNS[sign]))
    if fix.training:
        yield Text(f"  {printable(fix.training)}")
    if fix.assumption:
        yield Text(f"  It assumes that {printable(fix.assumption)}.")
    if fix.verification is not None:
        yield Text("  " * bool(fix.training)) + _verdict(fix.verification)
    if offer.command:
        yield Text.assemble("  to apply it: ", (printable(offer.command), "bold"))


def _package(bug: PackageBug) -> Iterator[Text]:
    """The patch is printed as it is, so that it can be copied."""
    release = f"{bug.name} {bug.version}" if bug.version else bug.name
    place = f": the write is in {release}, at {bug.path}:{bug.line}"
    yield Text.assemble(("package", _LABEL), printable(place))
    if bug.patch:
        yield Text(printable(f"  autofix edits no package. In {bug.folder}, `patch -p1` takes:"))
        for line in bug.patch.removesuffix("\n").split("\n"):
            yield Text(printable(line.rstrip("\r")), _SIGNS.get(line[:1], ""))
    if bug.assumption:
        yield Text(f"  It assumes that {printable(bug.assumption)}.")


def _verdict(verification: Verification) -> Text:
    return Text(printable(verdict(verification)), _VERDICTS[verification.status])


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
