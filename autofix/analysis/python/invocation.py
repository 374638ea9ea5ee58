"""Run the body of a function for one call, within the limits on depth and work."""

import ast
from collections.abc import Sequence
from functools import partial

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Frame, Kwargs
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import (
    NONE,
    Choice,
    Const,
    Function,
    Instance,
    Perhaps,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import NEXT, Machine
from autofix.analysis.limits import MAX_DEPTH, MAX_INERT_WORK, MAX_RECURSION, PLAIN_ENTRIES, SAMPLE
from autofix.analysis.python import summaries
from autofix.analysis.pytorch.basics.tensors import held, new_or_same, nodes_of, opaque_result
from autofix.analysis.pytorch.ops.iteration import by_position, holds_code

# Stands for `**mapping` with keys that are not known.
MORE_KEYWORDS = "**"


def is_too_deep(vm: Machine, function: Function, receiver: Value | None, given: Args) -> bool:
    """A method that calls itself on another object, as nested blocks do, is no recursion."""
    if vm.frame.depth >= MAX_DEPTH:
        vm.work.cut_short = True
        return True
    frame = vm.frame if function.node in vm.work.entered else None
    active = 0
    while frame is not None:
        if frame.function is not None and frame.function.node is function.node:
            if type(receiver) is not Instance or frame.receiver is receiver:
                active += 1 + _shows_nothing_new(given, frame.given)
        frame = frame.parent
    return active >= MAX_RECURSION


def _shows_nothing_new(given: Args, before: Sequence[Value]) -> bool:
    """As when a function walks a nest of containers, of which nothing is known."""
    return len(given) == len(before) and all(
        new is old or (_is_blank(new) and _is_blank(old))
        for new, old in zip(given, before, strict=True)
    )


def _is_blank(value: Value) -> bool:
    if type(value) is Choice:
        return all(_is_blank(each) for _, each in value.alternatives)
    return type(value) is Unknown and value.tensor is None and value.default is None


def call_function(vm: Machine, function: Function, args: Args, kwargs: Kwargs) -> Value:
    if function.binding == "contextmanager":
        return _context_mode(function)
    work, entries = vm.work, vm.work.entered.get(function.node, 0)
    given = [*args, *kwargs.values()] if kwargs else args
    if is_too_deep(vm, function, args[0] if args and function.owner else None, given):
        return once_more(vm, function, given)
    if (work.inert.get(function.node) or 0) > MAX_INERT_WORK:
        key = function, vm.node, vm.mode.grad_enabled, *map(_sketch, given)
        if key in work.inert_calls:
            work.exhausted = True
            return once_more(vm, function, given)
        work.inert_calls.add(key)
    if entries < (SAMPLE if vm.frame.in_constructor else PLAIN_ENTRIES) or not work.summarises:
        return _enter(vm, function, args, kwargs, given)
    run = partial(_enter, vm, function, args, kwargs, given)
    result = summaries.summarised(vm, function, args, kwargs, run)
    return result or once_more(vm, function, given)


def _sketch(argument: Value) -> object:
    """What could make a function that has left the graph alone touch it after all."""
    if type(argument) is Const:
        return argument.value if isinstance(argument.value, (str, bool)) else argument is NONE
    if type(argument) is Instance:
        return argument, *(_sketch(each) for each in argument.slots.values() if type(each) is Const)
    return argument if holds_code([argument]) else any(nodes_of(v) for _, v in held(argument, 1))


def _enter(vm: Machine, function: Function, args: Args, kwargs: Kwargs, given: Args) -> Value:
    node, paths = function.node, vm.paths
    vm.work.entered[node] = vm.work.entered.get(node, 0) + 1
    vm.work.calls.append(function)
    scope = Scope(function.scope.module, function.scope, paths.clock, function.name + ".<locals>.")
    outer = vm.frame, vm.node, vm.operands, vm.mode.grad_enabled, paths.path_condition
    caller, name = vm.frame, getattr(node, "name", "")
    is_building = name in ("__init__", "__post_init__")
    frame = vm.frame = Frame(scope, function, caller, vm.site, caller.depth + 1)
    frame.in_constructor = caller.in_constructor or (is_building and not caller.in_forward)
    frame.in_forward = caller.in_forward or name == "forward"
    frame.following = caller.following or vm.node in vm.demand.demanded
    frame.entry_condition, frame.given = paths.path_condition, given
    frame.operands = vm.operands
    if function.owner is not None and args and function.binding != "staticmethod":
        frame.receiver = args[0]
    vm.mode.grad_enabled &= not function.without_grad
    inference, vm.mode.inference = vm.mode.inference, function.inference or vm.mode.inference
    budget, changes = vm.work.budget, vm.graph.changes
    try:
        _bind(vm, node.args, by_position(vm, args) if Perhaps in map(type, args) else args, kwargs)
        if isinstance(node, ast.Lambda):
            return vm.eval(node.body)
        if vm.run(node.body) == NEXT:
            frame.results.append((paths.path_condition - frame.entry_condition, NONE))
    finally:
        vm.frame, vm.node, vm.operands, vm.mode.grad_enabled, paths.path_condition = outer
        vm.mode.inference = inference
    if (inert := vm.work.inert.get(node, 0)) is not None:
        is_inert = vm.graph.changes == changes and not (frame.in_constructor or frame.in_forward)
        vm.work.inert[node] = inert + budget - vm.work.budget if is_inert else None
    if frame.yields is not None:
        return vm.seq("list", frame.yields, True)
    if not frame.results and frame.receiver is not None:  # A subclass has the real method.
        return opaque_result(vm, [frame.receiver, *frame.given], may_learn=True)
    return paths.join(frame.results) or Unknown()


def once_more(vm: Machine, function: Function, inputs: Args) -> Value:
    """A call past the limits."""
    if function.node not in vm.work.entered or not vm.frame.in_forward:
        return opaque_result(vm, [function, *inputs], may_learn=True)
    return new_or_same(vm, inputs)


def _context_mode(function: Function) -> Value:
    """A context manager of the user's counts as `no_grad` if it mentions that."""
    return Mode(grad=False) if guesses.switches_autograd_off(function.facts) else Unknown()


def _bind(vm: Machine, signature: ast.arguments, args: Args, kwargs: Kwargs) -> None:
    slots = vm.frame.scope.slots
    positional = signature.posonlyargs + signature.args if signature.posonlyargs else signature.args
    for parameter, value in zip(positional, args, strict=False):
        slots[parameter.arg] = value
    rest = dict(kwargs)
    more = rest.pop(MORE_KEYWORDS, None)
    unfilled: list[tuple[ast.arg, ast.expr | None]] = []
    if len(args) < len(positional):
        defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
        unfilled += list(zip(positional, defaults, strict=True))[len(args) :]
    unfilled += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    for parameter, default in unfilled:
        if parameter.arg in rest:
            slots[parameter.arg] = rest.pop(parameter.arg)
        else:
            slots[parameter.arg] = vm.eval(default) if default else Unknown()
    if signature.vararg:
        slots[signature.vararg.arg] = vm.seq("tuple", args[len(positional) :])
    if signature.kwarg:
        slots[signature.kwarg.arg] = extra = vm.mapping(rest)
        extra.open = more is not None
