"""Decorators of the project's own that write to what passes through them, or switch autograd off.

Any other is taken to leave its function as it is, which is safer than following it and cheaper.
"""

import ast
import copy

from autofix.analysis import guesses
from autofix.analysis.machine import Frame, Machine
from autofix.analysis.python.definitions import decorator_name, text_of
from autofix.analysis.values import Function, Value


def applied(vm: Machine, function: Function) -> Value | None:
    """What the function's name really stands for. None if no decorator matters."""
    frame, node = vm.frame, vm.node
    vm.frame = Frame(function.scope, None, None, None)
    vm.frame.depth = frame.depth
    modes, vm.demand.enabled = vm.demand.enabled, False
    wrapped = None
    try:
        for decorator in reversed(function.decorators):
            if _matters(vm, decorator, at_home=modes):
                inner = wrapped or _bare(function)
                made = vm.eval(decorator)
                vm.node = decorator
                result = vm.call(made, [inner], {})
                wrapped = result if type(result) is Function else wrapped
    finally:
        vm.frame, vm.node, vm.demand.enabled = frame, node, modes
    return wrapped


def _bare(function: Function) -> Function:
    bare = copy.copy(function)
    bare.decorators = ()
    return bare


def _matters(vm: Machine, decorator: ast.expr, at_home: bool) -> bool:
    name = decorator.func if isinstance(decorator, ast.Call) else decorator
    if at_home and decorator_name(decorator) not in vm.demand.followed:
        # One from another file that writes is among the callees, so that file need not be loaded.
        bindings = vm.frame.scope.module.scope.bindings or {}
        if not any(type(s) is ast.FunctionDef for s in bindings.get(getattr(name, "id", ""), ())):
            return False
    definition = vm.eval(name)
    if type(definition) is not Function or not definition.scope.module.owned:
        return False
    return guesses.DECORATOR_MATTERS.search(text_of(definition)) is not None
