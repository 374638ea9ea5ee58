"""Paths that are not run: a branch past a limit, a handler, a loop of no rounds.

Their text shows which aliases they could make.
"""

import ast
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache

from autofix.analysis import liveness
from autofix.analysis.machine import Machine
from autofix.analysis.pytorch.escape import escape_variables
from autofix.analysis.values import Value

Block = tuple[ast.stmt, ...]
_RESULT = "return"


@contextmanager
def instead_of(vm: Machine, other: list[ast.stmt], taken: list[ast.stmt]) -> Iterator[None]:
    """Around the block that is run. What it binds may be what the other would have left there."""
    slots = vm.frame.scope.slots
    aliases = _aliases(tuple(other), tuple(taken))
    before = [(target, slots[source]) for target, source in aliases if source in slots]
    yield
    for target, value in before:
        if target == _RESULT:
            vm.frame.unreturned.append(value)
        elif slots.get(target, value) is not value:
            vm.paths.leave_out(slots[target], [value])
    for name in _identities(tuple(other)):
        if layer := slots.get(name) or getattr(vm.frame.receiver, "slots", {}).get(name):
            vm.built.optional_layers.add(layer)
    if names := _handed_on(tuple(other)):
        escape_variables(vm, names, "not run")


def evaluate_instead_of(vm: Machine, other: ast.expr, taken: ast.expr) -> Value:
    """The same for a conditional expression."""
    value, slots = vm.eval(taken), vm.frame.scope.slots
    vm.paths.leave_out(value, [slots[name] for name in _viewed(other) if name in slots])
    if _is_identity(other):
        vm.built.optional_layers.add(value)
    return value


def may_be_empty(items: ast.expr) -> bool:
    """A length that the interpreter knows may be just that of an option's default."""
    if isinstance(items, (ast.List, ast.Tuple)):
        return all(type(each) is ast.Starred for each in items.elts)
    return any(name != "range" for name in liveness.reads([items]))


@lru_cache(maxsize=1024)
def _handed_on(block: Block) -> frozenset[str]:
    """The variables that a block may pass anywhere, as opposed to replacing their values."""
    read = (set(liveness.reads([each])) - liveness.bound_by(each) for each in block)
    return frozenset().union(*read) - {"self"}


@lru_cache(maxsize=1024)
def _aliases(other: Block, taken: Block) -> list[tuple[str, str]]:
    """Each variable, or the result, with a variable whose memory it may have after `other`."""
    found = []
    for each in _statements(other):
        if isinstance(each, (ast.Assign, ast.Return)) and each.value:
            targets = sorted(liveness.bound_by(each)) if type(each) is ast.Assign else [_RESULT]
            found += [(target, source) for target in targets for source in _viewed(each.value)]
    if not other or not isinstance(other[-1], (ast.Return, ast.Raise)):
        unchanged = _bound(_statements(taken)) - _bound(other)
        found += [(name, name) for name in sorted(unchanged)]
    return found


@lru_cache(maxsize=1024)
def _identities(block: Block) -> list[str]:
    """The variables and attributes that the block sets to a layer which returns its input."""
    return [
        target.attr if isinstance(target, ast.Attribute) else getattr(target, "id", "")
        for each in _statements(block)
        if isinstance(each, ast.Assign) and _is_identity(each.value)
        for target in each.targets
    ]


def _is_identity(node: ast.expr) -> bool:
    match node:
        case ast.Call(ast.Attribute(_, name) | ast.Name(name), arguments):
            return name == "Identity" or (name == "Sequential" and not arguments)
    return isinstance(node, ast.Lambda) and isinstance(node.body, ast.Name)


def _statements(nodes: Iterable[ast.AST]) -> Iterator[ast.stmt]:
    """With those of nested blocks, but not of definitions."""
    for node in nodes:
        if isinstance(node, ast.stmt):
            yield node
        if not isinstance(node, (ast.expr, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            yield from _statements(ast.iter_child_nodes(node))


def _bound(statements: Iterable[ast.stmt]) -> frozenset[str]:
    return frozenset().union(*map(liveness.bound_by, statements))


def _viewed(node: ast.expr) -> Iterator[str]:
    """The variables that an expression may be a view of: `x` in `x[0]`, `x.view(-1)` and `f(x)`."""
    match node:
        case ast.Name(name) if name != "self":
            yield name
        case ast.Subscript(inner) | ast.Attribute(inner):
            yield from _viewed(inner)
        case ast.Call(callee, arguments):
            for each in (callee, *arguments[:1]):
                yield from _viewed(each)
        case ast.IfExp(_, first, second):
            yield from (*_viewed(first), *_viewed(second))
        case ast.Tuple(items):
            for each in items:
                yield from _viewed(each)
