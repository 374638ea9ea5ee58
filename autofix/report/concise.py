"""One line a finding, and the wording that the other text formats share."""

import re
from collections import Counter

from autofix.findings import Finding, Location, Report, Verification

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Source text and file names must not steer the terminal. The length stays the same."""
    return _CONTROL.sub("\ufffd", text)


def where(place: Location) -> str:
    cell = f"cell {place.cell}:" if place.cell else ""
    return f"{place.path}:{cell}{place.line}:{place.column}"


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def verdict(verification: Verification) -> str:
    if verification.status != "verified":
        return f"{verification.status}: {verification.reason}"
    evidence = f"{counted(verification.examples, 'example')}, {verification.scope} scope"
    if verification.loops_cut_at:
        evidence += f", loops cut short after {counted(verification.loops_cut_at, 'round')}"
    outcome = verification.reason or "the original fails; values and gradients match the reference"
    return f"verified: {outcome} ({evidence})"


def left_out(report: Report) -> str:
    """For instance "1 cell and 2 functions were left out". Empty if nothing was."""
    kinds = Counter(each.kind for each in report.omissions)
    if not kinds:
        return ""
    *others, last = (counted(number, kind) for kind, number in kinds.items())
    listed = f"{', '.join(others)} and {last}" if others else last
    return f"{listed} {'was' if kinds.total() == 1 else 'were'} left out"


def summary(report: Report) -> str:
    explaining = sum(each.explains for each in report.findings)
    if report.explained is None:
        return _tally(report)
    if not report.findings:
        omitted = left_out(report)
        detail = f"; {omitted}" if omitted else ""
        return (
            f"Found nothing that explains the traceback in {counted(report.files, 'file')}{detail}."
        )
    subject = {0: "No finding explains", 1: "The first finding explains"}
    verdict = subject.get(explaining, f"Each of the first {explaining} findings fits")
    return f"{verdict} the traceback. {_tally(report)}"


def _tally(report: Report) -> str:
    findings, omitted = report.findings, left_out(report)
    if not findings and report.errors:
        detail = f", and {omitted}" if omitted else ""
        return f"No findings, but not everything could be checked{detail}."
    if not findings and omitted:
        return f"No findings in {counted(report.files, 'file')}, but {omitted}."
    if not findings:
        return f"No problems found in {counted(report.files, 'file')}."
    errors = sum(each.severity == "error" for each in findings)
    kinds = [(errors, "error"), (len(findings) - errors, "warning")]
    sentences = [f"Found {' and '.join(counted(*kind) for kind in kinds if kind[0])}."]
    applied = [each for each in findings if each.applied]
    left = [
        each.fix for each in findings if each.fix and not each.applied and not each.verification
    ]
    if applied:
        verified = sum(
            bool(f.verification and f.verification.status == "verified") for f in applied
        )
        remaining = len(findings) - len(applied)
        sentences.append(f"Fixed {len(applied)} ({verified} verified); {remaining} left.")
    elif fixable := sum(fix.safe for fix in left):
        sentences.append(f"{fixable} can be fixed with `autofix apply`.")
    if unsafe := sum(not fix.safe for fix in left):
        sentences.append(f"{unsafe} can be fixed with `--unsafe-fixes`.")
    if omitted:
        sentences.append(f"{omitted}.")
    return " ".join(sentences)


def line(finding: Finding) -> str:
    mark = " [*]" if finding.fix and finding.fix.safe and not finding.applied else ""
    if finding.applied and finding.verification:
        mark = f" [fixed, {finding.verification.status}]"
    mark += " [explains the traceback]" * finding.explains
    return printable(f"{where(finding)}: {finding.severity} {finding.code}{mark} {finding.message}")


def render(report: Report) -> str:
    return "".join(f"{each}\n" for each in [*map(line, report.findings), summary(report)])
