"""Which backward passes make up the gradient that each step applies.

Two versions of a loop that agree on this hand every optimizer the same losses, clipped alike.
Since unresolved code may connect any loss to any weight, they must agree on that reading too.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import groupby
from typing import NamedTuple

from autofix.analysis.domain.graph import Node, Storage, ancestors
from autofix.analysis.domain.paths import compatible
from autofix.analysis.training.trace import AbstractTrace, Event, Label, Weight

# A statement, and the round of each loop around it.
_Run = tuple[Label, tuple[int, ...]]


class Accounts(NamedTuple):
    """Each twice: the `zero_grad()` of something unknown may clear everything, or nothing."""

    as_seen: list[Counter[object]]
    at_worst: list[Counter[object]]
    """If every loss reaches every weight."""


def accounts(
    trace: AbstractTrace,
    blurred: frozenset[_Run] = frozenset(),
    unrun: frozenset[_Run] = frozenset(),
) -> Accounts:
    as_seen, at_worst = (
        [_Ledger(trace, reaches_all, clears).account(left_out) for clears in (False, True)]
        for reaches_all, left_out in ((False, blurred | unrun), (True, unrun))
    )
    return Accounts(as_seen, at_worst)


def agree(before: AbstractTrace, after: AbstractTrace) -> bool:
    left_out = past_limits(before, after, kept=1), _beyond_the_end(before, after)
    return accounts(before, *left_out) == accounts(after, *left_out)


def _beyond_the_end(before: AbstractTrace, after: AbstractTrace) -> frozenset[_Run]:
    """A trace that ran out of work lacks the last runs of steps that it has shown before."""
    old, new = ({(e.label, e.rounds) for e in j.of_kind("step", "touch")} for j in (before, after))
    shown = {label for label, _ in old & new}
    lacking = (set() if after.complete else old - new) | (set() if before.complete else new - old)
    return frozenset(each for each in lacking if each[0] in shown)


def past_limits(before: AbstractTrace, after: AbstractTrace, kept: int) -> frozenset[_Run]:
    """One more forward pass meets the limit on calls sooner. From there, the worst case counts.

    The first `kept` runs of each step are compared all the same.
    """
    steps = [*before.of_kind("step", "touch"), *after.of_kind("step", "touch")]
    runs: dict[Label, dict[_Run, None]] = {}
    for each in steps:
        runs.setdefault(each.label, {})[each.label, each.rounds] = None
    first = {run for each in runs.values() for run in list(each)[:kept]}
    return frozenset((e.label, e.rounds) for e in steps if e.is_past_limits) - first


def learners(
    trace: AbstractTrace, left_out: frozenset[_Run]
) -> dict[Label, list[list[Weight | None]]]:
    """For each run of each step: its weights in a fixed order, with None where no gradient came."""
    ledger, found = _Ledger(trace, False, True), dict[Label, list[list[Weight | None]]]()
    for event in trace.of_kind("step", "touch"):
        if (event.label, event.rounds) in left_out:
            continue
        fed = [
            weight if any(e.kind == "backward" for e in ledger.since_clear(event, weight)) else None
            for weight in ledger.ordered(event)
        ]
        found.setdefault(event.label, []).append(fed)
    return found


def sources(trace: AbstractTrace) -> dict[Event, list[Event]]:
    """For each step: the backward passes that are seen to feed it."""
    ledger = _Ledger(trace, False, True)
    return {
        step: [
            each
            for weight in ledger.ordered(step)
            for each in ledger.since_clear(step, weight)
            if each.kind == "backward"
        ]
        for step in trace.of_kind("step")
    }


class Unaveraged(NamedTuple):
    """A step whose gradient `DistributedDataParallel` would leave different on each rank."""

    step: Event
    backward: Event
    earlier: Event
    """The pass that has used up the averaging."""
    uses: frozenset[Node]
    """Where the later pass meets the step's weights. To compute those again would cure it."""


