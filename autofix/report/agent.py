"""`--output-format agent`: one crash in under 2 kB, for a reader that pays by the token.

Each part of the report has a rank. Parts are kept in that order for as long as they fit, and are
then printed in the order of the report. A fix is never shown without what it assumes.
"""

from collections.abc import Iterator
from enum import IntEnum, auto
from functools import partial
from typing import NamedTuple

from autofix.findings import Finding, Report
from autofix.report import concise, diffs
from autofix.report.concise import printable, where
from autofix.report.offers import Offer, first_with_each_patch, offers, unshown_verdict
from autofix.report.suggestions import text_of

MAX_BYTES = 1999
_MAX_LINE_BYTES = 400
_MAX_DETAILED = 3
_SHORTENED = "Shortened; `--output-format full` has the rest.\n"


class _Rank(IntEnum):
    SUMMARY = auto()
    FINDING = auto()
    FIX = auto()
    PLACE = auto()
    FILE_ERROR = auto()
    PATCH = auto()
    NOTE = auto()
    FURTHER_FINDING = auto()


class _Part(NamedTuple):
    rank: _Rank
    text: str


def render(report: Report) -> str:
    parts = list(_parts(report))
    if sum(len(each.text.encode()) for each in parts) <= MAX_BYTES:
        return "".join(each.text for each in parts)
    room, kept = MAX_BYTES - len(_SHORTENED), []
    for position in sorted(range(len(parts)), key=lambda each: parts[each].rank):
        room -= len(parts[position].text.encode())
        if room < 0:
            break
        kept.append(position)
    return "".join(parts[each].text for each in sorted(kept)) + _SHORTENED


def _parts(report: Report) -> Iterator[_Part]:
    findings = concise.listed(report)
    detailed = findings[:_MAX_DETAILED]
    for finding, first in zip(detailed, first_with_each_patch(detailed), strict=True):
        yield from _finding(report, finding, first)
    for finding in findings[_MAX_DETAILED:]:
        yield _part(_Rank.FURTHER_FINDING, concise.line(finding))
    for error in report.errors:
        yield _part(_Rank.FILE_ERROR, f"error: {error.path}: {error.message}")
    yield from (_part(_Rank.NOTE, f"note: {note}") for note in report.notes)
    yield _part(_Rank.SUMMARY, concise.summary(report))


def _finding(report: Report, finding: Finding, first: Finding) -> Iterator[_Part]:
    yield _part(_Rank.FINDING, concise.line(finding))
    for each in finding.related:
        yield _part(_Rank.PLACE, f"  {where(each)}: {each.message}")
    if first is not finding:
        yield _part(_Rank.FIX, f"  {concise.same_patch(first)}")
    for offer in offers(finding, report.arguments) if first is finding else ():
        yield _part(_Rank.FIX, *_offer(offer))
        lines = []
        for place, rows in diffs.hunks(offer.fix, partial(text_of, report)):
            lines += [
                f"    @@ {where(place).rpartition(':')[0]}",
                *(f"    {row.sign}{row.text}" for row in rows),
            ]
        yield _part(_Rank.PATCH, *lines)
    if bug := finding.package:
        release = f"{bug.name} {bug.version}" if bug.version else bug.name
        patch = "; `--output-format full` has a patch for it" * bool(bug.patch)
        yield _part(_Rank.FIX, f"  the write is in {release}, at {bug.path}:{bug.line}{patch}")
    if verification := unshown_verdict(finding, first):
        yield _part(_Rank.FIX, f"  {concise.verdict(verification)}")
    yield from (_part(_Rank.FIX, f"  note: {note}") for note in finding.notes)


def _offer(offer: Offer) -> Iterator[str]:
    fix = offer.fix
    yield f"  {offer.label}: {fix.title}"
    if fix.training:
        yield f"    {fix.training}"
    if fix.assumption:
        yield f"    It assumes that {fix.assumption}."
    if fix.verification:
        yield f"    {concise.verdict(fix.verification)}"
    if offer.command:
        yield f"    to apply it: {offer.command}"


def _part(rank: _Rank, *lines: str) -> _Part:
    return _Part(rank, "".join(f"{_clipped(printable(line))}\n" for line in lines))


def _clipped(line: str) -> str:
    data = line.encode()
    if len(data) <= _MAX_LINE_BYTES:
        return line
    return data[:_MAX_LINE_BYTES].decode(errors="ignore") + "..."
