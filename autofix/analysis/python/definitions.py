"""`def` and `class`, with their decorators."""

import ast

from autofix.analysis.domain.scopes import Scope, bindings_of
from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import FROZEN, Class, Const, External, Function, Value, usual
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python import names
from autofix.index.scopes import last_name

_BINDINGS = {
    "staticmethod": "staticmethod",
    "classmethod": "classmethod",
    "property": "property",
    "cached_property": "property",
}
_MODES = ("no_grad", "inference_mode", "once_differentiable")


def enclosing(vm: Machine) -> Scope:
    """What a definition closes over: a lazy namespace itself, not the scratch scope within it."""
    scope = vm.frame.scope
    return scope.parent if scope.is_scratch and scope.parent else scope


def define_function(vm: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> Value:
    scope = enclosing(vm)
    # A method does not see the names of its class.
    outer = scope.parent if scope.is_class and scope.parent else scope
    function = Function(node, outer, scope.prefix + node.name)
    for decorator in node.decorator_list:
        name = decorator_name(decorator)
        if name in _BINDINGS:
            function.binding = _BINDINGS[name]
        elif name in _MODES:
            function.without_grad = True
            if name == "inference_mode" and not getattr(decorator, "args", None):
                function.inference = scope.module, decorator
        elif name == "set_grad_enabled":
            mode = vm.eval(decorator)
            function.without_grad = type(mode) is Mode and mode.grad is False
        elif name == "contextmanager":
            function.binding = "contextmanager"
        elif name != "wraps":
            function.decorators += (decorator,)
    return function


def decorator_name(decorator: ast.expr) -> str:
    return last_name(decorator.func if isinstance(decorator, ast.Call) else decorator)


def define_class(vm: Machine, node: ast.ClassDef) -> Value:
    scope = enclosing(vm)
    body = Scope(scope.module, scope, FROZEN, f"{scope.prefix}{node.name}.")
    body.bindings, body.is_class = bindings_of(node.body), True
    bases = [usual(vm.eval(b.value if isinstance(b, ast.Subscript) else b)) for b in node.bases]
    bases = [b if isinstance(b, (Class, External)) else External("?") for b in bases]
    kind = Class(node, scope.prefix + node.name, body, bases)
    if names.is_lasting(scope):
        scope.module.classes.append(kind)
    # Keeping each ancestor's last place puts it after all of its heirs, as Python does.
    ancestors = [each for base in bases if type(base) is Class for each in base.mro]
    kind.mro = [kind, *reversed(dict.fromkeys(reversed(ancestors)))]
    kind.external = [b.name for each in kind.mro for b in each.bases if type(b) is External]
    return kind


def class_member(vm: Machine, kind: Class, name: str, after: Class | None = None) -> Value | None:
    searched = kind.mro[kind.mro.index(after) + 1 :] if after in kind.mro else kind.mro
    for each in searched:
        if vm.built.patches and (each, name) in vm.built.patches:
            return vm.built.patches[each, name]
        if each.body.bindings and name in each.body.bindings:
            value = names.member(vm, each.body, name)
            if type(value) is Function and value.owner is None:
                value.owner = each
            return value
    return Const(kind.node.name) if name == "__name__" else None


def fields_of(kind: Class) -> list[str]:
    """The annotated names of a dataclass or named tuple, in order."""
    return list(
        dict.fromkeys(
            statement.target.id
            for each in reversed(kind.mro)
            for statement in each.node.body
            if isinstance(statement, ast.AnnAssign)
            and isinstance(statement.target, ast.Name)
            and getattr(getattr(statement.annotation, "value", None), "id", "") != "ClassVar"
        )
    )


def is_record(kind: Class) -> bool:
    """Whether its constructor is generated from its fields."""
    for each in kind.mro:
        if "__init__" in (each.body.bindings or ()):
            return False
        if any(decorator_name(d) in ("dataclass", "define") for d in each.node.decorator_list):
            return True
    return any(name.endswith("NamedTuple") for name in kind.external)
