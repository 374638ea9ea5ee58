"""Decorators, and what they do with the values that pass through them.

One of the project's own is followed if it writes or switches autograd off. Any other is taken to
leave its function as it is, which is safer and cheaper, but it may keep those values.
"""

import ast
import copy
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache

from autofix.analysis import guesses, liveness
from autofix.analysis.machine import Frame, Machine
from autofix.analysis.python.definitions import decorator_name, text_of
from autofix.analysis.values import Class, Function, Value


def applied(vm: Machine, function: Function) -> Value | None:
    """What the function's name really stands for. None if no decorator matters."""
    wrapped = None
    for decorator in reversed(function.decorators):
        own = _own_definition(vm, function, decorator)
        if type(own) is Function and guesses.DECORATOR_MATTERS.search(text_of(own)):
            with _at_definition(vm, function):
                made = vm.eval(decorator)
                vm.node = decorator
                result = vm.call(made, [wrapped or _bare(function)], {})
            wrapped = result if type(result) is Function else wrapped
    return wrapped


def _bare(function: Function) -> Function:
    bare = copy.copy(function)
    bare.decorators = ()
    return bare


def may_keep_values(vm: Machine, function: Function) -> bool:
    """A harmless name is believed, unless the project has code for it that says otherwise."""
    for decorator in function.decorators:
        if not guesses.TRANSPARENT_DECORATOR.search(decorator_name(decorator)):
            return True
        own = _own_definition(vm, function, decorator)
        if own and (type(own) is Class or _has_a_keeping_wrapper(own.node)):
            return True
    return False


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
    outer = vm.frame, vm.node, vm.demand.enabled
    vm.frame, vm.demand.enabled = Frame(function.scope, None, None, None), False
    vm.frame.depth = outer[0].depth
    try:
        yield
    finally:
        vm.frame, vm.node, vm.demand.enabled = outer


@lru_cache(maxsize=64)
def _has_a_keeping_wrapper(decorator: ast.AST) -> bool:
    nodes = list(ast.walk(decorator))
    parameters = {each.arg for each in nodes if isinstance(each, ast.arg)}
    return any(_keeps(each, parameters) for each in nodes[1:] if isinstance(each, ast.FunctionDef))


def _keeps(wrapper: ast.FunctionDef, parameters: set[str]) -> bool:
    """Whether it calls what it wraps, and stores or hands on the arguments or the result."""
    nodes = list(ast.walk(wrapper))
    own = {each.arg for each in nodes if isinstance(each, ast.arg)}
    wrapped = parameters - own
    calls = [n for n in nodes if isinstance(n, ast.Call) and getattr(n.func, "id", "") in wrapped]
    for each in nodes:
        if isinstance(each, ast.Assign) and each.value in calls:
            own |= liveness.bound_by(each)

    def passes(value: ast.expr) -> bool:
        return value in calls or not own.isdisjoint(liveness.reads([value]))

    for each in nodes if calls else ():
        match each:
            case ast.Global() | ast.Nonlocal():
                return True
            case ast.Assign([ast.Attribute(), *_], value) if passes(value):
                return True
            case ast.Assign([ast.Subscript(owner), *_], value) if passes(value):
                if getattr(owner, "id", "") not in own:
                    return True
            case ast.Expr(ast.Call(_, arguments, keywords) as call) if call not in calls:
                if any(map(passes, [*arguments, *(each.value for each in keywords)])):
                    return True
    return False
