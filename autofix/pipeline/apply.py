"""`autofix apply`: plan the fixes, ask about them if wanted, and write them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import get_args

from autofix.config.budget import Budget
from autofix.findings import Finding, Fix, Report, Texts, Verification, held_back_note
from autofix.fixing.candidate import Candidate
from autofix.pipeline.diagnostics import fix_of
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.plan import REFUTED, UNSAFE, Policy, Repair, obstacle_to, plan
from autofix.pipeline.scheduler import Progress
from autofix.pipeline.verifier import WorkerVerifier
from autofix.pipeline.writer import Writer, save_fixes
from autofix.rule import Strategy
from autofix.source import atomic
from autofix.source.edits import TextEdit
from autofix.verify.client import Worker

Confirm = Callable[[Finding, Texts], Fix | None]
"""Returns the fix to apply: the finding's, one of its alternatives, or none."""


@dataclass(frozen=True, slots=True)
class Choices:
    write: bool = True
    unsafe_fixes: bool = False
    require_verified: bool = False
    budget: Budget = field(default_factory=Budget)
    confirm: Confirm | None = None
    """Asked about each fix after it was verified, and before any is saved."""
    save: Writer = atomic.replace
    only: frozenset[object] | None = None
    """Repair only the hazards with these keys."""
    prefer: str | None = None

    def policy(self, inspection: Inspection) -> Policy:
        policy = Policy(frozenset(inspection.files), self.unsafe_fixes, self.require_verified)
        return replace(policy, prefer=self.prefer, asks=self.confirm is not None)


def unknown_strategy(name: str | None) -> str | None:
    """What is wrong with a strategy that the user prefers."""
    known = get_args(Strategy)
    if name is None or name in known:
        return None
    return f"there is no strategy {name!r}; choose from {', '.join(sorted(known))}"


def fix(
    inspection: Inspection, worker: Worker | None, choices: Choices, progress: Progress
) -> Report:
    verifier = WorkerVerifier(inspection, worker, choices.budget) if worker else None
    policy = replace(
        choices.policy(inspection), wanted=choices.only, trusts_runs=worker is not None
    )
    repairs = plan(inspection.claimed, inspection.candidates, policy, verifier, progress)
    return carry_out(inspection, repairs, choices)


def carry_out(inspection: Inspection, repairs: list[Repair], choices: Choices) -> Report:
    """Write the chosen fixes. The report has a finding for each repair, in order."""
    for repair in repairs:
        repair.chosen &= choices.only is None or repair.hazard.key in choices.only
    if choices.confirm is not None:
        _ask(inspection, repairs, choices.confirm, choices.policy(inspection))
    save = choices.save if choices.write else None
    patch = save_fixes(inspection.project, repairs, save, inspection.analysis.errors)
    return inspection.report([_finding(inspection, each, choices.write) for each in repairs], patch)


def _ask(inspection: Inspection, repairs: list[Repair], confirm: Confirm, policy: Policy) -> None:
    answers: dict[tuple[TextEdit, ...], Fix | None] = {}
    for repair in repairs:
        is_assumed = repair.held_back == UNSAFE and repair.unsafe is not None
        if repair.shown is not None and (repair.chosen or is_assumed):
            # Several findings can have one and the same fix.
            edits = repair.shown.edits
            if edits not in answers:
                finding = _finding(inspection, repair, written=False)
                answers[edits] = confirm(finding, inspection.texts_for([finding]))
            if (answer := answers[edits]) is None:
                repair.chosen, repair.held_back = False, "it was declined"
            elif answer.strategy != repair.shown.strategy or not (answer.safe or answer.training):
                _take(repair, answer, repairs, replace(policy, unsafe_fixes=True))


def _take(repair: Repair, answer: Fix, repairs: list[Repair], policy: Policy) -> None:
    """One that the user has chosen by name, with what it assumes or how it trains in view."""
    options = _alternatives(repair)
    other = next(
        (e for e in options if (e.strategy, e.title) == (answer.strategy, answer.title)), None
    )
    if other is not None:
        repair.shown, repair.verification = other, options[other]
    elif repair.shown == repair.unsafe:
        repair.verification = repair.verification or repair.unsafe_verification
    if repair.shown is None:
        return
    verification = repair.verification
    repair.held_back = obstacle_to(repair.shown, repair, repairs, policy)
    if verification and verification.status == "refuted":
        repair.held_back = REFUTED
    elif policy.require_verified and (not verification or verification.status != "verified"):
        repair.held_back = "it could not be verified"
    repair.chosen = repair.held_back is None


def _alternatives(repair: Repair) -> dict[Candidate, Verification | None]:
    unsafe = {repair.unsafe: repair.unsafe_verification} if repair.unsafe else {}
    own = repair.shown.edits if repair.shown else None
    return {c: verdict for c, verdict in (repair.choices | unsafe).items() if c.edits != own}


def _finding(inspection: Inspection, repair: Repair, written: bool) -> Finding:
    finding = inspection.describe(repair.hazard, repair.rule, repair.shown)
    held_back = [held_back_note(repair.held_back)] if repair.held_back else []
    return replace(
        finding,
        alternatives=tuple(
            replace(fix_of(inspection.project, candidate), verification=verification)
            for candidate, verification in _alternatives(repair).items()
        ),
        applied=repair.chosen and written,
        verification=repair.verification,
        held_back=repair.held_back,
        notes=(*finding.notes, *held_back),
    )
