"""A call as an expression: its arguments, and what may be cloned there for the saves it makes."""

import ast

from autofix.analysis.iteration import items_of
from autofix.analysis.limits import SAMPLE
from autofix.analysis.machine import Args, Kwargs, Machine, Operands
from autofix.analysis.python import attributes, factories, passed_over
from autofix.analysis.python.calls import MORE_KEYWORDS
from autofix.analysis.pytorch import foreign_layers, launchers, unseen, weights
from autofix.analysis.pytorch.escape import escape
from autofix.analysis.pytorch.graph import SaveEvent, shares_memory
from autofix.analysis.pytorch.tensors import held
from autofix.analysis.pytorch.writes import follow_names
from autofix.analysis.values import (
    Choice,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    Layer,
    Method,
    Partial,
    Seq,
    Tensor,
    Unknown,
    Value,
    usual,
)


def evaluate_call(vm: Machine, node: ast.Call) -> Value:
    operands: Operands = []
    if type(node.func) is ast.Attribute:
        owner = vm.eval(node.func.value)
        vm.node = node.func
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
    if type(result) is Seq and result.kind == "Sequential" and _may_get_no_layers(node):
        vm.built.optional_layers.add(result)
    elif _may_be_identity(vm, callee):
        vm.paths.leave_out(result, args[:1])
    if type(result) is Unknown:
        vm.node, vm.operands = node, operands
        foreign_layers.note_call(vm, node, callee, args, result)
        if not vm.frame.in_forward:
            result = factories.instead_of(vm, node, args, kwargs) or result
    if vm.demand.home.steps_an_optimizer:
        vm.node, vm.operands = node, operands
        if type(callee) is Unknown and getattr(node.func, "attr", "") == "parameters":
            result = unseen.parameters_of(vm, operands[0][1]) or result
        else:
            unseen.note_call(vm, node, callee, result)
    if len(vm.graph.saves) > saves and (type(callee) is not Instance or callee.base is not None):
        for save in vm.graph.saves[saves:]:
            if save.site[1] is node:
                # Only what the call returns can be cloned there, not the middle of a `Sequential`.
                save.is_result = shares_memory(result, save.tensor.memory)
                if _may_be_hooked(vm, callee) or _passes_through(vm, callee, save, result, since):
                    save.unclonable = True
                elif save.role == "output" and save.by_write is None:
                    save.variable = _unpacked_name(vm, node, result, save.tensor)
    if len(vm.graph.writes) > since:
        vm.operands = operands
        follow_names(vm, since, node, _is_statement(vm, node))
    return result


def _unpacked_name(vm: Machine, call: ast.Call, result: Value, saved: Tensor) -> ast.Name | None:
    """The `r` of `q, r = torch.linalg.qr(a)`."""
    match vm.frame.statement:
        case ast.Assign([ast.Tuple(targets)], value) if value is call and type(result) is Seq:
            for target, item in zip(targets, result.slots, strict=False):
                if item is saved and type(target) is ast.Name:
                    return target
    return None


def _passes_through(vm: Machine, callee: Value, save: SaveEvent, result: Value, since: int) -> bool:
    """Whether the call may return or write the input that it saves.

    A checkpoint, a Function or a `Sequential` may, and so may another layer of a choice.
    """
    if save.role == "input" and _may_be_identity(vm, callee):
        return True
    is_function = type(callee) is Method and type(callee.receiver) is Class
    if save.role != "input" or not (
        is_function or type(callee) in (Seq, Choice) or save.operation == "checkpoint"
    ):
        return False
    memory = save.tensor.memory
    is_written = any(each.tensor.memory is memory for each in vm.graph.writes[since:])
    return is_written or any(shares_memory(each, memory) for _, each in held(result, 1))


def _may_get_no_layers(call: ast.Call) -> bool:
    match call.args:
        case [ast.Starred(ast.ListComp(_, [first, *_]) | ast.GeneratorExp(_, [first, *_]))]:
            return passed_over.may_be_empty(first.iter)
    return False


def _may_be_identity(vm: Machine, callee: Value) -> bool:
    """Whether the call may return its input, on a path that was not followed."""
    if callee in vm.built.optional_layers:
        return True
    if type(callee) is Choice:
        options = (each for _, each in callee.alternatives)
        return not vm.paths.follows_all(callee) or any(_may_be_identity(vm, c) for c in options)
    return type(callee) is Seq and all(_may_be_identity(vm, each) for each in callee.slots)


def _may_be_hooked(vm: Machine, callee: Value) -> bool:
    if type(callee) is Choice:
        return any(_may_be_hooked(vm, each) for _, each in callee.alternatives)
    if not weights.is_module(callee):
        return False
    modules = weights.descendants(callee) if type(callee) is not Layer else [callee]
    return bool(vm.built.unseen_hook) or any(getattr(m, "forward_hooks", ()) for m in modules)


def _is_statement(vm: Machine, node: ast.expr) -> bool:
    """Whether the call stands alone, or starts a chain of in-place methods that does."""
    statement = vm.frame.statement
    link = statement.value if type(statement) is ast.Expr else None
    while link is not node and isinstance(link, ast.Call) and isinstance(link.func, ast.Attribute):
        if not link.func.attr.endswith("_"):
            return False
        link = link.func.value
    return link is node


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
            escape(vm, [value], "lookup")
            kwargs[MORE_KEYWORDS] = value
    return args, kwargs


def _parts(node: ast.expr, value: Seq) -> Operands:
    """The tensors of `(h[t], c[t])` have expressions of their own."""
    if isinstance(node, (ast.Tuple, ast.List)):
        if len(node.elts) == len(value.slots) and ast.Starred not in map(type, node.elts):
            return list(zip(node.elts, value.slots, strict=True))
    return [(node, value)]
