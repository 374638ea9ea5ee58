"""The methods that Python calls on the project's own objects without the code naming them."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import Class, Function, Instance, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python.definitions import class_member, fields_of
from autofix.analysis.pytorch.basics.weights import is_module_class


def defined(vm: Machine, owner: Value, name: str) -> Function | None:
    method = class_member(vm, owner.kind, name) if type(owner) is Instance and owner.kind else None
    return method if type(method) is Function else None


def call(vm: Machine, name: str, args: Args) -> Value | None:
    """None if the first argument has no such method."""
    method = defined(vm, args[0], name)
    return method and vm.call(method, args, {})


def setter_of(vm: Machine, owner: Value, name: str) -> Function | None:
    getter = defined(vm, owner, name)
    if getter is None or getter.binding != "property" or getter.owner is None:
        return None
    for node in getter.owner.node.body:
        match node:
            case ast.FunctionDef(decorator_list=[ast.Attribute(_, "setter")]) if node.name == name:
                setter = Function(node, getter.scope, getter.name)
                setter.owner = getter.owner
                return setter
    return None


def finish_record(vm: Machine, kind: Class, record: Instance) -> None:
    """`__post_init__` is followed in a module, or if it names a field."""
    for node in kind.node.body:
        match node:
            case ast.AnnAssign(ast.Name(name), _, ast.Call(_, [], given)) if (
                name not in record.slots
            ):
                for factory in (each.value for each in given if each.arg == "default_factory"):
                    with vm.within(kind.body):
                        record.slots[name] = vm.call(vm.eval(factory), [], {})
    if method := defined(vm, record, "__post_init__"):
        if is_module_class(kind) or not method.facts.attributes.isdisjoint(fields_of(kind)):
            vm.call(method, [record], {})


def mode_of(vm: Machine, manager: Value) -> Value:
    """A context manager of the project's counts as `no_grad` if its class mentions that."""
    method = defined(vm, manager, "__enter__")
    code = method and method.owner and method.scope.module.facts.of(method.owner.node)
    return Mode(grad=False) if code and guesses.switches_autograd_off(code) else manager