def unaveraged(trace: AbstractTrace) -> list[Unaveraged]:
    """Only the first backward pass that reaches a model after its forward pass is averaged.

    That pass averages all that has accumulated, so the last one before a step decides.
    """
    ledger, found = _Ledger(trace, False, True), dict[tuple[Event, Event, Event], set[Node]]()
    passes, uses = trace.of_kind("backward"), cache(_uses_by_leaf)
    for step in trace.of_kind("step"):
        # An optimizer that is tied to no model may hold any that no other optimizer has.
        for weight in ledger.ordered(step) or trace.leaves.keys() - ledger.stepped:
            last = next((e for e in ledger.since_clear(step, weight) if e.kind == "backward"), None)
            is_bare = type(weight) is Storage and not weight.parameter
            if last is None or is_bare or _averages_by_itself(last):
                continue
            before = (
                e
                for e in reversed(passes[: passes.index(last)])
                if compatible(e.path_condition, last.path_condition)
            )
            earlier = next((e for e in before if ledger.affects(e, weight)), None)
            nodes = uses(last).get(trace.leaves[weight], set())
            made = (trace.made_at.get(node, last.at.end) for node in nodes)
            if earlier is not None and max(made, default=0) <= earlier.at.end:
                found.setdefault((step, last, earlier), set()).update(nodes)
    return [Unaveraged(*events, frozenset(nodes)) for events, nodes in found.items()]


def _averages_by_itself(backward: Event) -> bool:
    """Lightning prepares the averaging anew for each `manual_backward`."""
    return getattr(getattr(backward.node, "func", None), "attr", "") == "manual_backward"


def _uses_by_leaf(backward: Event) -> dict[object, set[Node]]:
    found: dict[object, set[Node]] = {}
    for node in ancestors(backward.starts):
        for parent in node.parents:
            if parent.leaf:
                found.setdefault(parent.leaf, set()).add(node)
    return found


class _Ledger:
    def __init__(self, trace: AbstractTrace, reaches_all: bool, clears_all: bool) -> None:
        self.trace, self.reaches_all, self.clears_all = trace, reaches_all, clears_all
        self.events = trace.of_kind("backward", "clear", "touch", "step", "rescale")
        self.stepped = frozenset().union(*(e.weights or () for e in trace.of_kind("step")))
        self.order = {weight: position for position, weight in enumerate(trace.leaves)}
        self.positions = {event: position for position, event in enumerate(self.events)}
        self.mark = cache(self._mark)
        self.affected = cache(self._affected)

    def account(self, left_out: frozenset[_Run]) -> Counter[object]:
        found: Counter[object] = Counter()
        for event in self.trace.of_kind("step", "touch"):
            if (event.label, event.rounds) not in left_out:
                sums = frozenset(self._sum(event, weight) for weight in self.affected(event) or ())
                found[self.mark(event), sums] += 1
        return found

    def ordered(self, event: Event) -> list[Weight]:
        weights = self.order.keys() & (self.affected(event) or ())
        return sorted(weights, key=self.order.__getitem__)

    def affects(self, event: Event, weight: Weight) -> bool:
        affected = self.affected(event)
        return affected is None or weight in affected

    def since_clear(self, event: Event, weight: Weight) -> Iterator[Event]:
        """Latest first. Before the first call of a function comes the end of another."""
        position = self.positions[event]
        earlier = self.events[:position][::-1]
        if self.trace.repeats and not event.at.loops and event.at.frame.function:
            earlier += self.events[position:][::-1]
        for each in earlier:
            if compatible(each.path_condition, event.path_condition) and self.affects(each, weight):
                if each.kind == "clear" and each.path_condition <= event.path_condition:
                    return
                yield each

    def _sum(self, event: Event, weight: Weight) -> tuple[object, ...]:
        """Backward passes add up in any order. What precedes the first has nothing to act on."""
        found = [each for each in self.since_clear(event, weight) if each.kind != "step"]
        while found and found[-1].kind != "backward":
            found.pop()
        runs = groupby(found, lambda each: each.kind)
        return tuple(tuple(sorted(map(self.mark, run))) for _, run in runs)

    def _mark(self, event: Event) -> tuple[Label, tuple[int, ...], int]:
        modes = [
            key for key, _ in event.at.modes if key in self.stepped or type(key) is not Storage
        ]
        return event.label, event.rounds, len(modes) * (event.kind == "backward")

    def _affected(self, event: Event) -> frozenset[Weight] | None:
        """None stands for all."""
        weights = event.weights
        if event.kind == "backward":
            if self.reaches_all or not event.starts:  # The analysis has lost its graph.
                return weights
            leaves = {node.leaf for node in ancestors(event.starts)}
            reached = {weight for weight, leaf in self.trace.leaves.items() if leaf in leaves}
            return frozenset(reached if weights is None else reached & weights)
        is_known = weights and (weights & self.stepped or weights <= self.trace.leaves.keys())
        if is_known or event.kind in ("step", "rescale"):
            return weights
        if event.kind == "clear":
            return None if self.clears_all else frozenset()
        # Gradients are clipped for the step that follows.
        later = self.events[self.positions[event] :]
        return next((each.weights for each in later if each.kind == "step"), frozenset())
