"""Decide from a few runs of both versions whether a repaired loop trains as the original meant.

Whoever calls it runs the code, in the worker or as the user's command.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Callable

from autofix.portable.comparing import learning
from autofix.portable.comparing.differences import differences
from autofix.portable.comparing.record import AT_SOURCE, LoopRecord, Setup
from autofix.portable.protocol import AFTER, BEFORE, Status

Runner = Callable[[int, Setup], LoopRecord]
"""Runs a version. It is asked for the same run more than once, so it should remember them."""

PLAIN, SNAPSHOT = Setup(), Setup(snapshot=True)
EXACT = "each update matches the original's, run with a copy of every saved tensor"
WITH_FROZEN_WEIGHTS = "with the weights frozen, each update matches the original's"
WITH_CUT_GRAPH = "each update matches the original's with the carried graph cut"
WITH_BOTH = f"{WITH_FROZEN_WEIGHTS} with the carried graph cut"
ONLY_WITH_SAME_NOISE = "the versions agree only if every random draw gives the same numbers"
ON_PURPOSE = "the loop restores its weights on purpose, so when they are read is part of its method"


@dataclass(frozen=True)
class LoopVerdict:
    status: Status
    reason: str
    frozen: bool = False
    """The weights had to be frozen for the versions to agree."""
    by_structure: bool = False
    """It was refuted for what reaches which weight, whatever the numbers."""
    fails: bool = False
    """Autograd still refuses the loop, or a repair of ours raised. No stub excuses that."""


def difference(expected: LoopRecord, actual: LoopRecord) -> str | None:
    """The most telling one. To a loop, a gradient of zeros is as good as none."""
    for check in (learning.missing_update, learning.lost_gradient, learning.leak):
        if found := check(expected, actual):
            return found
    return next((str(n) for n in differences(expected, actual) if n.weight == "refutes"), None)


def unfit(run: Runner) -> str | None:
    """Why the original gives nothing to compare with, if it does not."""
    expected = run(BEFORE, SNAPSHOT)
    if expected.error:
        return f"the original could not be run: {expected.error}"
    if expected.cuts and not expected.has_gradients():
        # The gradient through a stale copy of a value can cancel the one through the value.
        expected = run(BEFORE, Setup(snapshot=True, cuts=tuple(expected.cuts[AT_SOURCE])))
    return None if expected.has_gradients() else "the original gave no gradient here"


def reproduces(run: Runner) -> bool:
    """Whether the original fails on a weight that was updated, loudly or not."""
    expected, plain = run(BEFORE, SNAPSHOT), run(BEFORE, PLAIN)
    if plain.error:
        return plain.stale and bool(expected.invalidated or expected.cuts)
    return bool(expected.invalidated) and difference(expected, plain) is not None


def compare(run: Runner, strategy: str | None) -> LoopVerdict:
    """`strategy` is None for a person's repair, which may be of any kind."""
    expected, actual = run(BEFORE, SNAPSHOT), run(AFTER, SNAPSHOT)
    if actual.error:
        return LoopVerdict(
            "refuted", f"the repaired code fails: {actual.error}", fails=bool(strategy)
        )
    if learning.is_regrouped(expected, actual):
        regrouped = LoopVerdict("unverified", "the two versions build other optimizers or weights")
        return _by_itself(run, strategy) or regrouped
    outcome = _against_references(run, strategy)
    alone = _by_itself(run, strategy)
    if outcome.status == "refuted" and outcome.by_structure:
        return replace(outcome, fails=bool(alone and alone.fails))
    return alone or outcome


def _by_itself(run: Runner, strategy: str | None) -> LoopVerdict | None:
    """The repaired code must run as it is, and need no snapshots."""
    actual, plain = run(AFTER, SNAPSHOT), run(AFTER, PLAIN)
    if plain.stale and strategy and _fails_in_a_later_loop(run(BEFORE, PLAIN), plain, actual):
        return LoopVerdict("unverified", f"the loop now runs, and a later one fails: {plain.error}")
    if plain.stale and strategy and _fails_before_training(run(BEFORE, PLAIN), plain, actual):
        return LoopVerdict("unverified", f"another write stands in the way: {plain.error}")
    if plain.error:
        return LoopVerdict(
            "refuted",
            f"the repaired code fails: {plain.error}",
            fails=plain.stale or bool(strategy),
        )
    problem = difference(actual, plain)
    if problem and actual.invalidated:
        hidden = "a weight is still overwritten before `backward()` reads it, unseen by autograd"
        return LoopVerdict("refuted", f"{hidden}: {problem}")
    return LoopVerdict("unverified", "two runs of the repaired code differ") if problem else None


def _fails_in_a_later_loop(original: LoopRecord, repaired: LoopRecord, whole: LoopRecord) -> bool:
    """The run got through all rounds of the loop that failed, and never comes back to it."""
    places = [each.place for each in whole.passes]
    ends = range(len(original.passes), min(len(repaired.passes), len(places)))
    rounds = (places[:end] for end in ends if set(places[:end]).isdisjoint(places[end:]))
    return any(len(set(each)) < len(each) for each in rounds)


