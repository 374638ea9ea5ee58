"""Choose a fix for each hazard. Every front end that changes code goes through `plan`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from autofix.findings import Verification
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.pipeline.scheduler import Progress
from autofix.rule import Rule
from autofix.source.edits import TextEdit, overlap
from autofix.verify.verdict import Verdict, unverified

Candidates = Callable[[Hazard, Rule], Iterator[Candidate]]
Claim = tuple[Hazard, Rule]
Verifier = Callable[[Hazard, Candidate, list[TextEdit]], Verdict]
"""Judges a candidate, given the edits of all the other fixes."""


@dataclass(slots=True)
class Repair:
    hazard: Hazard
    rule: Rule
    shown: Candidate | None = None
    chosen: bool = False
    verification: Verification | None = None
    held_back: str | None = None
    """Why the fix that is shown was not applied."""


@dataclass(frozen=True, slots=True)
class Policy:
    editable: frozenset[str]
    """The files that a fix may touch."""
    unsafe_fixes: bool = False
    require_verified: bool = False
    wanted: frozenset[object] | None = None
    """Verify only the hazards with these keys. The rest are fixed just to let the code run."""


def plan(
    claims: list[Claim],
    candidates: Candidates,
    policy: Policy,
    verifier: Verifier | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> list[Repair]:
    """For each hazard, the first candidate that the policy allows and the verifier does not refute.

    A fix is verified with all the others in place, since their errors would fail it.
    """
    repairs = [Repair(hazard, rule) for hazard, rule in claims]
    queues = [candidates(each.hazard, each.rule) for each in repairs]
    for repair, queue in zip(repairs, queues, strict=True):
        _advance(repair, queue, repairs, policy)
    for position, (repair, queue) in enumerate(zip(repairs, queues, strict=True)):
        if policy.wanted is not None and repair.hazard.key not in policy.wanted:
            continue
        while repair.chosen and repair.shown is not None:
            verdict = unverified("verification was turned off")
            if verifier is not None:
                progress("Verifying", position, len(repairs))
                verdict = verifier(repair.hazard, repair.shown, edits_of(repairs, but=repair))
            repair.verification = verdict.verification
            if verdict.verification.status == "refuted":
                refuted = repair.shown
                _advance(repair, queue, repairs, policy)
                if not repair.chosen:
                    repair.shown, repair.held_back = refuted, "verification refuted it"
                continue
            if verdict.false_alarm and repair.hazard.condition is None:
                repair.chosen, repair.held_back = False, "the code ran without the error"
            elif policy.require_verified and verdict.verification.status != "verified":
                repair.chosen, repair.held_back = False, "it could not be verified"
            break
    return repairs


def edits_of(repairs: list[Repair], but: Repair | None = None) -> list[TextEdit]:
    chosen = (each.shown for each in repairs if each.chosen and each is not but)
    return [edit for candidate in chosen if candidate for edit in candidate.edits]


def _advance(
    repair: Repair, queue: Iterator[Candidate], repairs: list[Repair], policy: Policy
) -> None:
    repair.chosen, repair.shown, repair.held_back = False, None, None
    others = edits_of(repairs, but=repair)
    for candidate in queue:
        if not candidate.safe and not policy.unsafe_fixes:
            obstacle = "it needs --unsafe-fixes"
        elif any(edit.path not in policy.editable for edit in candidate.edits):
            obstacle = "it edits a file that was not named"
        elif overlap([*others, *candidate.edits]):
            obstacle = "it overlaps another fix"
        else:
            repair.chosen, repair.shown, repair.held_back = True, candidate, None
            return
        if repair.shown is None:
            repair.shown, repair.held_back = candidate, obstacle
