"""Choose a fix for each hazard. Every front end that changes code goes through `plan`."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from autofix.findings import Verification
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.pipeline.scheduler import Progress
from autofix.rule import Rule
from autofix.source.discovery import shown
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
    choices: dict[Candidate, Verification | None] = field(default_factory=dict)
    """For a training loop: all of its repairs, each with its verdict if it has one."""


@dataclass(frozen=True, slots=True)
class Policy:
    editable: frozenset[str]
    """The files that a fix may touch."""
    unsafe_fixes: bool = False
    require_verified: bool = False
    wanted: frozenset[object] | None = None
    """Verify only the hazards with these keys. The rest are fixed just to let the code run."""
    prefer: str | None = None
    """Fixes with this strategy come first, and need no `unsafe_fixes`."""
    asks: bool = False
    """The user will be asked which repair of a training loop to take."""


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
    queues = [_queue(each, candidates, policy) for each in repairs]
    for repair, queue in zip(repairs, queues, strict=True):
        _advance(repair, queue, repairs, policy)
    judge = _Judge(repairs, verifier)
    for position, (repair, queue) in enumerate(zip(repairs, queues, strict=True)):
        if policy.wanted is not None and repair.hazard.key not in policy.wanted:
            continue
        if verifier is not None and (repair.chosen or repair.choices):
            progress("Verifying", position, len(repairs))
        while repair.chosen and repair.shown is not None:
            verdict = judge(repair, repair.shown)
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
        if verifier is not None and (policy.asks or not repair.chosen):
            _judge_choices(repair, judge)
    return repairs


def edits_of(repairs: list[Repair], but: Repair | None = None) -> list[TextEdit]:
    """The findings of one training loop share their repairs, so `but` leaves out all of them."""
    own = but.choices if but else {}
    chosen = (e.shown for e in repairs if e.chosen and e is not but and e.shown not in own)
    return [edit for candidate in chosen if candidate for edit in candidate.edits]


def obstacle_to(
    candidate: Candidate, repair: Repair, repairs: list[Repair], policy: Policy
) -> str | None:
    """Why the candidate may not be applied."""
    is_asked_for = candidate.strategy == policy.prefer or (policy.asks and candidate.training)
    if not candidate.safe and not policy.unsafe_fixes and not is_asked_for:
        return (
            "choose how the loop should train" if candidate.training else "it needs --unsafe-fixes"
        )
    paths = sorted({repair.hazard.write.span.path, *(edit.path for edit in candidate.edits)})
    if any(edit.path not in policy.editable for edit in candidate.edits):
        command = shlex.join(["autofix", "apply", *map(shown, paths)])
        return f"it edits a file that was not named; `{command}` applies it"
    if overlap([*edits_of(repairs, but=repair), *candidate.edits]):
        return "it overlaps another fix"
    return None


class _Judge:
    """Verifies the repair of a loop once, however many findings share it."""

    def __init__(self, repairs: list[Repair], verifier: Verifier | None) -> None:
        self.repairs, self.verifier = repairs, verifier
        self._verdicts: dict[Candidate, Verdict] = {}

    def __call__(self, repair: Repair, candidate: Candidate) -> Verdict:
        if self.verifier is None:
            return unverified("verification was turned off")
        verdict = self._verdicts.get(candidate)
        if verdict is None:
            verdict = self.verifier(repair.hazard, candidate, edits_of(self.repairs, but=repair))
        if candidate in repair.choices:
            self._verdicts[candidate], repair.choices[candidate] = verdict, verdict.verification
        return verdict


def _queue(repair: Repair, candidates: Candidates, policy: Policy) -> Iterator[Candidate]:
    queue, rule = candidates(repair.hazard, repair.rule), repair.rule
    if repair.hazard.write.updates_weights or policy.prefer in (*rule.fixes, *rule.unsafe_fixes):
        ordered = sorted(queue, key=lambda each: each.strategy != policy.prefer)
        repair.choices = dict.fromkeys(each for each in ordered if each.training)
        return iter(ordered)
    return queue


def _judge_choices(repair: Repair, judge: _Judge) -> None:
    """The user picks among a loop's repairs, so each gets a verdict, and a sound one leads."""
    verdicts = {each: judge(repair, each).verification for each in repair.choices}
    if repair.shown in verdicts and repair.verification is None:
        sound = (each for each in verdicts if verdicts[each].status != "refuted")
        repair.shown = next(sound, repair.shown)
        repair.verification = verdicts[repair.shown]


def _advance(
    repair: Repair, queue: Iterator[Candidate], repairs: list[Repair], policy: Policy
) -> None:
    repair.chosen, repair.shown, repair.held_back = False, None, None
    for candidate in queue:
        obstacle = obstacle_to(candidate, repair, repairs, policy)
        if obstacle is None:
            repair.chosen, repair.shown, repair.held_back = True, candidate, None
            return
        if repair.shown is None:
            repair.shown, repair.held_back = candidate, obstacle
