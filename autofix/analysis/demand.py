"""In a large project, follow a call only once a write is seen to depend on it.

A first run skips calls into other functions and classes, and marks what went into them and what
came out. A write to marked memory demands those calls, and the root runs again with them followed.
"""

import ast

from autofix.analysis.machine import Args, Kwargs, Machine
from autofix.analysis.python.definitions import is_record
from autofix.analysis.pytorch.tensors import held, opaque_result, unknown_result
from autofix.analysis.values import (
    FRESH,
    Class,
    Const,
    Function,
    Instance,
    Layer,
    Partial,
    Tensor,
    Unknown,
    Value,
)

# In place of a call: a layer that the root's caller may replace by another.
CALLERS_CHOICE = ast.Pass()


def can_skip(vm: Machine, callee: Function | Class, args: Args, kwargs: Kwargs) -> bool:
    is_entry = vm.frame.function is None and not vm.frame.is_script
    if is_entry or vm.node in vm.demand.demanded or callee.name in vm.demand.callees:
        return False
    skippable = _is_optional(vm, callee) if isinstance(callee, Function) else _is_part(vm, callee)
    return skippable and not any(map(_carries_flag, (*args, *kwargs.values())))


def _is_optional(vm: Machine, function: Function) -> bool:
    """Closures, and the methods that make an object what it is, are always followed."""
    frame, name = vm.frame, function.name.rpartition(".")[2]
    if frame.following or "<" in function.name:
        return False
    if function.owner is None:
        return True
    if name.endswith("__") or name == "forward":
        return False
    if frame.in_constructor and "init" in name:
        return True  # Initialisers are roots of their own.
    module = function.scope.module
    return module is not vm.demand.home and not (module is frame.scope.module and frame.in_forward)


def _is_part(vm: Machine, kind: Class) -> bool:
    """Follow the class that a factory returns, but its submodules only if a write needs them."""
    function = vm.frame.function
    in_factory = vm.frame.following and function and not function.name.endswith("__init__")
    return not in_factory and not is_record(kind)


def _carries_flag(value: Value) -> bool:
    if type(value) is Partial:
        return any(map(_carries_flag, value.kwargs.values()))
    if type(value) is Layer:
        return "inplace" in value.slots
    return type(value) is Const and value.site is not None


def skip(vm: Machine, inputs: Args, calls: frozenset[ast.AST]) -> Unknown:
    # A layer that a caller passes is seen with that caller, like the caller's other arguments.
    is_choice = calls == {CALLERS_CHOICE}
    result = (opaque_result if is_choice else unknown_result)(vm, inputs, may_learn=True)
    result.origin = FRESH if is_choice else result.origin
    mark([result, *inputs], calls)
    if inputs and type(inputs[0]) is Instance:
        inputs[0].pending |= calls  # The method may set attributes.
    return result


def mark(values: Args, calls: frozenset[ast.AST]) -> None:
    for value in values:
        for _, found in held(value, 1, False):
            if type(found) is Tensor:
                found.memory.pending |= calls
            elif type(found) is Unknown and not found.plain and found.option is None:
                found.pending |= calls
