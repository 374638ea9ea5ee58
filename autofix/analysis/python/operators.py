"""Arithmetic and comparisons."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from autofix.analysis.domain.graph import ARRAY, MAYBE, TENSOR
from autofix.analysis.domain.values import (
    ARGUMENT,
    FALSE,
    FRESH,
    TRUE,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Instance,
    Seq,
    Unknown,
    Value,
    constant,
    option,
    plain,
    usual,
)
from autofix.analysis.execution.branches import as_value, decide, negation
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_ITEMS, MAX_REPEAT
from autofix.analysis.python import special_methods
from autofix.analysis.python.containers import (
    UNKNOWN_KEY,
    formatted,
    key_of,
    sequence_method,
    to_dict,
)
from autofix.analysis.pytorch.basics.tensors import (
    DISCRETE,
    derived_result,
    nodes_of,
    promote,
    sureness,
    tensors_of,
)
from autofix.analysis.pytorch.ops import methods
from autofix.analysis.pytorch.ops.iteration import items_of, visible
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.ops.subscripts import table_entry

_ARITHMETIC: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul,
    ast.Div: operator.truediv, ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod,
}  # fmt: skip
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_,
}  # fmt: skip
_NEGATED: dict[type[ast.AST], type[ast.AST]] = {
    ast.NotEq: ast.Eq, ast.IsNot: ast.Is, ast.NotIn: ast.In,
}  # fmt: skip


def binary(vm: Machine, op: type[ast.AST], left: Value, right: Value) -> Value:
    if op is ast.Mod and type(left) is Const and type(left.value) is str:
        return formatted(left, right.slots if type(right) is Seq else [right], True)
    if type(left) is Instance or type(right) is Instance:
        name = methods.OPERATORS[op]
        own = special_methods.call(vm, f"__{name}__", [left, right])
        if own := own or special_methods.call(vm, f"__r{name}__", [right, left]):
            return own
    if type(left) is Seq or type(right) is Seq:
        joined = _sequences(vm, op, left, right)
        if joined is not None:
            return joined
    sure = max(sureness(left), sureness(right))
    if sure > MAYBE:
        for operand in (left, right):
            if type(operand) is Unknown and operand.is_input:
                promote(vm, operand, ARRAY)
        return methods.binary(vm, methods.OPERATORS[op], left, right)
    if type(left) is Dict and op is ast.BitOr:
        return to_dict(vm, [left], dict(to_dict(vm, [right], {}).slots))
    if type(left) is Choice and type(usual(left)) is Seq:
        return vm.each(left, lambda each: binary(vm, op, each, right))
    computed = _arithmetic(op, left, right)
    if computed is not None or sure < 0:
        return computed or _number(op, left, right)
    result = derived_result(vm, [left, right])
    result.origin = FRESH
    result.option = _option_of(left, right) if not result.grad else None
    return result


def _arithmetic(op: type[ast.AST], left: Value, right: Value) -> Value | None:
    first, second = constant(left), constant(right)
    numbers = all(isinstance(n, (int, float)) and abs(n) < 1e12 for n in (first, second))
    texts = op is ast.Add and all(isinstance(s, str) and len(s) < 99 for s in (first, second))
    if op not in _ARITHMETIC or not (numbers or texts):
        return None
    try:
        result = Const(_ARITHMETIC[op](first, second))
    except ZeroDivisionError:
        return None
    return result if type(left) is type(right) is Const else option(_option_of(left, right), result)


def _number(op: type[ast.AST], left: Value, right: Value) -> Value:
    result = plain()
    result.option = _option_of(left, right)
    result.dtype = next((v.dtype for v in (left, right) if type(v) is Unknown and v.dtype), None)
    if result.dtype in DISCRETE and (op is ast.Div or type(constant(right)) is not int):
        result.dtype = None  # Arithmetic on an array of integers often gives floats.
    if type(left) is Unknown and left.least is not None and type(constant(right)) is int:
        step = constant(right) if op is ast.Add else -constant(right) if op is ast.Sub else None
        result.least = None if step is None else left.least + step
    return result


def _option_of(*values: Value) -> str | None:
    return next((each.option for each in values if type(each) is Unknown and each.option), None)


def _sequences(vm: Machine, op: type[ast.AST], left: Value, right: Value) -> Value | None:
    sequence, other = (left, right) if type(left) is Seq else (right, left)
    if type(sequence) is not Seq or sureness(other) > MAYBE:
        return None
    if op is ast.Add:
        (first, more), (second, further) = items_of(vm, left), items_of(vm, right)
        return vm.seq(sequence.kind, (first + second)[:MAX_ITEMS], more or further)
    count = constant(other)
    exact = type(count) is int and count <= MAX_REPEAT
    items = visible(vm, sequence) * (count if exact else 2)
    return vm.seq(sequence.kind, items[:MAX_ITEMS], sequence.open or not exact)


def augmented(vm: Machine, op: type[ast.AST], target: Value, operand: Value) -> Value:
    if type(target) is Seq and target.kind != "tuple" and op is ast.Add:
        sequence_method(vm, target, "extend", [operand], {})
        return target
    if own := special_methods.call(vm, f"__i{methods.OPERATORS[op]}__", [target, operand]):
        return own
    if type(target) is Choice and sureness(target) == TENSOR:
        tensors_of(vm, target, TENSOR)  # What is a tensor on one path is no number on another.
    if type(target) is Choice and any(sureness(each) <= MAYBE for _, each in target.alternatives):
        return vm.each(target, lambda each: augmented(vm, op, each, operand))
    if sureness(target) > MAYBE:
        return methods.augmented(vm, methods.OPERATORS[op], target, operand)
    if type(target) is Unknown and not target.plain and not vm.frame.in_constructor:
        if not isinstance(operand, Seq) and not isinstance(constant(operand), str):
            vm.demand.outside_writes |= target.origin == ARGUMENT
            vm.demand.wanted |= target.tensor.storage.pending if target.tensor else target.pending
    return binary(vm, op, target, operand)


def unary(vm: Machine, op: ast.unaryop, operand: Value, node: ast.expr) -> Value:
    if isinstance(op, ast.Not):
        return as_value(negation(decide(vm, operand, node)))
    if sureness(operand) > MAYBE:
        name = "Tensor.bitwise_not" if isinstance(op, ast.Invert) else "Tensor.neg"
        return operand if isinstance(op, ast.UAdd) else apply(vm, table_entry(name), [operand], {})
    if isinstance(op, ast.USub):
        return binary(vm, ast.Sub, Const(0), operand)
    return Unknown(sureness(operand) < 0, nodes=nodes_of(operand))


def compare(vm: Machine, op: type[ast.AST], left: Value, right: Value, node: ast.expr) -> Value:
    if op not in (ast.Is, ast.IsNot, ast.In, ast.NotIn):
        if max(sureness(left), sureness(right)) > MAYBE and type(usual(right)) is not Seq:
            return methods.comparison(vm, left, right)
    if op in _NEGATED:
        positive = compare(vm, _NEGATED[op], left, right, node)
        if type(positive) is Unknown and not positive.plain:
            return positive
        return as_value(negation(decide(vm, positive, node)))
    if type(left) is Choice:
        return vm.each(left, lambda each: compare(vm, op, each, right, node))
    if op is ast.In:
        return _contains(vm, right, left)
    if type(left) is Unknown and type(right) is Const:
        return _against_constant(vm, op, left, right.value, node)
    known = _known(op, left, right)
    if type(left) is not Unknown and type(right) is not Unknown and type(right) is not Choice:
        return plain() if known is None else as_value(known)
    unknown = left if type(left) is Unknown else right
    result = option(_option_of(left, right), None if known is None else Const(known))
    result.plain = max(sureness(left), sureness(right)) < 0 or op is ast.Is
    key = op, left, right.name if type(right) is External else right
    return unknown.derive(key, lambda: result) if type(unknown) is Unknown else result


def _known(op: type[ast.AST], left: Value, right: Value) -> bool | None:
    """The outcome with every option at its default."""
    first, second = usual(left), usual(right)
    if type(first) is Const and type(second) is Const:
        try:
            return bool(_COMPARISONS[op](first.value, second.value))
        except TypeError:
            return None
    if Unknown in (type(first), type(second)) or op not in (ast.Is, ast.Eq):
        return None
    if type(first) is External and type(second) is External:
        return first.name == second.name
    if first is second or Const in (type(first), type(second)):
        return first is second
    return False if isinstance(first, (Class, Instance, External)) else None


def _against_constant(
    vm: Machine, op: type[ast.AST], left: Unknown, right: Any, node: ast.expr
) -> Value:
    default = usual(left)
    if right is None and op in (ast.Is, ast.Eq):
        if sureness(left) > MAYBE and left.default is None:
            return FALSE
        if default is not left and (type(default) is not Const or default.value is not None):
            return FALSE
        if left.default is None and left.option is None and (left.grad or left.plain):
            return FALSE if "receiver" not in (left.derived or ()) else left.derive("is", plain)
        return as_value(negation(decide(vm, left, node)))
    if left.least is not None and type(right) is int and right < left.least:
        return TRUE if op in (ast.Gt, ast.GtE) else FALSE
    if left.option is not None and type(right) in (int, float) and right == 0:
        if op in (ast.Gt, ast.Eq):  # `p > 0` and `if p` are one question.
            outcome = decide(vm, left, node)
            return as_value(outcome if op is ast.Gt else negation(outcome))
    return left.derive((op, repr(right)), lambda: _new_test(vm, op, left, right, node))


def _new_test(vm: Machine, op: type[ast.AST], left: Unknown, right: Any, node: ast.expr) -> Value:
    known = _known(op, left, Const(right))
    test = option(left.option, None if known is None else Const(known))
    test.plain = left.plain or left.option is not None or not isinstance(right, (int, float))
    if op is ast.Eq and test.plain:
        # It cannot equal two different constants.
        others = [v for k, v in (left.derived or {}).items() if type(k) is tuple and k[0] is ast.Eq]
        decide(vm, test, node)
        rivals = {-v.literal for v in others if type(v) is Unknown and v.literal}
        vm.paths.implied[test.literal] = frozenset({test.literal, *rivals})
    return test


def _contains(vm: Machine, container: Value, item: Value) -> Value:
    settled, key = usual(container), key_of(item)
    settled = (settled.base or settled) if type(settled) is Instance else settled
    known: bool | None = None
    if key is not UNKNOWN_KEY:
        if type(settled) is Dict:
            unsure = settled.open or (settled.is_global and not settled.slots)
            known = key in settled.slots or (None if unsure else False)
        elif type(settled) is Seq:
            keys = [key_of(each) for each in settled.slots]
            known = key in keys or (None if settled.open or UNKNOWN_KEY in keys else False)
        elif isinstance(constant(settled), str) and isinstance(key, str):
            known = key in constant(settled)
    if known is not None and Unknown not in (type(item), type(container)):
        return as_value(known)
    result = option(_option_of(item, container), None if known is None else Const(known))
    result.plain = True
    if type(container) is Unknown and key is not UNKNOWN_KEY:
        return container.derive(("in", key), lambda: result)
    return result
