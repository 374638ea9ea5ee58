"""How two records of a training loop differ. Needs no torch, so the tool uses it as well."""

from __future__ import annotations

import math
from typing import Iterator

from autofix.portable.sketches import FLOOR, Sketch, gap, gaps
from autofix.portable.training.record import Record, Sketches, Step

# A repair may sum in another order, so it may be this many times as far off as rounding.
SLACK = 2


def has_gradients(record: Record) -> bool:
    """Whether the run gave finite gradients to compare."""
    found = [each for step in record.steps for each in step.gradients.values() if each]
    found = found or [each for each in record.gradients.values() if each]
    return bool(found) and not any(each.not_finite for each in found)


def difference(expected: Record, actual: Record) -> str | None:
    """The most telling thing that differs."""
    checks = (missing_update, lost_gradient, leak, _other_steps, _other_updates, _other_leftovers)
    return next(filter(None, (check(expected, actual) for check in checks)), None)


def _steps_of(record: Record, optimizer: int) -> list[Step]:
    return [step for step in record.steps if step.optimizer == optimizer]


def _pairs(expected: Record, actual: Record) -> Iterator[tuple[int, Step, Step]]:
    """Each step with its twin, and its number among those of its optimizer."""
    for optimizer in range(len(expected.optimizers)):
        twins = zip(_steps_of(expected, optimizer), _steps_of(actual, optimizer))
        yield from ((number, *pair) for number, pair in enumerate(twins, 1))


def _name(record: Record, key: str) -> str:
    return record.names.get(key, "a weight")


def is_regrouped(expected: Record, actual: Record) -> bool:
    """Whether the versions have other optimizers or weights, so that no step has a twin."""
    return (
        len(expected.optimizers) != len(actual.optimizers)
        or not expected.weights.keys() <= actual.weights.keys()
        or any(a.gradients.keys() != b.gradients.keys() for _, a, b in _pairs(expected, actual))
    )


def missing_update(expected: Record, actual: Record) -> str | None:
    for optimizer, name in enumerate(expected.optimizers):
        if _steps_of(expected, optimizer) and not _steps_of(actual, optimizer):
            return f"{name} never steps"
    for key in sorted(expected.updates.keys() - actual.updates.keys()):
        return f"{_name(expected, key)} is no longer updated"
    return None


def _learning(record: Record) -> list[str]:
    gradients = [step.gradients for step in record.steps] or [record.gradients]
    return list(dict.fromkeys(key for each in gradients for key in each if each[key]))


def lost_gradient(expected: Record, actual: Record) -> str | None:
    learning = set(_learning(actual))
    lost = [key for key in _learning(expected) if key not in learning]
    if not lost or (not expected.steps and expected.updates.keys() & lost):
        return None
    others = f" and {len(lost) - 1} more get" if lost[1:] else " gets"
    return f"{_name(expected, lost[0])}{others} no gradient"


def starved(expected: Record, actual: Record) -> tuple[str, bool] | None:
    """A weight that lacks a gradient at some steps, and whether it has one at the first alone."""
    lacking: dict[str, None] = {}
    later: set[str] = set()
    for number, wanted, got in _pairs(expected, actual):
        lacking.update({k: None for k, g in wanted.gradients.items() if g and not got.gradients[k]})
        later |= {key for key, each in got.gradients.items() if each and number > 1}
    for key in sorted(lacking, key=later.__contains__):
        return _name(expected, key), key not in later
    return None


def leak(expected: Record, actual: Record) -> str | None:
    """A loss whose gradient is in a step of `actual`, on top of those in its twin."""
    for _, wanted, got in _pairs(expected, actual):
        if len(got.sources) > len(wanted.sources) and _unlike(wanted.gradients, got.gradients):
            extra = [actual.passes[n] for n in got.sources]
            for loss in (expected.passes[n].loss for n in wanted.sources):
                extra.remove(min(extra, key=lambda each: abs(each.loss - loss)))
            name = expected.optimizers[wanted.optimizer]
            return f"the gradient of the backward pass at {extra[0].place} leaks into {name}"
    return None


def has_same_losses(expected: Record, actual: Record) -> bool:
    wanted, got = (sorted(each.loss for each in record.passes) for record in (expected, actual))
    close = (math.isclose(a, b, rel_tol=SLACK * 1e-4) for a, b in zip(wanted, got))
    return len(wanted) == len(got) and all(close)


def _unlike(wanted: Sketches, got: Sketches) -> str | None:
    ours, theirs = ({key: [each.get(key, Sketch())] for key in wanted} for each in (wanted, got))
    return next((key for key, each in gaps(ours, theirs, FLOOR).items() if each > SLACK), None)


def _change(wanted: Sketch, got: Sketch) -> str:
    norms = [f"{each.norm:.4g}" for each in (got, wanted)]
    if norms[0] == norms[1]:
        return "has another direction"
    return f"has norm {norms[0]} instead of {norms[1]}"


def _other_steps(expected: Record, actual: Record) -> str | None:
    for optimizer, name in enumerate(expected.optimizers):
        wanted, got = (len(_steps_of(each, optimizer)) for each in (expected, actual))
        if wanted != got:
            own = name or actual.optimizers[optimizer]
            return f"the number of steps of {own} is {got} instead of {wanted}"
    for number, one, other in _pairs(expected, actual):
        where = f"at step {number} of {expected.optimizers[one.optimizer]}"
        if key := _unlike(one.gradients, other.gradients):
            change = _change(one.gradients[key], other.gradients.get(key, Sketch()))
            return f"{where}, the gradient of {_name(expected, key)} {change}"
        for key in (key for key, ways in one.paths.items() if ways != other.paths.get(key)):
            return f"{where}, the losses reach {_name(expected, key)} by other ways"
        if one.settings != other.settings:
            return f"{where}, the learning rate or another setting differs"
        if one.moved and not other.moved:
            return f"{where}, no weight moves"
    return None


def _other_updates(expected: Record, actual: Record) -> str | None:
    for key, update in actual.updates.items():
        if key in expected.weights:
            wanted, size = expected.updates.get(key, Sketch()), expected.weights[key].norm
            # A weight that is moved and put back is left with rounding error, or with none.
            if gap(wanted, update, FLOOR * size) > SLACK:
                name = _name(expected if wanted else actual, key)
                return f"the update of {name} outside any optimizer {_change(wanted, update)}"
    return None


def _other_leftovers(expected: Record, actual: Record) -> str | None:
    """Where nothing steps, the gradients that are left are the result."""
    wanted = {k: each for k, each in expected.gradients.items() if k not in expected.updates}
    if not expected.steps and (key := _unlike(wanted, actual.gradients)):
        change = _change(wanted[key], actual.gradients.get(key, Sketch()))
        return f"the gradient of {_name(expected, key)} {change}"
    return None
