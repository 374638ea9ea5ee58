"""Which variables a function or script may still read after a statement.

Read from the syntax alone, so it covers what the interpreter never runs: an `assert`, an `except`
block, an unexplored branch, a closure that nobody is seen to call.
"""

import ast
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

Names = frozenset[str]
# Stands for every name, where `locals()` or the like can reach them all.
ANY = "*"
_NONE: Names = frozenset()
_INTROSPECTION = frozenset({"locals", "globals", "vars", "eval", "exec"})
_METADATA = frozenset("shape size dim ndim dtype device numel is_cuda requires_grad grad".split())
_DEFERRED = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


class _Exits(NamedTuple):
    """What is live where `break`, `continue` and an exception lead."""

    on_break: Names = _NONE
    on_continue: Names = _NONE
    on_error: Names = _NONE


class Liveness:
    def __init__(self, owner: ast.AST) -> None:
        self._after: dict[ast.AST, Names] = {}
        self._captured: set[str] = set()
        body = getattr(owner, "body", [])
        self._block(body if isinstance(body, list) else [], _NONE, _Exits())

    def after(self, statement: ast.AST) -> Names:
        """Live once the statement's own expressions have been evaluated and assigned."""
        return self._after.get(statement, frozenset({ANY})) | self._captured

    def _block(self, body: list[ast.stmt], live: Names, exits: _Exits) -> Names:
        for statement in reversed(body):
            live = self._past_header(statement, live, exits) - bound_by(statement) | exits.on_error
            self._after[statement] = self._after.get(statement, _NONE) | live
            live |= self._own_reads(statement)
        return live

    def _past_header(self, node: ast.stmt, live: Names, exits: _Exits) -> Names:
        if isinstance(node, (ast.Return, ast.Raise)):
            return _NONE
        if isinstance(node, (ast.Break, ast.Continue)):
            return exits.on_break if isinstance(node, ast.Break) else exits.on_continue
        if isinstance(node, ast.If):
            return self._block(node.body, live, exits) | self._block(node.orelse, live, exits)
        if isinstance(node, (ast.For, ast.AsyncFor, ast.While)):
            return self._loop(node, live, exits)
        if isinstance(node, (ast.With, ast.AsyncWith)):
            return self._block(node.body, live, exits)
        if isinstance(node, (ast.Try, ast.TryStar)):
            last = self._block(node.finalbody, live, exits)
            handled = last.union(*(self._block(each.body, last, exits) for each in node.handlers))
            exits = exits._replace(on_error=exits.on_error | handled)
            return self._block(node.body, self._block(node.orelse, last, exits), exits)
        if isinstance(node, ast.Match):
            return live.union(*(self._block(case.body, live, exits) for case in node.cases))
        return live

    def _loop(self, node: ast.For | ast.AsyncFor | ast.While, live: Names, exits: _Exits) -> Names:
        head = self._block(node.orelse, live, exits)
        head |= self._own_reads(node) if isinstance(node, ast.While) else _NONE
        counters = _NONE if isinstance(node, ast.While) else _stored([node.target])
        while True:
            inner = exits._replace(on_break=live, on_continue=head)
            more = self._block(node.body, head, inner) - counters
            if more <= head:
                return head
            head |= more

    def _own_reads(self, statement: ast.stmt) -> Names:
        if isinstance(statement, (ast.Global, ast.Nonlocal)):
            self._captured.update(statement.names)
        return frozenset(reads(header(statement), captured=self._captured))


@lru_cache(maxsize=64)
def liveness_of(owner: ast.AST) -> Liveness:
    return Liveness(owner)


def header(statement: ast.AST) -> list[ast.AST]:
    """What a statement evaluates itself, apart from the blocks within it."""
    if isinstance(statement, _DEFERRED) or not hasattr(statement, "body"):
        tests = [case.guard for case in getattr(statement, "cases", ()) if case.guard]
        return [statement.subject, *tests] if isinstance(statement, ast.Match) else [statement]
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (each for value in fields for each in (value if isinstance(value, list) else [value]))
    return [each for each in parts if isinstance(each, ast.AST)]


def reads(
    nodes: Iterable[ast.AST], without: ast.AST | None = None, captured: set[str] | None = None
) -> Iterator[str]:
    """The names whose values are read, and not just their shapes. Closures add to `captured`."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        if node is without or _reads_metadata(node):
            continue
        if type(node) is ast.Name:
            if type(node.ctx) is ast.Load:
                yield ANY if node.id in _INTROSPECTION else node.id
        elif type(node) is ast.Call and getattr(node.func, "attr", "") == "grad":
            pending += [*node.args[:1], *node.args[2:], *node.keywords]  # Not its `inputs`.
        elif isinstance(node, _DEFERRED):
            free = free_names(node)
            yield from free
            if captured is not None:
                captured |= free
        else:
            if type(node) is ast.AugAssign and type(node.target) is ast.Name:
                yield node.target.id
            pending += ast.iter_child_nodes(node)


@lru_cache(maxsize=1024)
def free_names(definition: ast.AST) -> Names:
    """What a function or class reads from the scopes around it."""
    own: set[str] = set()
    outer: set[str] = set()
    pending = [] if isinstance(definition, ast.ClassDef) else list(ast.iter_child_nodes(definition))
    while pending:
        node = pending.pop()
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            outer.update(node.names)
        elif isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            own.add(node.id)
        elif not isinstance(node, (*_DEFERRED, ast.comprehension)):
            pending += ast.iter_child_nodes(node)
    return frozenset(reads(ast.iter_child_nodes(definition))) - own | outer


def bound_by(statement: ast.AST) -> Names:
    if isinstance(statement, ast.Assign):
        return _stored(statement.targets)
    if isinstance(statement, ast.AnnAssign) and statement.value is not None:
        return _stored([statement.target])
    return _NONE


def _stored(targets: list[ast.expr]) -> Names:
    found = frozenset(each.id for each in targets if isinstance(each, ast.Name))
    groups = (each for each in targets if isinstance(each, (ast.Tuple, ast.List)))
    return found.union(*(_stored(each.elts) for each in groups))


def _reads_metadata(node: ast.AST) -> bool:
    """`x.shape`, `len(x)` and `x is None`."""
    if type(node) is ast.Attribute:
        return node.attr in _METADATA and type(node.value) is ast.Name
    if type(node) is ast.Call and getattr(node.func, "id", "") == "len":
        return all(type(each) is ast.Name for each in node.args)
    if type(node) is ast.Compare and type(node.left) is ast.Name:
        return [getattr(each, "value", ...) for each in node.comparators] == [None]
    return False
