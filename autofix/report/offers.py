"""The fixes that a report shows for each finding, and the command that applies each."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from autofix.findings import Finding, Fix, Verification
from autofix.report.concise import is_refuted


class Offer(NamedTuple):
    label: str
    fix: Fix
    """With its verdict, if it was run."""
    command: str | None
    """Set if the fix waits for the user's choice."""


def offers(finding: Finding, arguments: Sequence[str] = ()) -> Iterator[Offer]:
    """`arguments` are those of `Report.arguments`."""
    if finding.fix is None:
        return
    first = replace(finding.fix, verification=finding.verification)
    if finding.applied:
        yield Offer(f"fixed ({first.strategy})" if first.training else "fixed", first, None)
        others = [each for each in finding.alternatives if not each.training]
        yield from (Offer("unsafe alternative, not applied", each, None) for each in others)
        return
    for number, fix in enumerate([first, *finding.alternatives], 1):
        if fix.training:
            label, flags = f"repair {number} ({fix.strategy})", ["--prefer", fix.strategy]
        else:
            label = "fix" if fix.safe else "unsafe fix" if fix is first else "or, unsafe fix"
            flags = [] if fix.safe else ["--unsafe-fixes"]
        yield Offer(label, fix, _command(finding, fix, flags, arguments) if flags else None)


def _command(finding: Finding, fix: Fix, flags: list[str], arguments: Sequence[str]) -> str | None:
    paths = list(dict.fromkeys([finding.path, *(edit.path for edit in fix.edits)]))
    # No command reaches code that has no file, such as the cells in `<ipython>`.
    if is_refuted(fix.verification) or any(path == "-" or path.startswith("<") for path in paths):
        return None
    # A traceback picks its own finding, from all the code that was read the first time.
    named = [] if "--traceback" in arguments else paths
    return shlex.join(["autofix", "apply", *flags, *arguments, *named])


def first_with_each_patch(findings: Sequence[Finding]) -> list[Finding]:
    """For each finding, the first that has the same fixes. A loop's findings share one patch."""
    firsts: dict[object, Finding] = {}

    def key(finding: Finding) -> object:
        fixes = [offer.fix.edits for offer in offers(finding)]
        return (finding.applied, *fixes) if fixes else id(finding)

    return [firsts.setdefault(key(each), each) for each in findings]


def unshown_verdict(finding: Finding, first: Finding) -> Verification | None:
    """The finding's verdict, unless it stands under a patch: its own, or that of `first`."""
    is_shown = finding.fix is not None and finding.verification == first.verification
    return None if is_shown else finding.verification
