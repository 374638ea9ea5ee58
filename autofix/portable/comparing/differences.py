"""How two records differ. Whatever the reference has recorded is compared, the earliest first.

The weights of both must have the same keys: see `twins.aligned`.
"""

from __future__ import annotations

import itertools
from dataclasses import replace
from typing import Any, Callable, Iterator, Mapping, Union

from autofix.portable.comparing.record import Record
from autofix.portable.comparing.sketches import Sketch
from autofix.portable.comparing.twins import twin_optimizer, twin_steps
from autofix.portable.comparing.values import (
    ARGUMENT,
    GRADIENT,
    RESULT,
    Difference,
    Noise,
    Pair,
    Value,
)

# Of the largest gradient beside it: what is zero in theory is rounding error in practice.
FLOOR = 1e-6
_NO_COUNTERPART = "has no counterpart in the fixed code"
# Values to compare, and what differs whatever the values are.
_Found = Iterator[Union[Pair, Difference]]


def differences(
    expected: Record[Any], actual: Record[Any], control: Callable[[], Record[Any]] | None = None
) -> Iterator[Difference]:
    """`control` runs the reference again, to show how large its rounding errors get."""
    noise = None if control is None else Noise(lambda: pairs(expected, control()))
    return judged(pairs(expected, actual), noise)


def judged(found: _Found, noise: Noise | None = None) -> Iterator[Difference]:
    for each in found:
        if isinstance(each, Difference):
            yield replace(each, weight="unfit") if noise and noise.explains(each) else each
        elif difference := each.wanted.difference(each, noise):
            yield difference


def pairs(expected: Record[Any], actual: Record[Any]) -> _Found:
    for part in (_passes, _steps, _updates, _results, _reads, _final_weights, _leftovers):
        yield from part(expected, actual)


def gradients(
    expected: Record[Any],
    actual: Record[Any],
    wanted: Mapping[str, Value],
    got: Mapping[str, Value],
    when: str = "",
) -> _Found:
    """`when` are words to follow each label."""
    floor = FLOOR * max((each.norm for each in wanted.values()), default=0.0)
    for key in (each for each in {**wanted, **got} if each in expected.weights):
        one, other, name = wanted.get(key), got.get(key), expected.name(key)
        label = f"{GRADIENT} {name}{when}"
        if key in expected.scaffolding and not (key in actual.weights and (one or other)):
            continue  # It is gone, or was overwritten whole.
        if key not in actual.weights and name not in actual.results:
            yield Difference(label, _NO_COUNTERPART, "doubts")
        elif one is not None and other is not None:
            yield Pair(label, one, other, floor)
        elif one or other:
            yield Difference(label, f"is {other} instead of {one}")
        elif other is None:
            yield Difference(label, "is None, and the original's is zero here", "doubts")


def _passes(expected: Record[Any], actual: Record[Any]) -> _Found:
    ours, theirs = (
        [p for p in each.passes if p.gradients is not None] for each in (expected, actual)
    )
    for number, (one, other) in enumerate(zip(ours, theirs), 1):
        which, wanted, got = f"backward pass {number}", one.gradients or {}, other.gradients or {}
        yield from _in_turn(f"the loss of {which}", one.losses, other.losses, 0.0)
        yield from _in_turn(f"{GRADIENT} an input of {which}", one.returned, other.returned, FLOOR)
        yield from gradients(expected, actual, wanted, got, f" in {which}")
        for key in (each for each in got if each not in expected.weights):
            yield Difference(f"{GRADIENT} {actual.name(key)} in {which}", "is new")
    # A run that failed, or was killed, says nothing of how far it would have gone.
    shorter = expected if len(ours) < len(theirs) else actual
    if len(ours) != len(theirs) and shorter.has_ended:
        yield Difference(
            "the number of backward passes", f"is {len(theirs)} instead of {len(ours)}"
        )


def _in_turn(label: str, wanted: list[Sketch], got: list[Sketch], floor: float) -> _Found:
    floor *= max((each.norm for each in wanted), default=0.0)
    for number, both in enumerate(itertools.zip_longest(wanted, got, fillvalue=Sketch()), 1):
        yield Pair(f"{label} ({number})" if len(wanted) > 1 else label, *both, floor)


