"""What the formats for CI systems share."""

import json
import os
from dataclasses import replace
from typing import TypeVar

from autofix import identity
from autofix.findings import Finding, Location, Report
from autofix.report.concise import verdict

Located = TypeVar("Located", bound=Location)


def remaining(report: Report) -> list[Finding]:
    return [finding for finding in report.findings if not finding.applied]


def repository_path(path: str) -> str:
    """Forges name a file from the repository's root, wherever the job ran."""
    folder = os.getcwd()
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == os.path.dirname(folder):
            return path
        folder = os.path.dirname(folder)
    try:
        return os.path.relpath(path, folder).replace(os.sep, "/")
    except ValueError:  # Another drive.
        return path


def in_file(place: Located) -> Located:
    """A cell's lines are not those of the notebook's JSON, so the file's start stands in."""
    if place.cell is None:
        return place
    return replace(place, line=1, column=1, end_line=1, end_column=1)


def line_name(place: Location, seen_from: Location) -> str:
    file = f"{place.path}, " if place.path != seen_from.path else ""
    cell = f"cell {place.cell}, " if place.cell is not None else ""
    return f"{file}{cell}line {place.line}"


def explanation(finding: Finding) -> list[str]:
    """A finding as lines of plain text that stand alone."""
    cell = f"{line_name(finding, finding)}: " if finding.cell is not None else ""
    lines = [cell + finding.message]
    for related in finding.related:
        if related.role in ("saved", "configured"):
            lines.append(f"{line_name(related, finding)}: {related.message}")
    if finding.fix is not None:
        lines.append(f"{'fix' if finding.fix.safe else 'unsafe fix'}: {finding.fix.title}")
        lines += [f"it assumes that {finding.fix.assumption}"] * bool(finding.fix.assumption)
    lines += finding.notes
    return [*lines, verdict(finding.verification)] if finding.verification else lines


def fingerprints(findings: list[Finding]) -> list[str]:
    """They hold no line number, so they stay the same when lines move."""
    return identity.fingerprints(
        each.identity.ci_key(repository_path(each.path)) for each in findings if each.identity
    )


def json_text(document: object) -> str:
    return inert_json(json.dumps(document, indent=2)) + "\n"


def inert_json(text: str) -> str:
    """The same value without `##[`, which the Actions runner takes for a command anywhere."""
    return text.replace("##[", "##\\u005b")
