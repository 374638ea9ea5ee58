"""Running statements."""

import ast
from collections.abc import Callable
from typing import Any

from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import NONE, STATE, Instance, Unknown, usual
from autofix.analysis.execution.branches import decide
from autofix.analysis.execution.machine import BREAK, CONTINUE, NEXT, RAISE, RETURN, Machine
from autofix.analysis.python import (
    assignments,
    containers,
    control,
    definitions,
    names,
    special_methods,
)
from autofix.index.scopes import last_name


def _expression(vm: Machine, node: ast.Expr) -> int:
    if type(node.value) is not ast.Constant:
        value = vm.eval(node.value)
        match node.value:
            case ast.Call(ast.Attribute(_, "enter_context" | "__enter__")):
                value = special_methods.mode_of(vm, usual(vm.operands[-1][1]))
            case ast.Call(callee) if last_name(callee) != "set_grad_enabled":
                return NEXT
        if type(value) is Mode:
            control.enter(vm, value)
    return NEXT


def _return(vm: Machine, node: ast.Return) -> int:
    value = vm.eval(node.value) if node.value else NONE
    vm.frame.results.append((vm.paths.path_condition - vm.frame.entry_condition, value))
    return RETURN


def _delete(vm: Machine, node: ast.Delete) -> int:
    for target in node.targets:
        if isinstance(target, ast.Subscript):
            containers.delete_items(vm, vm.eval(target.value), vm.eval(target.slice))
        elif isinstance(target, ast.Attribute):
            match vm.eval(target.value):
                case Instance() as owner:
                    vm.paths.store(owner, target.attr, Unknown(origin=STATE))
    return NEXT


def _assert(vm: Machine, node: ast.Assert) -> int:
    """Only the modes are known well enough for a failed assertion to end the path."""
    named = vm.frame.scope.module.facts.of(node).attributes
    is_on_modes = not named.isdisjoint(("training", "is_grad_enabled"))
    return RAISE if is_on_modes and decide(vm, vm.eval(node.test), node.test) is False else NEXT


def _function(vm: Machine, node: ast.FunctionDef | ast.AsyncFunctionDef) -> int:
    names.bind(vm, node.name, definitions.define_function(vm, node))
    return NEXT


def _class(vm: Machine, node: ast.ClassDef) -> int:
    names.bind(vm, node.name, definitions.define_class(vm, node))
    return NEXT


def _import(vm: Machine, node: ast.Import | ast.ImportFrom) -> int:
    # A script's imports are looked up on first use, through its module, unless the name is
    # assigned later, as in `model = model.Net()`.
    module = vm.frame.scope.module
    for alias in node.names:
        name = alias.asname or alias.name.partition(".")[0]
        last = (module.scope.bindings or {}).get(name, [node])[0]
        if vm.frame.function is not None or isinstance(last, ast.Assign):
            names.bind(vm, name, names.imported(vm, module, node, alias))
    return NEXT


def _outer_names(vm: Machine, node: ast.Global | ast.Nonlocal) -> int:
    scope = vm.frame.scope
    vm.frame.global_names += tuple(node.names)
    for name in node.names:
        outer: Scope | None = scope.parent
        while outer is not None and name not in outer.slots and outer.parent is not None:
            outer = outer.parent
        if outer is not None and outer.born >= 0:
            scope.outer_names = {**(scope.outer_names or {}), name: outer}
    return NEXT


RUNNERS: dict[type[ast.AST], Callable[[Machine, Any], int]] = {
    ast.Expr: _expression,
    ast.Assign: assignments.run_assign,
    ast.AnnAssign: assignments.run_annotated,
    ast.AugAssign: assignments.run_augmented,
    ast.Return: _return,
    ast.Delete: _delete,
    ast.Assert: _assert,
    ast.If: control.run_if,
    ast.While: control.run_while,
    ast.Match: control.run_match,
    ast.ClassDef: _class,
    ast.Raise: lambda vm, node: RAISE,
    ast.Break: lambda vm, node: BREAK,
    ast.Continue: lambda vm, node: CONTINUE,
    **dict.fromkeys((ast.For, ast.AsyncFor), control.run_for),
    **dict.fromkeys((ast.With, ast.AsyncWith), control.run_with),
    **dict.fromkeys((ast.Try, ast.TryStar), control.run_try),
    **dict.fromkeys((ast.FunctionDef, ast.AsyncFunctionDef), _function),
    **dict.fromkeys((ast.Import, ast.ImportFrom), _import),
    **dict.fromkeys((ast.Global, ast.Nonlocal), _outer_names),
}
