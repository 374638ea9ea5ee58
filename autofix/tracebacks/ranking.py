"""Rank what reading and the search found, and say which of it explains the error."""

from collections.abc import Iterable, Sequence

from autofix.hazard import Hazard
from autofix.tracebacks import likelihood
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.likelihood import Account
from autofix.tracebacks.search import suspects
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.stack import OFF_THE_GRAPH
from autofix.tracebacks.search.suspect import RIVAL, Suspect
from autofix.tracing.hazards import with_saves

# No suspect of the search can rival this. Less than these is too little to claim, and to mention.
BEYOND_DOUBT, ENOUGH, WORTH_LISTING = 3.5, 0.035, 0.007
CLEAR = 0.3
"""The share of all the weight that the causes must have."""
MAX_COUNTED, MAX_LISTED = 8, 3


def ranked(
    failure: Failure,
    reach: Reach,
    near: list[Suspect],
    read: Iterable[tuple[Hazard, Sequence[Account]]],
) -> list[Suspect]:
    """The likeliest first. Where both have a write, reading's hazard stands: it knows more."""
    # Backward starts at the end, so of two like bugs it meets the later first.
    weighed = [Suspect(likelihood.weight(failure, reach, own), h) for h, own in read][::-1]
    found = list(near)
    if suspects.may_be_farther(reach, failure, [*near, *weighed]):
        paths = {each.hazard.write.span.path for each in weighed if each.weight}
        found += suspects.farther(reach, failure, paths)
    searched: list[Suspect] = []
    for new in sorted(found, key=_weight, reverse=True):
        if not any(_is_same(each.hazard, new.hazard) for each in searched):
            searched.append(new)
    unfit = [e for e in weighed if not e.weight and e.hazard.kind == failure.kind]
    known = [*filter(_weight, weighed), *(each for each in unfit if not each.hazard.silent)]
    listed = (each for each in _merged(known, searched) if each.weight >= WORTH_LISTING)
    placed = (each._replace(is_elsewhere=_is_elsewhere(reach, each)) for each in listed)
    return sorted(placed, key=_weight, reverse=True)


def _is_elsewhere(reach: Reach, suspect: Suspect) -> bool:
    """As a write in an old cell of a notebook is, or one before an earlier backward pass."""
    hazard = suspect.hazard
    if suspect.weight >= BEYOND_DOUBT or hazard.kind != "saved" or hazard.is_of_a_loop:
        return False
    sites = [reach.site_at(each.span) for each in hazard.saves]
    return bool(sites) and all(e and reach.stack.graph_weight(e) == OFF_THE_GRAPH for e in sites)


def _merged(read: list[Suspect], searched: list[Suspect]) -> list[Suspect]:
    found = list(read)
    for new in searched:
        same = (n for n, each in enumerate(read) if _is_same(each.hazard, new.hazard))
        if (position := next(same, None)) is None:
            found.append(new)
        else:
            old = read[position]
            weight = max(old.weight, new.weight) + min(old.weight, new.weight) / 2
            found[position] = Suspect(weight, _joined(old.hazard, new.hazard), new.in_package)
    return found


def _joined(read: Hazard, searched: Hazard) -> Hazard:
    """Reading takes an unresolved call to save nothing, and a patch must not count on that."""
    unresolved = (s for s in searched.saves if s.operation == s.stack[-1].callee)
    is_copied = read.saves and not read.is_of_a_loop
    return with_saves(read, (s for s in unresolved if s.role == "input")) if is_copied else read


def causes_among(found: Sequence[Suspect], coverage: float) -> list[Suspect]:
    """The one that stands clear, or the few that the evidence cannot tell apart. Else none.

    Only the share `coverage` of all suspects may have been found.
    """
    if not found or found[0].weight < ENOUGH or found[0].is_elsewhere:
        return []
    rivals = [e for e in found if e.weight >= found[0].weight * RIVAL and not e.is_elsewhere]
    # Each bug that reading followed to this very backward pass breaks it.
    mistakes = {_mistake(each.hazard) for each in rivals if each.weight < BEYOND_DOUBT}
    own = sum(map(_weight, rivals)) * coverage
    rest = (each for each in found[:MAX_COUNTED] if each not in rivals)
    others = sum(map(_weight, rest)) + ENOUGH * (1 - coverage)
    outweighs = own >= CLEAR * (own + others)
    return rivals if outweighs and len(mistakes) <= MAX_LISTED else []


def _weight(suspect: Suspect) -> float:
    return suspect.weight


def _is_same(first: Hazard, second: Hazard) -> bool:
    one, other = first.write, second.write
    if one.configured and other.configured and one.configured[:2] == other.configured[:2]:
        return True
    return one.span[:3] == other.span[:3] and not (one.configured and other.configured)


def _mistake(hazard: Hazard) -> object:
    """A function's writes to one variable are one mistake, as are those whose saves are seen."""
    write = hazard.write
    function = write.stack[-1].function if write.stack else ""
    name = "all" if write.updates_weights or not hazard.condition else hazard.effects.name
    return write.configured or (write.span.path, function, name or write.span)
