"""Lay findings out as a review: suggestions on lines of the diff, and the rest in its body."""

import codecs
import difflib
import re
from collections.abc import Iterator
from dataclasses import dataclass

from autofix.findings import Edit, Finding, Fix, Location, Report, held_back_note
from autofix.report.concise import counted, printable, verdict
from autofix.report.suggestions import fixed_text, offered_edits, source_of, suggestions
from autofix.review.changes import Diff
from autofix.review.markdown import code, fenced, prose
from autofix.source.file import LINE_END

MAX_COMMENTS = 30
MAX_NOTES = 5
MAX_BODY_BYTES = 60_000
"""GitHub takes 65,536 characters. The rest is room for the opening and closing lines."""
_MARKER = re.compile(r"<!-- autofix:v1 ([0-9a-f ]+) -->\s*\Z")
# Findings by fingerprint.
Findings = dict[str, Finding]


@dataclass(frozen=True, slots=True)
class Comment:
    path: str
    first: int
    last: int
    body: str
    fingerprints: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Review:
    body: str
    comments: tuple[Comment, ...]
    fingerprints: tuple[str, ...]
    """Of the findings that it shows."""


def fingerprints_in(body: str) -> list[str]:
    """The marker comes last, where quoted code never is."""
    marker = _MARKER.search(body)
    return marker[1].split() if marker else []


def without_marker(body: str) -> str:
    return _MARKER.sub("", body).rstrip()


def _unread(report: Report) -> list[str]:
    """A line for each part of the change that could not be checked."""
    failures = (f"{error.path}: {error.message}" for error in report.errors)
    return [*failures, *(each.note for each in report.omissions)]


def compose(report: Report, findings: Findings, diff: Diff, inline: bool = True) -> Review:
    """Paths in the report count from the repository's root."""
    # Errors come first, so that a cap costs the warnings their place.
    ordered = dict(sorted(findings.items(), key=lambda item: item[1].severity != "error"))
    comments = _comments(report, ordered, diff)[:MAX_COMMENTS] if inline else []
    shown = [fingerprint for comment in comments for fingerprint in comment.fingerprints]
    rest = {key: finding for key, finding in ordered.items() if key not in shown}
    parts = [_opening(list(findings.values()), len(rest) if comments else 0)]
    parts += (f"Note: {prose(note)}" for note in diff.notes[:MAX_NOTES])
    gaps = _unread(report)
    parts += (f"Not checked: {prose(gap)}" for gap in gaps[:MAX_NOTES])
    if len(gaps) > MAX_NOTES:
        parts.append(f"Nor were {len(gaps) - MAX_NOTES} more; `autofix check` lists them.")
    room = MAX_BODY_BYTES - _size(" ".join([*parts, *shown]))
    sections = _sections(report, rest, room)
    parts += sections.values()
    if left := len(rest) - len(sections):
        parts.append(f"This review has no room for {left} more; `autofix check` lists them all.")
    shown += sections
    return Review(_marked(parts, shown), tuple(comments), tuple(shown))


def _opening(findings: list[Finding], below: int) -> str:
    writes = counted(len(findings), "in-place write")
    text = f"**autofix** found {writes} that can break `backward()` after this change."
    if below:
        text += f" {below} of them {'is' if below == 1 else 'are'} below."
    if not any(finding.verification for finding in findings):
        text += " The code was read, not run."
    return text


def _comments(report: Report, findings: Findings, diff: Diff) -> list[Comment]:
    """Two suggestions on one line could not both be committed, so such fixes share a comment."""
    placed: list[Comment] = []
    for fingerprint, finding in findings.items():
        comment = _comment(report, {fingerprint: finding}, diff)
        if comment is None:
            continue
        rivals = [each for each in placed if _collide(comment, each)]
        if rivals:
            keys = [*(key for each in rivals for key in each.fingerprints), fingerprint]
            comment = _comment(report, {key: findings[key] for key in keys}, diff)
        others = [each for each in placed if each not in rivals]
        if comment is not None and not any(_collide(comment, each) for each in others):
            placed = [*others, comment]
    return placed


def _collide(one: Comment, other: Comment) -> bool:
    return one.path == other.path and one.first <= other.last and other.first <= one.last


def _comment(report: Report, findings: Findings, diff: Diff) -> Comment | None:
    """None if the findings belong in the body."""
    group = list(findings.values())
    parts = [_explained(report, finding) for finding in group]
    if any(_shown_edits(finding) != offered_edits(finding) for finding in group):
        return None
    edits = tuple(edit for finding in group for edit in offered_edits(finding))
    if not edits:
        path, first, last = group[0].path, group[0].line, group[0].end_line
        if group[0].cell is not None or not diff.shows(path, first, last):
            return None
    else:
        spellings = suggestions(report, edits) if _is_one_place(edits, group) else []
        best = next((s for s in spellings if diff.shows(s.path, s.first, s.last)), None)
        if best is None or not _survives_a_comment(diff.head[best.path], best.first, best.lines):
            return None
        path, first, last = best.path, best.first, best.last
        parts.append(fenced("suggestion", "".join(f"{line}\n" for line in best.lines)))
    body = _marked(parts, list(findings))
    # To git a lone carriage return ends no line, so its line numbers are not Python's.
    if _size(body) > MAX_BODY_BYTES or re.search(rb"\r(?!\n)", diff.head[path]):
        return None
    return Comment(path, first, last, body, tuple(findings))


