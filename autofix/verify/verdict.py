"""The worker's answer, in the terms of the rest of the tool."""

from dataclasses import dataclass, field

from autofix.findings import Verification
from autofix.portable.protocol import Answer


@dataclass(frozen=True, slots=True)
class Verdict:
    verification: Verification
    false_alarm: bool = False
    """A faithful run reached the write, and the original code was right."""
    answer: Answer = field(default_factory=lambda: Answer("unverified"))
    """With the details of what ran."""


def verdict_of(answer: Answer) -> Verdict:
    verification = Verification(
        status=answer.status,
        scope=answer.scope,
        examples=answer.examples,
        reproduced=answer.reproduced,
        reason=answer.reason,
        loops_cut_at=answer.coverage.loops_cut_at,
    )
    return Verdict(verification, answer.false_alarm, answer)


def unverified(reason: str) -> Verdict:
    return Verdict(Verification(status="unverified", reason=reason))
