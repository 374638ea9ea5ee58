"""A call as an expression: its arguments, and what may be cloned there for the saves it makes."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Kwargs, Operands
from autofix.analysis.domain.graph import TENSOR, shares_storage
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import (
    Const,
    Dict,
    Function,
    Instance,
    Partial,
    Seq,
    Unknown,
    Value,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import SAMPLE
from autofix.analysis.python import attributes, factories
from autofix.analysis.python.invocation import MORE_KEYWORDS
from autofix.analysis.pytorch.basics.tensors import tensors_of
from autofix.analysis.pytorch.models import foreign_layers, launchers, unseen
from autofix.analysis.pytorch.ops.iteration import items_of
from autofix.analysis.pytorch.tracking.writes import follow_names
from autofix.index.scopes import last_name
from autofix.optable.table import operation


def evaluate_call(vm: Machine, node: ast.Call) -> Value:
    operands: Operands = []
    if type(node.func) is ast.Attribute:
        owner = vm.eval(node.func.value)
        vm.node = node.func
        if node.keywords and type(owner) is Unknown and owner.grad and _is_a_tensor_method(node):
            tensors_of(vm, owner, TENSOR)
        callee = attributes.attribute(vm, owner, node.func.attr)
        operands.append((node.func.value, owner))
    else:
        callee = vm.eval(node.func)
    args, kwargs = _arguments(vm, node, operands, callee)
    vm.node, vm.operands = node, operands
    vm.work.budget -= 1
    since, saves = len(vm.graph.writes), len(vm.graph.saves)
    same = type(node.func) is ast.Attribute and launchers.handed_back(vm, node.func, callee, args)
    result = same or vm.call(callee, args, kwargs)
    if type(result) is Unknown:
        vm.node, vm.operands = node, operands
        foreign_layers.note_call(vm, node, callee, args, kwargs, result)
        if not vm.frame.in_forward:
            result = factories.instead_of(vm, node, args, kwargs) or result
    if vm.demand.steps_an_optimizer:
        vm.node, vm.operands = node, operands
        if type(callee) is Unknown and getattr(node.func, "attr", "") == "parameters":
            result = unseen.parameters_of(vm, operands[0][1]) or result
        else:
            unseen.note_call(vm, node, callee, result)
    if len(vm.graph.saves) > saves and (type(callee) is not Instance or callee.base is not None):
        for save in vm.graph.saves[saves:]:
            if save.site[1] is node:
                # Only what the call returns can be cloned there, not the middle of a `Sequential`.
                save.is_result = shares_storage(result, save.tensor.storage)
                if save.role == "output" and save.by_write is None:
                    save.variable = _unpacked_name(vm, node, result, save.tensor)
    if len(vm.graph.writes) > since:
        vm.operands = operands
        follow_names(vm, since, node)
    return result


def _is_a_tensor_method(call: ast.Call) -> bool:
    """`x.norm(dim=1)`, where an array would take `axis`."""
    has_dim = any(each.arg in guesses.TENSOR_KEYWORDS for each in call.keywords)
    return has_dim and operation(f"Tensor.{last_name(call.func)}") is not None


def _unpacked_name(vm: Machine, call: ast.Call, result: Value, saved: Tensor) -> ast.Name | None:
    """The `r` of `q, r = torch.linalg.qr(a)`."""
    match vm.frame.statement:
        case ast.Assign([ast.Tuple(targets)], value) if value is call and type(result) is Seq:
            for target, item in zip(targets, result.slots, strict=False):
                if item is saved and type(target) is ast.Name:
                    return target
    return None


def _places_left(callee: Value, node: ast.Call) -> int:
    """How many items `*sizes` must have, if the arguments after it fill the last parameters."""
    function = callee.function if type(callee) is Partial else callee
    if type(function) is not Function or type(node.args[-1]) is ast.Starred:
        return SAMPLE
    named = {each.arg for each in node.keywords}
    places = sum(each.arg not in named for each in function.node.args.args)
    given = len(node.args) - 1 + (len(callee.args) if type(callee) is Partial else 0)
    return SAMPLE if function.node.args.vararg else max(places - given, 0)


def _arguments(
    vm: Machine, node: ast.Call, operands: Operands, callee: Value
) -> tuple[Args, Kwargs]:
    args: Args = []
    kwargs: Kwargs = {}
    for argument in node.args:
        if type(argument) is ast.Starred:
            args += items_of(vm, vm.eval(argument.value), _places_left(callee, node))[0]
        else:
            args.append(value := vm.eval(argument))
            operands += _parts(argument, value) if type(value) is Seq else ((argument, value),)
    for keyword in node.keywords:
        value = vm.eval(keyword.value)
        if keyword.arg is not None:
            if "inplace" in keyword.arg and getattr(keyword.value, "value", None) is True:
                value = Const(True, (vm.frame.scope.module, keyword.value))
            kwargs[keyword.arg] = value
            # `out=` is written even if the same tensor is also an input.
            operands.insert(0 if keyword.arg == "out" else len(operands), (keyword.value, value))
            continue
        mapping = usual(value)
        if type(mapping) is Dict:
            kwargs.update((key, each) for key, each in mapping.slots.items() if type(key) is str)
        if type(mapping) is not Dict or mapping.open:
            kwargs[MORE_KEYWORDS] = value
    return args, kwargs


def _parts(node: ast.expr, value: Seq) -> Operands:
    """The tensors of `(h[t], c[t])` have expressions of their own."""
    if isinstance(node, (ast.Tuple, ast.List)):
        if len(node.elts) == len(value.slots) and ast.Starred not in map(type, node.elts):
            return list(zip(node.elts, value.slots, strict=True))
    return [(node, value)]