def _is_one_place(edits: tuple[Edit, ...], writes: list[Finding]) -> bool:
    """Whether the edits are on neighbouring lines, or within the lines of a write."""
    places = [*edits, *(write for write in writes if write.path == edits[0].path)]
    covered = {line for place in places for line in range(place.line, place.end_line + 1)}
    starts = [edit.line for edit in edits]
    return covered.issuperset(range(min(starts), max(starts)))


def _survives_a_comment(file: bytes, first: int, lines: tuple[str, ...]) -> bool:
    """A comment is UTF-8 text, which cannot stand for every byte of a file."""
    text = "".join(lines)
    if printable(text) != text or (lines and not text.strip()):
        return False
    if first == 1 and file.startswith(codecs.BOM_UTF8):
        return False
    return text.isascii() or file.decode(errors="replace").encode() == file


def _sections(report: Report, findings: Findings, room: int) -> dict[str, str]:
    """As many findings as fit get a line, and then as many as fit get their whole story."""
    sections: dict[str, str] = {}
    for fingerprint, finding in findings.items():
        brief = f"---\n\n{code(_where(finding))} {_headline(finding)}"
        cost = _size(brief) + len(fingerprint) + 3
        if cost > room:
            break
        sections[fingerprint], room = brief, room - cost
    for fingerprint, brief in sections.items():
        finding = findings[fingerprint]
        parts = [f"---\n\n{code(_where(finding))} {_explained(report, finding)}"]
        parts += [*_patches(report, _shown_edits(finding)), *_alternatives(report, finding)]
        whole = "\n\n".join(parts)
        if (cost := _size(whole) - _size(brief)) <= room:
            sections[fingerprint], room = whole, room - cost
    return sections


def _alternatives(report: Report, finding: Finding) -> Iterator[str]:
    for fix in finding.alternatives:
        if fix.verification is None or fix.verification.status != "refuted":
            yield f"Or instead{', unsafely' * bool(fix.assumption)}: {_title(fix)}"
            yield from _patches(report, fix.edits)


def _title(fix: Fix) -> str:
    assumption = fix.assumption and f"this assumes that {fix.assumption}"
    return prose("; ".join(filter(None, [fix.title, fix.training, assumption])))


def _shown_edits(finding: Finding) -> tuple[Edit, ...]:
    refuted = finding.verification is not None and finding.verification.status == "refuted"
    return finding.fix.edits if finding.fix and not refuted else ()


def _headline(finding: Finding) -> str:
    return f"**{finding.severity} {prose(finding.code)}**: {prose(finding.message)}"


def _explained(report: Report, finding: Finding) -> str:
    places = [
        f"- {code(_where(each))} {code(source_of(report, each).line(each.line))}: "
        f"{prose(each.message)}"
        for each in finding.related
        if each.role != "backward"
    ]
    parts = [_headline(finding), "\n".join(places)]
    if finding.fix and _shown_edits(finding):
        label = "Fix" if finding.fix.safe else "Unsafe fix"
        parts.append(f"{label}: {_title(finding.fix)}")
    for note in finding.notes:
        if not finding.held_back or note != held_back_note(finding.held_back):
            parts.append(f"Note: {prose(note)}")
        elif finding.fix and finding.fix.safe:
            parts.append(f"Not suggested: {prose(finding.held_back)}")
    if finding.verification is not None:
        parts.append(f"Gradient check: {prose(verdict(finding.verification))}")
    return "\n\n".join(filter(None, parts))


def _patches(report: Report, edits: tuple[Edit, ...]) -> list[str]:
    rows: list[str] = []
    for path, cell in dict.fromkeys((edit.path, edit.cell) for edit in edits):
        own = [edit for edit in edits if (edit.path, edit.cell) == (path, cell)]
        source, name = source_of(report, own[0]), f"{path}:cell {cell}" if cell else path
        old, new = (
            LINE_END.split(text.removesuffix("\n").removesuffix("\r"))
            for text in (source.text, fixed_text(source, own))
        )
        rows += difflib.unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
    return [fenced("diff", "".join(f"{printable(row)}\n" for row in rows))] if rows else []


def _where(place: Location) -> str:
    return f"{place.path}:{f'cell {place.cell}:' if place.cell else ''}{place.line}"


def _marked(parts: list[str], fingerprints: list[str]) -> str:
    return "\n\n".join([*parts, f"<!-- autofix:v1 {' '.join(fingerprints)} -->"])


def _size(text: str) -> int:
    return len(text.encode())
