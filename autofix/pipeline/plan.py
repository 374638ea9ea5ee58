"""Choose a fix for each hazard. Every front end that changes code goes through `plan`."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Protocol

from autofix.findings import Verification
from autofix.fixing.candidate import Candidate
from autofix.hazard import Hazard
from autofix.ownership.answer import STATEMENT
from autofix.pipeline.scheduler import Progress
from autofix.rule import Rule
from autofix.source.discovery import shown
from autofix.source.edits import TextEdit, overlap
from autofix.verify.verdict import Verdict, unverified

Candidates = Callable[[Hazard, Rule], Iterator[Candidate]]
Claim = tuple[Hazard, Rule]
# How many extended candidates are verified for one finding.
MAX_EXTENSIONS = 12
REFUTED = "it failed verification"
UNSAFE = "it needs --unsafe-fixes"


class Verifier(Protocol):
    """`others` are the edits of all the other fixes."""

    def __call__(self, hazard: Hazard, candidate: Candidate, others: list[TextEdit]) -> Verdict: ...

    def extensions(
        self, hazard: Hazard, candidate: Candidate, others: list[TextEdit], verdict: Verdict
    ) -> Iterator[Candidate]:
        """The candidate with one more edit, against an error that it was seen to leave."""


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
    unsafe: Candidate | None = None
    """The most idiomatic fix that was passed over for what it assumes."""
    unsafe_verification: Verification | None = None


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
    """The user will be asked which repair of a training loop to take, and about unsafe fixes."""
    trusts_runs: bool = False
    """A fix that lacks only what a callee does is safe once the real callee has run."""


def plan(
    claims: list[Claim],
    candidates: Candidates,
    policy: Policy,
    verifier: Verifier | None = None,
    progress: Progress = lambda stage, done, total: None,
) -> list[Repair]:
    """For each hazard, the first candidate that the policy allows and the verifier does not refute.

    A fix is verified with all the others in place, since their errors would fail it. If every
    candidate leaves an error, they are extended. One that was seen to fail is never chosen.
    """
    repairs = [Repair(hazard, rule) for hazard, rule in claims]
    queues = [_queue(each, candidates, policy) for each in repairs]
    for repair, queue in zip(repairs, queues, strict=True):
        _advance(repair, queue, repairs, policy)
    judge = _Judge(repairs, verifier)
    wanted = [
        (position, repair, queue)
        for position, (repair, queue) in enumerate(zip(repairs, queues, strict=True))
        if policy.wanted is None or repair.hazard.key in policy.wanted
    ]
    pending = wanted
    while pending:
        for position, repair, queue in pending:
            if verifier is not None and (repair.chosen or repair.choices):
                progress("Verifying", position, len(repairs))
            _settle(repair, queue, judge, policy)
            if verifier is not None and (policy.asks or not repair.chosen):
                _judge_choices(repair, judge)
            if verifier is not None and policy.asks and repair.unsafe is not None:
                repair.unsafe_verification = judge(repair, repair.unsafe).verification
        # Findings can share a patch, and a later one may have shown it to be wrong.
        pending = [each for each in wanted if judge.has_condemned(each[1])]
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
    if not _is_allowed(candidate, repair.rule, policy) and not _awaits_a_run(
        candidate, repair.rule, policy
    ):
        return "choose how the loop should train" if candidate.training else UNSAFE
    paths = sorted({repair.hazard.write.span.path, *(edit.path for edit in candidate.edits)})
    if any(edit.path not in policy.editable for edit in candidate.edits):
        command = shlex.join(["autofix", "apply", *map(shown, paths)])
        return f"it edits a file that was not named; `{command}` applies it"
    if overlap([*edits_of(repairs, but=repair), *candidate.edits]):
        return "it overlaps another fix"
    return None


def _is_allowed(candidate: Candidate, rule: Rule, policy: Policy) -> bool:
    """To prefer a strategy settles a question of intent, and vouches for no assumption."""
    is_preferred = candidate.strategy == policy.prefer and policy.prefer in rule.unsafe_fixes
    is_asked_for = is_preferred or (policy.asks and candidate.training is not None)
    return candidate.safe or policy.unsafe_fixes or is_asked_for


def _awaits_a_run(candidate: Candidate, rule: Rule, policy: Policy) -> bool:
    may_be_settled = candidate.proof.needs_a_run and candidate.strategy in rule.fixes
    return policy.trusts_runs and may_be_settled and not _is_allowed(candidate, rule, policy)


class _Judge:
    """Verifies the repair of a loop once, however many findings share it."""

    def __init__(self, repairs: list[Repair], verifier: Verifier | None) -> None:
        self.repairs, self.verifier = repairs, verifier
        self._verdicts: dict[Candidate, Verdict] = {}
        self._wrong: dict[frozenset[TextEdit], Verdict] = {}
        """The patches that change a result, whichever finding they were offered for."""

    def __call__(self, repair: Repair, candidate: Candidate) -> Verdict:
        if self.verifier is None:
            return unverified("verification was turned off")
        patch = frozenset(candidate.edits)
        verdict = self._wrong.get(patch) or self._verdicts.get(candidate)
        if verdict is None:
            verdict = self.verifier(repair.hazard, candidate, self._others(repair, candidate))
        if candidate in repair.choices:
            self._verdicts[candidate], repair.choices[candidate] = verdict, verdict.verification
        elif verdict.verification.status == "refuted" and not verdict.answer.uncured:
            self._wrong[patch] = verdict
        return verdict

    def has_condemned(self, repair: Repair) -> bool:
        return repair.chosen and frozenset(edits_of([repair])) in self._wrong

    def extensions(
        self, repair: Repair, candidate: Candidate, verdict: Verdict
    ) -> Iterator[Candidate]:
        if self.verifier is not None:
            others = self._others(repair, candidate)
            yield from self.verifier.extensions(repair.hazard, candidate, others, verdict)

    def _others(self, repair: Repair, candidate: Candidate) -> list[TextEdit]:
        """Another loop's error would fail a loop's repair, so it is repaired for the check."""
        edits = edits_of(self.repairs, but=repair)
        for each in self.repairs if candidate in repair.choices else ():
            if not each.chosen and each.shown and each.shown not in repair.choices:
                is_refuted = each.verification and each.verification.status == "refuted"
                if not is_refuted and not overlap([*edits, *candidate.edits, *each.shown.edits]):
                    edits += each.shown.edits
        return edits


def _settle(repair: Repair, queue: Iterator[Candidate], judge: _Judge, policy: Policy) -> None:
    """Go through the candidates until one is not refuted."""
    refuted: list[tuple[Candidate, Verdict]] = []
    while repair.chosen and repair.shown is not None:
        verdict = judge(repair, repair.shown)
        if verdict.verification.status != "refuted":
            _take(repair, repair.shown, verdict, policy)
            return
        refuted.append((repair.shown, verdict))
        _advance(repair, queue, judge.repairs, policy)
    trials = (each for start in refuted for each in _extended(repair, *start, judge, policy))
    for candidate, verdict in islice(trials, MAX_EXTENSIONS):
        # No reading has vouched for it, so a run must.
        if verdict.verification.status != "refuted" and verdict.verification.examples:
            _take(repair, candidate, verdict, policy)
            return
    for candidate, verdict in refuted[:1]:
        repair.shown, repair.verification = candidate, verdict.verification
        repair.held_back = REFUTED


def _take(repair: Repair, candidate: Candidate, verdict: Verdict, policy: Policy) -> None:
    repair.shown, repair.verification, repair.held_back = candidate, verdict.verification, None
    if verdict.false_alarm and repair.hazard.condition is None:
        repair.held_back = "the code ran without the error"
    elif policy.require_verified and verdict.verification.status != "verified":
        repair.held_back = "it could not be verified"
    elif _awaits_a_run(candidate, repair.rule, policy):
        if _ran_the_callees(candidate, verdict):
            repair.shown = replace(candidate, safe=True)
        else:
            repair.held_back = UNSAFE
    repair.chosen = repair.held_back is None


def _ran_the_callees(candidate: Candidate, verdict: Verdict) -> bool:
    """A slice can vouch for the changed statements, and for no other."""
    answer, is_whole = verdict.answer, verdict.verification.scope != "slice"
    if answer.may_copy_no_tensor and "is always a tensor" in candidate.proof.assumption:
        return False
    if candidate.proof.rests_on == STATEMENT:
        return verdict.verification.status == "verified" and answer.ran_real_changes
    return verdict.verification.status == "verified" and answer.ran_real_layers and is_whole


def _extended(
    repair: Repair, candidate: Candidate, verdict: Verdict, judge: _Judge, policy: Policy
) -> Iterator[tuple[Candidate, Verdict]]:
    """Each extension with its verdict. An edit is built on only if it left fewer errors."""
    for longer in judge.extensions(repair, candidate, verdict):
        if obstacle_to(longer, repair, judge.repairs, policy) is None:
            outcome = judge(repair, longer)
            yield longer, outcome
            if 0 < len(outcome.answer.invalidated_saves) < len(verdict.answer.invalidated_saves):
                yield from _extended(repair, longer, outcome, judge, policy)


def _queue(repair: Repair, candidates: Candidates, policy: Policy) -> Iterator[Candidate]:
    queue, rule = _proved_first(repair, candidates(repair.hazard, repair.rule), policy), repair.rule
    if repair.hazard.is_of_a_loop or policy.prefer in (*rule.fixes, *rule.unsafe_fixes):
        ordered = sorted(queue, key=lambda each: each.strategy != policy.prefer)
        repair.choices = dict.fromkeys(each for each in ordered if each.training)
        return iter(ordered)
    return queue


def _proved_first(
    repair: Repair, queue: Iterator[Candidate], policy: Policy
) -> Iterator[Candidate]:
    """Those that await a run are the last resort."""
    waiting = []
    for each in queue:
        if each.proof.assumption and not _is_allowed(each, repair.rule, policy):
            repair.unsafe = repair.unsafe or each
        if _awaits_a_run(each, repair.rule, policy):
            waiting.append(each)
        else:
            yield each
    yield from waiting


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
        if repair.shown is None or (repair.held_back == UNSAFE and candidate.safe):
            repair.shown, repair.held_back = candidate, obstacle
