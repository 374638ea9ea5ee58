"""`autofix apply`: plan the fixes, ask about them if wanted, and write them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from autofix.config.budget import Budget
from autofix.findings import Finding, Report, Texts, held_back_note
from autofix.pipeline.inspection import Inspection
from autofix.pipeline.plan import Policy, Repair, plan
from autofix.pipeline.scheduler import Progress
from autofix.pipeline.verifier import WorkerVerifier
from autofix.pipeline.writer import Writer, save_fixes
from autofix.source import atomic
from autofix.source.edits import TextEdit
from autofix.verify.client import Worker

Confirm = Callable[[Finding, Texts], bool]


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

    def policy(self, inspection: Inspection) -> Policy:
        return Policy(frozenset(inspection.files), self.unsafe_fixes, self.require_verified)


def fix(
    inspection: Inspection, worker: Worker | None, choices: Choices, progress: Progress
) -> Report:
    verifier = WorkerVerifier(inspection.project, worker, choices.budget) if worker else None
    policy = replace(choices.policy(inspection), wanted=choices.only)
    repairs = plan(inspection.claimed, inspection.candidates, policy, verifier, progress)
    return carry_out(inspection, repairs, choices)


def carry_out(inspection: Inspection, repairs: list[Repair], choices: Choices) -> Report:
    """Write the chosen fixes. The report has a finding for each repair, in order."""
    for repair in repairs:
        repair.chosen &= choices.only is None or repair.hazard.key in choices.only
    if choices.confirm is not None:
        _ask(inspection, repairs, choices.confirm)
    save = choices.save if choices.write else None
    patch = save_fixes(inspection.project, repairs, save, inspection.analysis.errors)
    return inspection.report([_finding(inspection, each, choices.write) for each in repairs], patch)


def _ask(inspection: Inspection, repairs: list[Repair], confirm: Confirm) -> None:
    answers: dict[tuple[TextEdit, ...], bool] = {}
    for repair in repairs:
        if repair.chosen and repair.shown is not None:
            # Several findings can have one and the same fix.
            edits = repair.shown.edits
            if edits not in answers:
                finding = _finding(inspection, repair, written=False)
                answers[edits] = confirm(finding, inspection.texts_for([finding]))
            if not answers[edits]:
                repair.chosen, repair.held_back = False, "it was declined"


def _finding(inspection: Inspection, repair: Repair, written: bool) -> Finding:
    finding = inspection.describe(repair.hazard, repair.rule, repair.shown)
    held_back = [held_back_note(repair.held_back)] if repair.held_back else []
    return replace(
        finding,
        applied=repair.chosen and written,
        verification=repair.verification,
        held_back=repair.held_back,
        notes=(*finding.notes, *held_back),
    )
