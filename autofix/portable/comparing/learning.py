"""Which losses train which weights in two records of a loop, whatever the numbers are."""

from __future__ import annotations

import math

from autofix.portable.comparing.differences import gradients, judged
from autofix.portable.comparing.record import LoopRecord
from autofix.portable.comparing.sketches import SLACK
from autofix.portable.comparing.twins import twin_optimizer, twin_steps


def is_regrouped(expected: LoopRecord, actual: LoopRecord) -> bool:
    """Whether the versions have other optimizers or weights, so that no step has a twin."""
    ours, theirs = ([sorted(n.weights) for n in each.optimizers] for each in (expected, actual))
    return sorted(ours) != sorted(theirs) or not expected.weights.keys() <= actual.weights.keys()


def missing_update(expected: LoopRecord, actual: LoopRecord) -> str | None:
    for number, optimizer in enumerate(expected.optimizers):
        twin = twin_optimizer(expected, actual, number)
        if expected.steps_of(number) and not actual.steps_of(twin):
            return f"{optimizer.name} never steps"
    for key in sorted(expected.updates.keys() - actual.updates.keys()):
        return f"{expected.name(key)} is no longer updated"
    return None


def _learning(record: LoopRecord) -> list[str]:
    tables = [step.gradients for step in record.steps] or [record.gradients]
    return list(dict.fromkeys(key for each in tables for key in each if each[key]))


def lost_gradient(expected: LoopRecord, actual: LoopRecord) -> str | None:
    learning = set(_learning(actual))
    lost = [key for key in _learning(expected) if key not in learning]
    if not lost or (not expected.steps and expected.updates.keys() & lost):
        return None
    others = f" and {len(lost) - 1} more get" if lost[1:] else " gets"
    return f"{expected.name(lost[0])}{others} no gradient"


def starved(expected: LoopRecord, actual: LoopRecord) -> tuple[str, bool] | None:
    """A weight that lacks a gradient at some steps, and whether it has one at the first alone."""
    lacking: list[str] = []
    later: set[str] = set()
    for number, wanted, got in twin_steps(expected, actual):
        lacking += [
            key for key, each in wanted.gradients.items() if each and not got.gradients.get(key)
        ]
        later |= {key for key, each in got.gradients.items() if each and number > 1}
    for key in sorted(lacking, key=later.__contains__):
        return expected.name(key), key not in later
    return None


def leak(expected: LoopRecord, actual: LoopRecord) -> str | None:
    """A loss whose gradient is in a step of `actual`, on top of those in its twin."""
    for _, wanted, got in twin_steps(expected, actual):
        found = judged(gradients(expected, actual, wanted.gradients, got.gradients))
        if len(got.sources) > len(wanted.sources) and any(n.weight == "refutes" for n in found):
            extra = [actual.passes[n] for n in got.sources]
            for loss in (expected.passes[n].loss for n in wanted.sources):
                extra.remove(min(extra, key=lambda each: abs(each.loss - loss)))
            name = expected.optimizers[wanted.optimizer].name
            return f"the gradient of the backward pass at {extra[0].place} leaks into {name}"
    return None


def has_same_losses(expected: LoopRecord, actual: LoopRecord) -> bool:
    wanted, got = (sorted(each.loss for each in record.passes) for record in (expected, actual))
    close = (math.isclose(a, b, rel_tol=SLACK * 1e-4) for a, b in zip(wanted, got))
    return len(wanted) == len(got) and all(close)
