"""Looking names up: through scopes, lazily through modules, and across imports."""

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager

from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.scopes import STAR_IMPORTS, Module, Scope
from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import (
    ALWAYS,
    FROZEN,
    STATE,
    Class,
    Const,
    Dict,
    External,
    Function,
    Package,
    Partial,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.optable.table import operation

_BUILTINS = {name: External("builtins." + name) for name in dir(builtins)}


def lookup(vm: Machine, name: str) -> Value:
    scope: Scope | None = vm.frame.scope
    while scope is not None:
        value = scope.slots.get(name)
        if value is None and scope.bindings is not None:
            value = member(vm, scope, name)
        if value is not None:
            return value
        scope = scope.parent
    if name == "__name__":
        return Const("module")
    return _BUILTINS.get(name) or Unknown()


def bind(vm: Machine, name: str, value: Value) -> None:
    scope = vm.frame.scope
    if scope.outer_names is not None:
        scope = scope.outer_names.get(name, scope)
    vm.paths.store(scope, name, value)


def member(vm: Machine, scope: Scope, name: str) -> Value | None:
    """A name of a module or class body, evaluated on first use."""
    value = scope.slots.get(name) or vm.private.get((scope, name))
    if value is not None or scope.bindings is None:
        return value
    statements = scope.bindings.get(name)
    if statements is None:
        return _through_stars(vm, scope, name) if STAR_IMPORTS in scope.bindings else None
    # A name that depends on itself sees this.
    vm.private[scope, name] = Unknown(origin=STATE)
    with vm.modules.on_behalf_of(scope.module):
        value = _evaluate(vm, scope, name, statements)
    if _is_shareable(value):
        scope.slots[name] = _frozen(value)
        del vm.private[scope, name]
    else:
        vm.private[scope, name] = value
    return value


def _evaluate(vm: Machine, scope: Scope, name: str, statements: list[ast.stmt]) -> Value:
    first = statements[0]
    if isinstance(first, (ast.Import, ast.ImportFrom)):
        alias = next(a for a in first.names if (a.asname or a.name.partition(".")[0]) == name)
        return imported(vm, scope.module, first, alias)
    with _at_top_level(vm, scope) as scratch:
        vm.run(statements[:1])
        if statements[1:] and name in scratch.slots:
            vm.private[scope, name] = scratch.slots[name]  # A function that fills it looks here.
            vm.run(statements[1:])
    return scratch.slots.get(name) or Unknown(origin=STATE)


@contextmanager
def _at_top_level(vm: Machine, scope: Scope) -> Iterator[Scope]:
    """Leave the running code's branches and loops. The value is shared, so no call is skipped."""
    paths, loop = vm.paths, vm.loop
    place = vm.frame, vm.node, vm.operands
    control = loop.running, loop.sampling, paths.path_condition, paths.fork_began
    modes = vm.demand.enabled, vm.loading
    scratch = Scope(scope.module, scope, paths.clock, scope.prefix)
    scratch.is_scratch = True
    vm.frame = Frame(scratch)
    vm.frame.depth, vm.frame.in_constructor = place[0].depth + 1, True
    loop.running, loop.sampling, paths.path_condition, paths.fork_began = (), 0, ALWAYS, 0
    vm.demand.enabled, vm.loading = False, True
    try:
        yield scratch
    finally:
        vm.frame, vm.node, vm.operands = place
        loop.running, loop.sampling, paths.path_condition, paths.fork_began = control
        vm.demand.enabled, vm.loading = modes


def _is_shareable(value: Value) -> bool:
    """Whether the value holds nothing that one entry point could leave its mark on."""
    if isinstance(value, (Const, External, Package, Mode)):
        return True
    if type(value) is Function:
        return is_lasting(value.scope)
    if type(value) is Class:
        return is_lasting(value.body) and all(map(_is_shareable, value.bases))
    if type(value) is Partial:
        return all(map(_is_shareable, [value.function, *value.args, *value.kwargs.values()]))
    if type(value) is Seq or type(value) is Dict:
        items = _contents(value)
        return value not in items and all(map(_is_shareable, items))
    return False


def _contents(container: Seq | Dict) -> list[Value]:
    return container.slots if isinstance(container, Seq) else list(container.slots.values())


def is_lasting(scope: Scope | None) -> bool:
    return scope is None or (scope.bindings is not None and is_lasting(scope.parent))


def _frozen(value: Value) -> Value:
    if type(value) is Seq or type(value) is Dict:
        value.born = FROZEN
        # Other code may fill it, as registries are.
        value.open |= not value.slots
        for each in _contents(value):
            _frozen(each)
    return value


def imported(
    vm: Machine, module: Module, statement: ast.Import | ast.ImportFrom, alias: ast.alias
) -> Value:
    if isinstance(statement, ast.Import):
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        return vm.modules.resolve(module.path, name)
    source = vm.modules.resolve(module.path, statement.module or "", statement.level)
    if type(source) is Package and source.path == module.path:
        return vm.modules.submodule(source, alias.name) or Unknown()
    return vm.attribute(source, alias.name)


def package_member(vm: Machine, package: Package, name: str) -> Value | None:
    module = vm.modules.try_load(package.path)
    if module is not None and name in (module.scope.bindings or ()):
        return member(vm, module.scope, name)
    found = vm.modules.submodule(package, name)
    return found or (member(vm, module.scope, name) if module else None)


def _through_stars(vm: Machine, scope: Scope, name: str) -> Value | None:
    stars = (scope.bindings or {}).get(STAR_IMPORTS)
    key = scope, STAR_IMPORTS + name
    if not stars or key in vm.private or name in _BUILTINS or name.startswith("_"):
        return None
    vm.private[key] = Unknown()
    for statement in reversed(stars):
        if isinstance(statement, ast.ImportFrom):
            path = scope.module.path
            with vm.modules.on_behalf_of(scope.module):
                source = vm.modules.resolve(path, statement.module or "", statement.level)
                value = _exported(vm, source, name)
            if value is not None:
                vm.private[scope, name] = value
                return value
    return None


def _exported(vm: Machine, source: Value, name: str) -> Value | None:
    if type(source) is Package:
        return package_member(vm, source, name) if vm.modules.may_define(source, name) else None
    if type(source) is External and source.name.startswith("torch"):
        prefix = {"torch.nn": "nn", "torch.nn.functional": "F"}.get(source.name, source.name)
        known = prefix == "nn" and name in ("Module", "Sequential", "ModuleList", "Parameter")
        return External(f"{source.name}.{name}") if known or operation(f"{prefix}.{name}") else None
    return None
