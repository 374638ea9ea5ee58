"""Combine what the entry points found into one hazard for each write."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from autofix.analysis import guesses
from autofix.analysis.interpreter.outcome import Outcome, Suspicion, Visit, distinct
from autofix.analysis.selection.definitions import SCRIPT
from autofix.hazard import Effects, Hazard, Span

WriteKey = tuple[Span, Span | None]


def merge(outcomes: Iterable[Outcome]) -> list[Hazard]:
    visits: dict[WriteKey, list[tuple[Outcome, Visit]]] = defaultdict(list)
    suspicions = []
    for outcome in outcomes:
        suspicions += outcome.suspicions
        for visit in outcome.visits:
            visits[visit.span, visit.configured].append((outcome, visit))
    groups: dict[object, list[Hazard]] = defaultdict(list)
    for suspicion in suspicions:
        write = suspicion.hazard.write
        if not _is_overruled(suspicion, visits.get((write.span, write.configured), [])):
            groups[suspicion.hazard.key].append(suspicion.hazard)
    merged = [_combined(group, visits) for group in groups.values()]
    return sorted(_one_per_flag(merged), key=lambda hazard: hazard.write.span)


def _is_overruled(suspicion: Suspicion, visits: list[tuple[Outcome, Visit]]) -> bool:
    """Real callers know better than made-up arguments."""
    # A test that passes plain data does not show that no user of the function needs a gradient.
    called = [
        (outcome, visit)
        for outcome, visit in visits
        if suspicion.entry in visit.callers
        and (outcome.trains or not _is_a_trial(outcome))
        and not (visit.is_blind or outcome.cut_short)
    ]
    if not called:
        return False
    if suspicion.assumed or not suspicion.entry.endswith(".forward"):
        return not any(_leaves_it_open(suspicion, *each) for each in called)
    # A model can be trained by unresolved code, unless the project shows how it is used.
    return all((o.trains or visit.frozen) and not visit.differentiable for o, visit in called)


def _leaves_it_open(suspicion: Suspicion, caller: Outcome, visit: Visit) -> bool:
    """A caller without a backward pass clears no public function of a warning that it bears out."""
    is_public = not suspicion.entry.rpartition(":")[2].rpartition(".")[2].startswith("_")
    is_confirmed = bool(suspicion.hazard.condition) and (visit.invalidates or not suspicion.assumed)
    return is_public and is_confirmed and visit.differentiable and not caller.trains


def _is_a_trial(outcome: Outcome) -> bool:
    """A test, or the demonstration at the end of a package's module."""
    package = os.path.join(os.path.dirname(outcome.path), "__init__.py")
    is_demonstration = outcome.entry_point == SCRIPT and os.path.isfile(package)
    return is_demonstration or guesses.is_test(outcome.path, outcome.entry_point)


def _combined(
    group: list[Hazard],
    visits: dict[WriteKey, list[tuple[Outcome, Visit]]],
) -> Hazard:
    group.sort(
        key=lambda each: (
            each.kind == "saved",
            each.old_release,
            each.condition is not None,
            each.backward is None,
            each.uncalled,
            not each.write.stack or each.write.stack[0].function != "",
            each.write.span[3:],
            len(each.condition or ""),
            len(each.write.stack),
        )
    )
    best = group[0]
    ordered = [save for each in group for save in each.saves]
    seen = [visit for _, visit in visits.get((best.write.span, best.write.configured), [])]
    effects = replace(seen[0].effects) if seen else Effects()
    for other in seen[1:]:
        effects.merge(other.effects)
    # Made-up arguments are no leaves, so only real callers can tell an initialisation.
    called = [visit.effects.setup for visit in seen if visit.callers]
    effects.setup |= bool(called) and all(called)
    return replace(
        best,
        saves=distinct(ordered),
        effects=effects,
    )


def _one_per_flag(hazards: list[Hazard]) -> list[Hazard]:
    """A layer in a `Sequential` is one mistake, however many lines call the container."""
    kept: dict[object, Hazard] = {}
    for hazard in sorted(hazards, key=lambda each: each.condition is not None):
        anonymous = hazard.write.form == "flag" and hazard.effects.target is None
        kept.setdefault((anonymous and hazard.write.configured) or hazard.key, hazard)
    return list(kept.values())
