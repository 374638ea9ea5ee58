"""One line a finding, and the wording that the other text formats share."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from autofix.findings import Finding, Location, Report, Verification

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SCOPES = {
    "run": "from a run of your command",
    "function": "running your code as written",
    "slice": "running a part of your code",
    None: "running your code",
}
_OMITTED = {
    "cell": "could not be parsed",
    "function": "could not be analysed to the end",
    "caller": "could not be followed",
    "submodule": "could not be read",
}
LOOK_AT_GRAD_FN = "Print `.grad_fn` of each tensor behind the loss, to see where it becomes None."
_SETTLE = 'A real run will tell: `autofix apply --run "COMMAND"`, with the command that failed.'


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
    evidence = f"{counted(verification.examples, 'example')}, {_SCOPES[verification.scope]}"
    if verification.loops_cut_at:
        evidence += f", loops stopped after {counted(verification.loops_cut_at, 'iteration')}"
    outcome = (
        verification.reason or "the original fails; the fix has the right values and gradients"
    )
    return f"verified: {outcome} ({evidence})"


def is_refuted(verification: Verification | None) -> bool:
    return verification is not None and verification.status == "refuted"


def same_patch(first: Finding) -> str:
    return f"{'fixed by' if first.applied else 'fix:'} the patch shown for {where(first)}"


def left_out(report: Report) -> str:
    """For instance "2 cells could not be parsed". Empty if all code was read."""
    kinds = Counter(each.kind for each in report.omissions)
    return " and ".join(f"{counted(n, kind)} {_OMITTED[kind]}" for kind, n in kinds.items())


def listed(report: Report) -> list[Finding]:
    """With a traceback, only its cause or its suspects, and whatever was changed."""
    if report.explained is None:
        return list(report.findings)
    return [each for each in report.findings if each.explains or each.suspect or each.applied]


def summary(report: Report) -> str:
    """The last line: what was found, what was done, and what to do next."""
    if report.explained is not None:
        sentences = _about_the_traceback(report)
    elif report.findings:
        errors = sum(each.severity == "error" for each in report.findings)
        kinds = [(errors, "error"), (len(report.findings) - errors, "warning")]
        found = " and ".join(counted(*kind) for kind in kinds if kind[0])
        sentences = [f"Found {found}.", *_about_the_fixes(report, report.findings)]
    else:
        return _nothing_found(report)
    if omitted := left_out(report):
        sentences.append(f"{omitted}.")
    return " ".join(sentences)


def _nothing_found(report: Report) -> str:
    gaps = [*["not every file could be checked"] * bool(report.errors), left_out(report)]
    if any(gaps):
        return f"No findings, but {' and '.join(filter(None, gaps))}, so this is no all-clear."
    return f"No problems found in {counted(report.files, 'file')}."


def _about_the_traceback(report: Report) -> list[str]:
    shown = listed(report)
    causes = [each for each in shown if each.explains]
    suspects = sum(each.suspect and not each.explains for each in shown)
    if len(causes) == 1:
        sentences = ["This explains the traceback."]
    elif causes:
        sentences = [f"Each of these {len(causes)} findings fits the traceback."]
    elif suspects:
        likeliest = "is the likeliest cause" if suspects == 1 else "are the likeliest causes"
        sentences = [f"Nothing clearly explains the traceback; the above {likeliest}."]
    else:
        sentences = [f"Nothing in {counted(report.files, 'file')} explains the traceback."]
    acted_on = [each for each in shown if each.explains or each.applied]
    sentences += _about_the_fixes(report, acted_on)
    if not causes and not report.traceable:
        sentences.append(LOOK_AT_GRAD_FN)
    elif not causes and "--run" not in report.arguments:
        sentences.append(_SETTLE)
    if others := len(report.findings) - len(shown):
        sentences.append(f"`autofix check` lists {counted(others, 'other finding')}.")
    return sentences


def _about_the_fixes(report: Report, findings: Sequence[Finding]) -> Iterator[str]:
    applied = [each for each in findings if each.applied]
    waiting = [each for each in findings if not each.applied and not is_refuted(each.verification)]
    untried = [each.fix for each in waiting if each.fix and not each.verification]
    if applied:
        verified = sum(
            bool(f.verification and f.verification.status == "verified") for f in applied
        )
        yield f"Fixed {len(applied)} ({verified} verified); {len(findings) - len(applied)} left."
    elif fixable := sum(fix.safe for fix in untried):
        command = shlex.join(["autofix", "apply", *report.arguments])
        yield f"{fixable} can be fixed with `{command}`."
    if unsafe := sum(not fix.safe and not fix.training for fix in untried):
        yield f"{unsafe} can be fixed with `--unsafe-fixes`."
    if loops := sum(bool(each.fix and each.fix.training) for each in waiting):
        yield f"{loops} can be fixed by choosing a repair with `--prefer`."


def line(finding: Finding) -> str:
    mark = " [*]" if finding.fix and finding.fix.safe and not finding.applied else ""
    if finding.applied and finding.verification:
        mark = f" [fixed, {finding.verification.status}]"
    mark += " [explains the traceback]" if finding.explains else " [suspect]" * finding.suspect
    return printable(f"{where(finding)}: {finding.severity} {finding.code}{mark} {finding.message}")


def render(report: Report) -> str:
    return "".join(f"{each}\n" for each in [*map(line, listed(report)), printable(summary(report))])
