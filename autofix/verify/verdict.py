"""The worker's answer, in the terms of the rest of the tool."""

from dataclasses import dataclass, field

from autofix.findings import Verification
from autofix.verify.protocol import Answer


@dataclass(frozen=True, slots=True)
class Verdict:
    verification: Verification
    false_alarm: bool = False
    """A faithful run reached the write, and the original code was right."""
    ran_before: list[tuple[str, int]] = field(default_factory=list)
    ran_after: list[tuple[str, int]] = field(default_factory=list)
    """The changed lines that each version ran, in examples on which the two agreed."""
    in_argument: bool = False
    """The difference that refuted the fix lay in an argument of the function."""


def verdict_of(answer: Answer) -> Verdict:
    verification = Verification(
        status=answer.status,
        scope=answer.scope,
        examples=answer.examples,
        reproduced=answer.reproduced,
        reason=answer.reason,
    )
    return Verdict(
        verification, answer.false_alarm, answer.ran_before, answer.ran_after, answer.in_argument
    )


def unverified(reason: str) -> Verdict:
    return Verdict(Verification(status="unverified", reason=reason))
