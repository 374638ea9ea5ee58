"""Match a call's arguments to the forms that the table lists for an operation."""

from dataclasses import dataclass, replace
from functools import cache

from autofix.analysis.domain.graph import MAYBE
from autofix.analysis.domain.torch_values import Pieces, Tensor
from autofix.analysis.domain.values import Const, Perhaps, Seq, Value, usual
from autofix.analysis.pytorch.basics.tensors import sureness
from autofix.optable.table import FLAGS, POOLS_TO_ONE, Form, Operation, common_saves

# What an argument is known to be.
ABSENT, ONE, OTHER, PERHAPS_TENSOR, IS_TENSOR = "absent", "one", "other", "perhaps", "tensor"


@dataclass(frozen=True, slots=True)
class Match:
    form: Form
    tensors: tuple[tuple[str, int | str, bool], ...]
    """Each tensor parameter, its position or keyword, and whether only a tensor will do."""


def classify(value: Value) -> str:
    if type(value) is Tensor and value.storage.kind > MAYBE:
        return IS_TENSOR
    sure = sureness(value)
    if sure > MAYBE or type(value) is Pieces:
        return IS_TENSOR
    if type(value) is Seq:
        items = [each.value if type(each) is Perhaps else each for each in value.slots]
        sure = max(map(sureness, items), default=-1)
        if sure >= MAYBE:
            return IS_TENSOR if sure > MAYBE else PERHAPS_TENSOR
        ones = [type(each) is Const and each.value == 1 for each in items]
        return ONE if ones and all(ones) else OTHER
    settled = usual(value)
    if type(settled) is Const:
        if settled.value is None or settled.value is False:
            return ABSENT
        return ONE if type(settled.value) is int and settled.value == 1 else OTHER
    return PERHAPS_TENSOR if sure == MAYBE else OTHER


def flags_of(given: dict[str, str]) -> frozenset[str]:
    flags = {flag for flag in FLAGS if given.get(flag, ABSENT) != ABSENT}
    if given.get("inplace") == PERHAPS_TENSOR:
        flags.discard("inplace")
    # An unknown size is taken for 1, which saves nothing: silence beats a guess.
    if given.get("output_size") in (ONE, PERHAPS_TENSOR):
        flags.add(POOLS_TO_ONE)
    return frozenset(flags)


@cache
def match(
    operation: Operation,
    args: tuple[str, ...],
    kwargs: tuple[tuple[str, str], ...],
    layer_flags: frozenset[str],
) -> Match:
    scored = [(_misfit(form, args, kwargs, layer_flags), form) for form in operation.forms]
    least = min(score for score, _ in scored)
    best = [form for score, form in scored if score == least]
    # Of forms that fit equally well, only what all of them save is certain.
    alike = [form for form in best if form.tensors == best[0].tensors]
    form = replace(best[0], saves=common_saves(alike, among=best[:1]))
    places: dict[str, int | str] = {
        _name(form, position): position for position in range(len(args))
    }
    places |= {name: name for name, _ in kwargs}
    kinds = dict(enumerate(args)) | dict(kwargs)
    tensors = tuple(
        (name, place, name in form.tensors and _only_tensors(operation, name, place))
        for name, place in places.items()
        if kinds[place] == IS_TENSOR or (name in form.tensors and kinds[place] == PERHAPS_TENSOR)
    )
    return Match(form, tensors)


def _name(form: Form, position: int) -> str:
    return form.params[position] if position < len(form.params) else f"arg{position}"


def _misfit(
    form: Form,
    args: tuple[str, ...],
    kwargs: tuple[tuple[str, str], ...],
    layer_flags: frozenset[str],
) -> int:
    given = {_name(form, position): kind for position, kind in enumerate(args)} | dict(kwargs)
    score = 0
    for name, kind in given.items():
        if name not in form.tensors:
            score += 8 if kind == IS_TENSOR else kind == PERHAPS_TENSOR
    # `x.max(1)` is not `x.max()`.
    score += len(args) > len(form.params)
    score += 4 * sum(given.get(n) not in (IS_TENSOR, PERHAPS_TENSOR) for n in form.tensors)
    differing = (flags_of(given) | layer_flags) ^ form.flags
    return score + sum(2 if flag == "dim" else 32 for flag in differing)


def _only_tensors(operation: Operation, name: str, place: int | str) -> bool:
    if "__" in operation.name:
        return False
    return all(
        (_name(form, place) if isinstance(place, int) else name) in form.tensors
        for form in operation.forms
    )
