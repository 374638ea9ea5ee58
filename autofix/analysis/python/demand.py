"""Follow a call only once the answer is seen to depend on it.

A first run skips calls into other functions and classes, and marks what went into them and what
came out. A write to marked memory demands those calls, and the entry point runs again with them
followed. A skipped function's own writes are judged when it is an entry point. If that depends on
its callers, it is among their `callees`, and is never skipped.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import Node
from autofix.analysis.domain.torch_values import Layer, Optimizer, Tensor
from autofix.analysis.domain.values import (
    ASSUMED,
    FRESH,
    NO,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    Partial,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine, is_released
from autofix.analysis.python import factories
from autofix.analysis.python.definitions import is_record
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import held, new_tensor, opaque_result

# In place of a call: a layer that the entry point's caller may replace by another.
CALLERS_CHOICE = ast.Pass()


def can_skip(vm: Machine, callee: Function | Class, args: Args, kwargs: Kwargs) -> bool:
    is_entry = vm.frame.function is None and not vm.frame.is_script
    if is_entry or vm.node in vm.demand.demanded or callee.name in vm.demand.followed:
        return False
    if isinstance(callee, Function):
        if not _is_optional(vm, callee) or _backpropagates(callee):
            return False
    elif not _is_part(vm, callee):
        return False
    receiver = vm.frame.receiver
    return not any(_matters(vm, v, 1) for v in (*args, *kwargs.values()) if v is not receiver)


def _backpropagates(function: Function) -> bool:
    may_hold = function.scope.module.facts.may_hold
    return may_hold("backward", function.node) and "backward" in function.facts.methods


def _is_optional(vm: Machine, function: Function) -> bool:
    """Closures, and the methods that make an object what it is, are always followed."""
    frame, name = vm.frame, function.name.rpartition(".")[2]
    if "<" in function.name or frame.following:
        return False
    if function.owner is None:
        return True
    if name.endswith("__") or name == "forward":
        return False
    if frame.in_constructor and guesses.INITIALISES in name:
        return True  # Initialisers are entry points of their own.
    module = function.scope.module
    return module is not vm.demand.home and not (module is frame.scope.module and frame.in_forward)


def _is_part(vm: Machine, kind: Class) -> bool:
    """Follow the class that a factory returns, but its submodules only if a write needs them."""
    function = vm.frame.function
    in_factory = vm.frame.following and function and not function.name.endswith("__init__")
    return not in_factory and not is_record(kind)


def _matters(vm: Machine, value: Value, depth: int) -> bool:
    """Whether whoever gets the value could write through it: a flag, an optimizer or a callee."""
    kind = type(value)
    if kind is Unknown or kind is Tensor:
        return False
    if type(value) is Const:
        return value.site is not None
    if type(value) is Layer:
        return "inplace" in value.slots
    if type(value) is Partial:
        return any(_matters(vm, each, 0) for each in (value.function, *value.kwargs.values()))
    followed = vm.demand.followed
    if type(value) is Function:
        is_closure = "<" in value.name and vm.frame.in_forward
        return value.name in followed or (is_closure and value.facts.writes)
    if kind is Optimizer or not followed:
        return kind is Optimizer
    owner = value.kind if type(value) is Instance else value
    if type(owner) is Class and any(each.name in followed for each in owner.mro):
        return True
    if type(value) is Dict and factories.mentions(value, followed):
        return True
    return depth > 0 and any(_matters(vm, each, depth - 1) for each in weights.members(value))


def skip(vm: Machine, inputs: Args, calls: frozenset[ast.AST]) -> Unknown:
    # A layer that a caller passes is seen with that caller, like the caller's other arguments.
    is_layer = calls == {CALLERS_CHOICE} and vm.frame.in_forward
    result = opaque_result(vm, inputs, may_learn=True)
    result.origin = FRESH if is_layer else result.origin
    if not result.grad and vm.mode.grad_enabled and not vm.frame.in_constructor:
        result.grad = NO if CALLERS_CHOICE in calls else ASSUMED  # It may make a leaf.
    if result.grad and vm.loop.running:
        node = Node(list(result.nodes))
        node.saves.append(vm.save_event(new_tensor(vm), ASSUMED, "", "weight"))
        vm.demand.passes += node.saves
        result.nodes = (node,)
    mark([result, *inputs], calls)
    if inputs and type(inputs[0]) is Instance:
        inputs[0].pending |= calls  # The method may set attributes.
    return result


def wanted_calls(vm: Machine) -> set[ast.AST]:
    """An update of weights matters only if a backward pass may cross it."""
    demand = vm.demand
    crosses = demand.retains_a_graph or any(is_released(*each) for each in demand.updates)
    return (demand.wanted | demand.behind_updates if crosses else demand.wanted) - {CALLERS_CHOICE}


def mark(values: Args, calls: frozenset[ast.AST]) -> None:
    for value in values:
        for _, found in held(value, 1, False):
            if type(found) is Tensor:
                found.storage.pending |= calls
            elif type(found) is Unknown and not found.plain and found.option is None:
                found.pending |= calls
