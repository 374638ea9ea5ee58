"""Find each weight's and each optimizer's counterpart in the record of another version."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, Callable, Iterator, Mapping, NamedTuple, TypeVar

from autofix.portable.comparing.record import Kept, Record, Step
from autofix.portable.comparing.values import Value

# In rounding errors: how far apart two first gradients may be on a GPU, and still tell twins.
_NEAR = 100
_Entry = TypeVar("_Entry")


class _Weight(NamedTuple):
    key: str
    name: str | None
    value: Value
    gradient: Value | None
    is_needed: bool
    """It is no scaffolding."""


def aligned(expected: Record[Kept], actual: Record[Kept]) -> Record[Kept]:
    """`actual`, with each weight under the key of its twin. A fix may add leaves or drop them."""
    twins = _twins(expected, actual)

    def key(old: str) -> str:
        return twins.get(old) or f"new {old}"

    def table(old: Mapping[str, _Entry]) -> dict[str, _Entry]:
        return {key(own): each for own, each in old.items()}

    return replace(
        actual,
        passes=[
            replace(
                each, gradients=each.gradients and table(each.gradients), paths=table(each.paths)
            )
            for each in actual.passes
        ],
        steps=[replace(each, gradients=table(each.gradients)) for each in actual.steps],
        optimizers=[replace(each, weights=[*map(key, each.weights)]) for each in actual.optimizers],
        weights=table(actual.weights),
        names=table(actual.names),
        gradients=table(actual.gradients),
        final=table(actual.final),
        through_arguments=table(actual.through_arguments),
    )


def _twins(expected: Record[Kept], actual: Record[Kept]) -> dict[str, str]:
    """By the key in `actual`. The order in which the weights were made counts last."""
    ours, free = _weights(expected), _weights(actual)
    as_many = len(ours) == len(free)
    are_renamed = {*map(expected.name, expected.weights)} != {*map(actual.name, actual.weights)}

    def same_name(one: _Weight, other: _Weight) -> bool:
        return one.name is not None and one.name == other.name

    def same_value(one: _Weight, other: _Weight) -> bool:
        return one.value.gap(other.value) <= 1

    def same_gradient(one: _Weight, other: _Weight) -> bool:
        if one.gradient is None or other.gradient is None:
            return False
        return one.gradient.gap(other.gradient) <= _NEAR

    tests: list[Callable[[_Weight, _Weight], bool]] = [
        lambda a, b: same_name(a, b) and same_value(a, b),
        lambda a, b: same_value(a, b) and same_gradient(a, b),
        lambda a, b: same_name(a, b) and not are_renamed,
        lambda a, b: a.is_needed and same_value(a, b),
        same_value,
        lambda a, b: a.value.shape == b.value.shape and (as_many or a.is_needed),
    ]
    found: dict[str, str] = {}
    for test in tests:
        for weight in list(ours.values()):
            twin = next((each for each in free.values() if test(weight, each)), None)
            if twin is not None:
                found[free.pop(twin.key).key] = ours.pop(weight.key).key
    return found


def _weights(record: Record[Kept]) -> dict[str, _Weight]:
    first = dict(reversed(list(record.all_gradients())))
    return {
        key: _Weight(
            key, record.names.get(key), each, first.get(key), key not in record.scaffolding
        )
        for key, each in record.weights.items()
    }


def twin_optimizer(expected: Record[Any], actual: Record[Any], number: int) -> int | None:
    """The one that shares the most weights with it, as two versions may build them in any order."""
    own = set(expected.optimizers[number].weights)

    def distance(other: int) -> tuple[int, int, bool]:
        held = actual.optimizers[other].weights
        return -len(own.intersection(held)), len(held), other != number

    return min(range(len(actual.optimizers)), key=distance, default=None)


def twin_steps(
    expected: Record[Kept], actual: Record[Kept]
) -> Iterator[tuple[int, Step[Kept], Step[Kept]]]:
    """Each step with its twin, and its number among those of its optimizer."""
    twins = [
        enumerate(actual.steps_of(twin_optimizer(expected, actual, number)), 1)
        for number in range(len(expected.optimizers))
    ]
    for step in expected.steps:
        if found := next(twins[step.optimizer], None):
            yield found[0], step, found[1]