def _steps(expected: Record[Any], actual: Record[Any]) -> _Found:
    for number, optimizer in enumerate(expected.optimizers):
        twin = twin_optimizer(expected, actual, number)
        wanted, got = len(expected.steps_of(number)), len(actual.steps_of(twin))
        if wanted != got:
            name = optimizer.name or actual.optimizers[twin or 0].name
            yield Difference(f"the number of steps of {name}", f"is {got} instead of {wanted}")
    for number, one, other in twin_steps(expected, actual):
        when = f"at step {number} of {expected.optimizers[one.optimizer].name}"
        yield from gradients(expected, actual, one.gradients, other.gradients, f" {when}")
        for key in (key for key, ways in one.paths.items() if ways != other.paths.get(key)):
            yield Difference(f"{when}, the losses reach {expected.name(key)}", "by other ways")
        if one.settings != other.settings:
            yield Difference(f"{when}, the learning rate or another setting", "differs")
        if one.moved and not other.moved:
            yield Difference(f"{when}, no weight", "moves")


def _updates(expected: Record[Any], actual: Record[Any]) -> _Found:
    for key in (each for each in actual.updates if each in expected.weights):
        name = (expected if key in expected.updates else actual).name(key)
        # A weight that is moved and put back is left with rounding error, or with none.
        floor = FLOOR * expected.weights[key].norm
        wanted, got = expected.updates.get(key, Sketch()), actual.updates[key]
        yield Pair(f"the update of {name} outside any optimizer", wanted, got, floor)


def _results(expected: Record[Any], actual: Record[Any]) -> _Found:
    is_rearranged = not expected.results.keys() <= actual.results.keys()
    for label, wanted in expected.results.items():
        if wanted is None or (is_rearranged and _has_moved(label, wanted, expected, actual)):
            continue
        if label in actual.results:
            yield _present(label, wanted, actual.results[label], is_incidental=False)
        elif label.startswith((RESULT, ARGUMENT, f"{GRADIENT} {RESULT}")):
            yield Difference(label, "is missing")
        elif not wanted.is_number:
            yield Difference(label, _NO_COUNTERPART, "doubts")


def _has_moved(label: str, wanted: Value, expected: Record[Any], actual: Record[Any]) -> bool:
    """As when an attribute is renamed, or a layer is added to a `Sequential`."""

    def is_it(value: Value | None) -> bool:
        return value is not None and wanted.gap(value) <= 1

    if RESULT in label or is_it(actual.results.get(label)):
        return False
    is_nested, last = label.count(".") > 1, label.rpartition(".")[2]
    if wanted.is_number:
        return is_nested and "the length" not in label
    for name, each in actual.results.items():
        is_shifted = is_nested and name.rpartition(".")[2] == last
        is_renamed = name not in expected.results and label not in actual.results
        if (is_shifted or is_renamed) and is_it(each):
            return True
    return False


def _reads(expected: Record[Any], actual: Record[Any]) -> _Found:
    for label, wanted in expected.reads.items():
        if wanted is not None and label in actual.reads:
            yield _present(label, wanted, actual.reads[label], is_incidental=True)


def _present(
    label: str, wanted: Value, got: Value | None, is_incidental: bool
) -> Pair | Difference:
    if got is None:
        return Difference(label, "is None")
    return Pair(label, wanted, got, is_incidental=is_incidental)


def _final_weights(expected: Record[Any], actual: Record[Any]) -> _Found:
    for key, wanted in expected.final.items():
        if key in actual.final and key not in expected.scaffolding:
            label = f"the final value of {expected.name(key)}"
            yield Pair(label, wanted, actual.final[key], is_incidental=True)


def _leftovers(expected: Record[Any], actual: Record[Any]) -> _Found:
    def only(keys: Any, table: Mapping[str, Value]) -> dict[str, Value]:
        return {key: each for key, each in table.items() if key in keys}

    unspent = expected.weights.keys() - expected.spent
    wanted, got = only(unspent, expected.gradients), only(unspent, actual.gradients)
    yield from gradients(expected, actual, wanted, got)
    shared = expected.through_arguments.keys() & actual.through_arguments.keys()
    wanted, got = only(shared, expected.through_arguments), only(shared, actual.through_arguments)
    yield from gradients(expected, actual, wanted, got, f" through {ARGUMENT}s")
