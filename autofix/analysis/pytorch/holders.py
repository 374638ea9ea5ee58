"""Who else holds the memory that a write changes.

The graph notices an alias when the interpreter sees it being read. This is the other half: any
variable that can reach the memory, and that the syntax may still read, needs the write too.
"""

import ast
from collections.abc import Iterable, Iterator

from autofix.analysis import liveness
from autofix.analysis.machine import Frame, Machine
from autofix.analysis.paths import compatible
from autofix.analysis.pytorch import weights
from autofix.analysis.pytorch.escape import parts
from autofix.analysis.pytorch.graph import WriteEvent, disjoint, sharing
from autofix.analysis.scopes import Scope
from autofix.analysis.values import Choice, Const, Perhaps, Tensor, Unknown, Value


def find_holders(vm: Machine, event: WriteEvent, node: ast.AST) -> None:
    """Call this once the write's own variable has been rebound, as a fix would rebind it."""
    search = _Search(event)
    if search.is_stored and not event.is_settled:
        for value, escaped in vm.graph.escaped.items():
            if search.reaches(value):
                event.keep(escaped.site, escaped.reason)
                break
        if any(map(search.reaches, vm.private.values())):
            event.keep(event.site, "stored")
    frame: Frame | None = vm.frame
    running: ast.AST | None = node
    while frame is not None and not event.is_settled:
        if frame.function is not None or frame.is_script:
            _search_frame(search, frame, running)
        running, frame = frame.call[1] if frame.call else None, frame.parent
    name = event.effects.name
    if name and event.name_read is None and _stands_for(vm.frame.scope.slots.get(name), event):
        if _is_live(vm.frame, vm.frame.scope, name, node):
            event.name_read = event.site


def is_read_later(vm: Machine, name: str, node: ast.AST) -> bool:
    return _is_live(vm.frame, vm.frame.scope, name, node)


def _stands_for(value: Value | None, event: WriteEvent) -> bool:
    options = [each for _, each in value.alternatives] if type(value) is Choice else [value]
    return any(type(each) is Tensor and each.stands_for is event for each in options)


def _search_frame(search: "_Search", frame: Frame, running: ast.AST | None) -> None:
    event = search.event
    is_root = frame.parent is None or not (frame.parent.function or frame.parent.is_script)
    if is_root and frame.receiver and search.is_stored and search.reaches(frame.receiver):
        event.keep(event.site, "stored")
    for scope in _own_scopes(frame):
        for name, value in scope.slots.items():
            if search.may_hold(value) and search.reaches(value):
                if _is_live(frame, scope, name, running):
                    event.keep(event.site, "shared")
                    return


def _own_scopes(frame: Frame) -> Iterator[Scope]:
    """A comprehension's scopes, then the function's."""
    scope: Scope | None = frame.scope
    while scope is not None:
        yield scope
        scope = None if scope is frame.variables else scope.parent


def _is_live(frame: Frame, scope: Scope, name: str, running: ast.AST | None) -> bool:
    owner = frame.function.node if frame.function else scope.module.tree
    statement = frame.statement or (owner.body if isinstance(owner, ast.Lambda) else None)
    if statement is None:
        return True
    # A comprehension evaluates the running call again, on the function's same variables.
    repeats = frame.scope is not frame.variables and scope is frame.variables
    own = [statement] if isinstance(statement, ast.expr) else liveness.header(statement)
    live = set(liveness.reads(own, None if repeats else running))
    if scope is frame.variables and frame.statement is not None:
        live |= liveness.liveness_of(owner).after(statement)
    return name in live or liveness.ANY in live


class _Search:
    """Looks for tensors that would miss a write if it were made out of place."""

    def __init__(self, event: WriteEvent) -> None:
        self.event = event
        self.memory = event.tensor.memory
        self.position = len(self.memory.writes) - self.memory.writes[::-1].index(event) - 1
        self.sources = list(sharing(self.memory))[1:]
        self.is_stored = self.memory.stored or any(each.stored for each in self.sources)
        self._fruitless: set[Value] = set()

    def may_hold(self, value: Value) -> bool:
        return type(value) is not Const and not (type(value) is Unknown and value.plain)

    def reaches(self, start: Value) -> bool:
        if type(start) is Tensor:
            return self._is_stale(start)
        pending, seen = [start], set()
        while pending:
            value = pending.pop()
            if type(value) is Tensor:
                if self._is_stale(value):
                    return True
            elif self.may_hold(value) and value not in seen and value not in self._fruitless:
                seen.add(value)
                pending += self._parts(value)
        self._fruitless |= seen
        return False

    def _parts(self, value: Value) -> Iterable[Value]:
        guard = self.event.guard
        if type(value) is Choice:
            return [each for own, each in value.alternatives if compatible(own, guard)]
        if type(value) is Perhaps and not compatible(value.guard, guard):
            return ()
        return parts(value) if self.is_stored or not weights.is_module(value) else ()

    def _is_stale(self, tensor: Tensor) -> bool:
        memory = tensor.memory
        if memory is self.memory:
            return tensor.seen <= self.position and not disjoint(tensor, self.event.tensor)
        if memory.perhaps_of is None and not memory.may_be and not self.sources:
            return False
        return any(each is self.memory or each in self.sources for each in sharing(memory))