def _fails_before_training(original: LoopRecord, repaired: LoopRecord, whole: LoopRecord) -> bool:
    """Both versions fail in one pass, before any update, and the repair reads no stale weight."""
    is_same = len(original.passes) == len(repaired.passes)
    return is_same and not (original.steps or original.updates or whole.invalidated)


def _against_references(run: Runner, strategy: str | None) -> LoopVerdict:
    expected, actual = run(BEFORE, SNAPSHOT), run(AFTER, SNAPSHOT)
    inexact = difference(expected, actual)
    if expected.probes or (inexact and expected.restores):
        broken = learning.missing_update(expected, actual)
        broken = broken or learning.lost_gradient(expected, actual)
        return _refuted(broken, True) if broken else LoopVerdict("unverified", ON_PURPOSE)
    if not expected.has_gradients() and not actual.has_gradients():
        return _refuted("every gradient is zero", True)
    if inexact is None:
        return LoopVerdict("verified", EXACT)
    # Cutting at the source also changes the first step, so it comes last.
    kinds = sorted(expected.cuts, key=AT_SOURCE.__eq__)
    cuts = list(dict.fromkeys(tuple(expected.cuts[kind]) for kind in kinds))
    for each in cuts:
        if difference(run(BEFORE, Setup(snapshot=True, cuts=each)), actual) is None:
            return _still_learning(expected, actual) or LoopVerdict("verified", WITH_CUT_GRAPH)
    by_hand = tuple(expected.updates)
    frozen = Setup(snapshot=True, frozen=True, jittered=by_hand)
    wanted, got = run(BEFORE, frozen), run(AFTER, frozen)
    if wanted.error or got.error or not (cuts or wanted.has_gradients()):
        return LoopVerdict("unverified", "the loop does not run with its weights frozen")
    # A live run shows an update that frozen weights would turn into no change.
    missing = learning.missing_update(expected, actual)
    for each in () if missing else ((), *cuts):
        reference = run(BEFORE, replace(frozen, cuts=each))
        if reference.has_gradients() and difference(reference, got) is None:
            if strategy == "reorder":
                return LoopVerdict("refuted", f"a reorder must keep every gradient, but {inexact}")
            agreed = LoopVerdict(
                "verified", WITH_BOTH if each else WITH_FROZEN_WEIGHTS, frozen=True
            )
            return (_still_learning(wanted, got) if each else None) or agreed
    if missing:
        return _refuted(missing, True)
    if cuts:
        return _carried(wanted, run(BEFORE, replace(frozen, cuts=cuts[0])), got, strategy)
    return _shared(wanted, got, strategy)


def _refuted(reason: str, by_structure: bool = False) -> LoopVerdict:
    return LoopVerdict("refuted", reason, by_structure=by_structure)


def _still_learning(expected: LoopRecord, actual: LoopRecord) -> LoopVerdict | None:
    """A cut graph is right only if it leaves every weight a way to learn."""
    if lost := learning.lost_gradient(expected, actual):
        return _refuted(lost, True)
    starved = learning.starved(expected, actual)
    if starved is None:
        return None
    name, only_at_first = starved
    if only_at_first and expected.stuck:
        return _refuted(f"{name} gets no gradient after the first step", True)
    if only_at_first or expected.stuck:
        return LoopVerdict("unverified", f"{name} now gets a gradient only where a sequence starts")
    return None


def _shared(wanted: LoopRecord, got: LoopRecord, strategy: str | None) -> LoopVerdict:
    """Why a repair of the order of the steps matches no reference."""
    broken = learning.lost_gradient(wanted, got) or learning.leak(wanted, got)
    if broken:
        return _refuted(broken, True)
    own = learning.leak(got, wanted)
    if own and strategy is None and learning.has_same_losses(wanted, got):
        return LoopVerdict("unverified", f"in the original {own}, and the repair changes that too")
    return _refuted(f"with the weights frozen, {difference(wanted, got)}")


def _carried(
    whole: LoopRecord, cut: LoopRecord, got: LoopRecord, strategy: str | None
) -> LoopVerdict:
    """Why a repair of a carried graph matches no reference."""
    if lost := learning.lost_gradient(whole, got):
        return _refuted(lost, True)
    is_alike = len(cut.steps) == len(got.steps)
    if is_alike and (leak := learning.leak(whole, got)):
        return _refuted(leak, True)
    problem = difference(cut, got)
    if whole.dated and (strategy or (is_alike and learning.has_same_losses(cut, got))):
        return _refuted(f"against the original with the carried graph cut, {problem}")
    # To reset the state, or to step once for a whole sequence, can be what was meant.
    return LoopVerdict("unverified", f"it does more than cut the carried graph: {problem}")
