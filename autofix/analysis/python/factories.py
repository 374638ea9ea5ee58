"""Layers that a config describes, and config files that the code loads.

A factory's own code comes first. These step in where it gave nothing, as when it belongs to a
package that is not installed or imports by a computed name.
"""

import ast
from collections.abc import Iterable

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Frame, Kwargs
from autofix.analysis.domain.values import (
    Class,
    Const,
    Dict,
    External,
    Function,
    Partial,
    Seq,
    Unknown,
    Value,
    constant,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_CONFIG_DEPTH
from autofix.index.facts import dotted
from autofix.index.scopes import last_name
from autofix.optable.table import operation


def instead_of(vm: Machine, node: ast.Call, args: Args, kwargs: Kwargs) -> Value | None:
    """What a call with an unknown result returns, if it builds a layer or loads a config."""
    name = last_name(node.func)
    if "load" in name and guesses.LOADS_A_CONFIG.search(ast.unparse(node.func)):
        return _loaded(vm, args)
    first = usual(args[0] if args else next(iter(kwargs.values()), Unknown()))
    if type(first) is Dict and guesses.FACTORY_NAME.search(name):
        vm.node = node
        return built(vm, first, args[1:], kwargs if args else {})
    return None


def built(vm: Machine, config: Dict, args: Args, kwargs: Kwargs, depth: int = 0) -> Value | None:
    key, kind = described(vm, config)
    if kind is None or depth > MAX_CONFIG_DEPTH:
        return None
    given = {name: value for name, value in config.slots.items() if type(name) is str}
    del given[key]
    for name in guesses.ARGUMENTS_KEYS:
        if type(inner := given.get(name)) is Dict:
            given = {name: value for name, value in inner.slots.items() if type(name) is str}
            break
    if key in guesses.RECURSIVE_KEYS:
        given = {name: _with_parts(vm, value, depth + 1) for name, value in given.items()}
        if type(listed := given.pop("_args_", None)) is Seq:
            args = [*listed.slots, *args]
        if constant(given.pop("_partial_", None)):
            return Partial(kind, args, given | kwargs)
    return vm.call(kind, args, given | kwargs)


def _with_parts(vm: Machine, value: Value, depth: int) -> Value:
    if type(value) is Seq:
        return vm.seq(value.kind, [_with_parts(vm, each, depth + 1) for each in value.slots])
    return (built(vm, value, [], {}, depth) if type(value) is Dict else None) or value


def described(vm: Machine, config: Dict) -> tuple[str, Value | None]:
    """The key that names what to build, and the class or function that it names."""
    for key in guesses.KIND_KEYS:
        value = usual(config.slots[key]) if key in config.slots else None
        if type(value) is Const and type(value.value) is str:
            value = _named(vm, value.value)
        if isinstance(value, (Class, Function, External)):
            return key, value
    return "", None


def _named(vm: Machine, text: str) -> Value | None:
    module, _, name = text.rpartition(".")
    if not all(map(str.isidentifier, text.split("."))):
        return None
    if module and module != "nn":
        owner = vm.modules.resolve(vm.frame.scope.module.path, module)
        if type(owner) is not External or module.startswith("torch."):
            return vm.attribute(owner, name)
    found = vm.modules.registered(name, or_any_class=True) if module != "nn" else None
    if found is not None:
        return vm.attribute(*found)
    return External(f"torch.nn.{name}") if operation(f"nn.{name}") else None


def mentions(value: Value, names: frozenset[str], depth: int = 0) -> bool:
    """Whether the config describes one of the names, at any depth."""
    if type(value) is Const:
        return type(value.value) is str and value.value.rpartition(".")[2] in names
    if depth > MAX_CONFIG_DEPTH or not (type(value) is Dict or type(value) is Seq):
        return False
    items = value.slots.values() if type(value) is Dict else value.slots
    return any(mentions(each, names, depth + 1) for each in items)


def _loaded(vm: Machine, args: Args) -> Value | None:
    """The one config file that the nearest code on the stack names. Open files are not tracked."""
    given = constant(args[0]) if args else None
    frame: Frame | None = vm.frame
    while frame is not None:
        module = frame.scope.module
        is_own = frame is vm.frame
        is_top = frame.parent is None or is_own
        near = _file_names(_near(frame))
        choices = [_file_names([given] if is_own and type(given) is str else []), near]
        if is_top and frame.statement:
            choices.append(_file_names(module.facts.around(frame.statement).strings))
        for names in choices:
            if len(names) == 1:
                return contents(vm, vm.modules.config_named(module.path, names.pop()))
            if names and names is near:
                return None
        frame = frame.parent
    return None


def _file_names(strings: Iterable[str]) -> set[str]:
    return {found[1] for found in map(guesses.CONFIG_FILE_NAME.fullmatch, strings) if found}


def _near(frame: Frame) -> set[str]:
    """The strings of the running statement, and of what last gave one of its variables a value."""
    statement, facts = frame.statement, frame.scope.module.facts
    if statement is None:
        return set()
    own = facts.of(statement)
    code = facts.of(frame.function.node) if frame.function else facts.around(statement)
    opened = (
        (n.optional_vars, n.context_expr) for n in code.every(ast.withitem) if n.optional_vars
    )
    earlier = {
        (value.lineno, value.col_offset): value
        for target, value in (*code.assignments(), *opened)
        if dotted(target) in own.names
        if (value.lineno, value.col_offset) < (statement.lineno, statement.col_offset)
    }
    return own.strings | (facts.of(earlier[max(earlier)]).strings if earlier else set())


def contents(vm: Machine, path: str | None) -> Value | None:
    module = vm.modules.try_load(path) if path else None
    if module is None or type(statement := module.tree.body[0]) is not ast.Assign:
        return None
    with vm.within(module.scope):
        return vm.eval(statement.value)
