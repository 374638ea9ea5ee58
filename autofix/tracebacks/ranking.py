"""Rank what reading and the search found, and say which of it explains the error."""

from collections.abc import Iterable, Sequence

from autofix.hazard import Hazard
from autofix.tracebacks import likelihood
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.likelihood import Account
from autofix.tracebacks.search.overwritten import AT_THE_SAVE
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.suspect import RIVAL, Suspect
from autofix.tracebacks.search.suspects import suspects_at, suspects_of
from autofix.tracing.hazards import with_saves

# No suspect of the search can rival this. Less than these is too little to claim, and to mention.
BEYOND_DOUBT, ENOUGH, WORTH_LISTING = 3.5, 0.035, 0.007
CLEAR = 0.3
"""The share of all the weight that the causes must have."""
MAX_COUNTED, MAX_LISTED = 8, 3


def ranked(
    failure: Failure, reach: Reach, read: Iterable[tuple[Hazard, Sequence[Account]]]
) -> list[Suspect]:
    """The likeliest first. Where both have a write, reading's hazard stands: it knows more."""
    weighed = [Suspect(likelihood.weight(failure, reach, own), hazard) for hazard, own in read]
    # Backward starts at the end, so of two like bugs it meets the later first.
    found = [each for each in weighed if each.weight][::-1]
    if not _is_settled(reach, found):
        # Without a frame, nothing says that the code which reading resolves is that which ran.
        to_beat = RIVAL * max(map(_weight, found), default=0.0) * bool(reach.stack.running)
        searched: list[Suspect] = []
        for new in sorted(suspects_of(reach, failure, to_beat), key=_weight, reverse=True):
            if not any(_is_same(each.hazard, new.hazard) for each in searched):
                searched.append(new)
        unfit = [e for e in weighed if not e.weight and e.hazard.kind == failure.kind]
        found = _merged([*found, *(each for each in unfit if not each.hazard.silent)], searched)
    elif (cause := max(found, key=_weight).hazard).kind == "saved" and not cause.is_of_a_loop:
        there = suspects_at(reach, failure, cause.write.span)
        found = _merged(found, [each for each in there if _is_same(cause, each.hazard)][:1])
    return sorted(
        (each for each in found if each.weight >= WORTH_LISTING), key=_weight, reverse=True
    )


def _is_settled(reach: Reach, read: list[Suspect]) -> bool:
    """One write of the user's own is beyond the reach of any suspect of the search."""
    bound = BEYOND_DOUBT * (AT_THE_SAVE if reach.program.save_places else 1)
    sure = [each.hazard for each in read if each.weight >= bound]
    return len(sure) == 1 and sure[0].write.form != "call"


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


def causes_among(suspects: Sequence[Suspect]) -> list[Suspect]:
    """The one that stands clear, or the few that the evidence cannot tell apart. Else none."""
    if not suspects or suspects[0].weight < (ENOUGH if not _is_alone(suspects) else 0):
        return []
    rivals = [each for each in suspects if each.weight >= suspects[0].weight * RIVAL]
    # Each bug that reading followed to this very backward pass breaks it.
    mistakes = {_mistake(each.hazard) for each in rivals if each.weight < BEYOND_DOUBT}
    outweighs = sum(map(_weight, rivals)) >= CLEAR * sum(map(_weight, suspects[:MAX_COUNTED]))
    return rivals if outweighs and len(mistakes) <= MAX_LISTED else []


def _is_alone(suspects: Sequence[Suspect]) -> bool:
    """Nothing else fits, and a save is known. Its weight is low only for how it is reached."""
    return len(suspects) == 1 and bool(suspects[0].hazard.saves)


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
