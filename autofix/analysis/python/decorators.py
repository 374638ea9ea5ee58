"""Decorators.

One of the project's own is followed if it writes or switches autograd off. Any other is taken to
leave its function as it is, which is cheaper.
"""

import ast
import copy
from collections.abc import Iterator
from contextlib import contextmanager

from autofix.analysis import guesses
from autofix.analysis.domain.values import Class, Function, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python.definitions import decorator_name
from autofix.index.facts import Facts


def applied(vm: Machine, function: Function) -> Value | None:
    """What the function's name really stands for. None if no decorator matters."""
    wrapped = None
    for decorator in reversed(function.decorators):
        own = _own_definition(vm, function, decorator)
        if type(own) is Function and matters(own.facts):
            with _at_definition(vm, function):
                made = vm.eval(decorator)
                vm.node = decorator
                result = vm.call(made, [wrapped or _bare(function)], {})
            wrapped = result if type(result) is Function else wrapped
    return wrapped


def matters(code: Facts) -> bool:
    """Whether code that wraps a call is worth following."""
    return code.writes or guesses.switches_autograd_off(code)


def _bare(function: Function) -> Function:
    bare = copy.copy(function)
    bare.decorators = ()
    return bare


def _own_definition(
    vm: Machine, function: Function, decorator: ast.expr
) -> Function | Class | None:
    """A run that skips calls loads no other file for it, unless it is among the callees."""
    name = decorator.func if isinstance(decorator, ast.Call) else decorator
    if vm.demand.enabled and decorator_name(decorator) not in vm.demand.followed:
        bindings = function.scope.module.scope.bindings or {}
        statements = bindings.get(getattr(name, "id", ""), ())
        if not any(isinstance(each, (ast.FunctionDef, ast.ClassDef)) for each in statements):
            return None
    with _at_definition(vm, function):
        definition = vm.eval(name)
    if type(definition) is Function:
        return definition if definition.scope.module.owned else None
    return definition if type(definition) is Class and definition.body.module.owned else None


@contextmanager
def _at_definition(vm: Machine, function: Function) -> Iterator[None]:
    depth, skips = vm.frame.depth, vm.demand.enabled
    with vm.within(function.scope) as frame:
        frame.depth, vm.demand.enabled = depth, False
        yield
    vm.demand.enabled = skips
