"""The order of the members of a `Sequential`, as far as the code that builds it shows."""

import ast
from dataclasses import dataclass

from autofix.index.scopes import File, last_name
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.members import item
from autofix.ownership.callgraph.things import NOTHING, Container, Things


@dataclass(frozen=True)
class One:
    things: Things


@dataclass(frozen=True)
class Either:
    branches: tuple["Layout", ...]


@dataclass(frozen=True)
class Many:
    """Any number of times, from none."""

    body: "Layout"


Layout = list[One | Either | Many]


def layout_of(graph: CallGraph, container: Container, outer: tuple[Container, ...] = ()) -> Layout:
    """Where the order is not known, any member may follow any other."""
    unordered: Layout = [Many([One(item(graph, {container}))])]
    file = graph.file_of.get(container.node)
    if file is None or container in outer or container.part is not None:
        return unordered
    builder = _Builder(graph, file, container, (*outer, container))
    start = builder.start()
    added = builder.additions()
    return start + added if start is not None and not builder.unexplained else unordered


class _Builder:
    def __init__(
        self, graph: CallGraph, file: File, container: Container, outer: tuple[Container, ...]
    ) -> None:
        self.graph, self.file, self.container, self.outer = graph, file, container, outer
        self.unexplained = set(graph.changes.get(container, ()))
        self.variable = ""

    def start(self) -> Layout | None:
        match self.container.node:
            case ast.List(parts) | ast.Tuple(parts):
                return [each for part in parts for each in self._member(part)]
            case ast.Call(_, parts, []) if self.container.kind == "Sequential":
                return [each for part in parts for each in self._member(part)]
            case ast.Call(_, [], []):
                return []
            case ast.Call(callee, [source], []) if last_name(callee) in ("OrderedDict", "list"):
                return self._items(source)
            case ast.BinOp(left, ast.Add(), right):
                return self._items(left) + self._items(right)
        return None

    def additions(self) -> Layout:
        """By the statements that follow `variable = ...`, or the constructor of a base."""
        node, statement = self.container.node, self.file.statement_of(self.container.node)
        if isinstance(statement, ast.Assign) and statement.value is node:
            self.variable = ast.unparse(statement.targets[0])
        elif isinstance(node, ast.Call) and last_name(node.func) == "__init__":
            self.variable = "self"
        parent = self.file.parents[statement]
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        block = next(each for each in blocks if statement in each)
        return self._block(block[block.index(statement) + 1 :]) if self.unexplained else []

    def _block(self, body: list[ast.stmt]) -> Layout:
        found: Layout = []
        for position, statement in enumerate(body):
            found += self._statement(statement)
            if any(
                isinstance(e, ast.Break | ast.Continue | ast.Return) for e in ast.walk(statement)
            ):
                return [*found, Either((self._block(body[position + 1 :]), []))]
        return found

    def _statement(self, node: ast.stmt) -> Layout:
        match node:
            case ast.If(_, body, orelse):
                return [Either((self._block(body), self._block(orelse)))]
            case ast.For(body=body, orelse=[]) | ast.While(body=body, orelse=[]):
                return [Many(self._block(body))]
            case ast.AugAssign(target, ast.Add(), value) if self._explains(node, target):
                return self._items(value)
            case ast.Expr(ast.Call(ast.Attribute(owner, "extend"), [value]) as call):
                return self._items(value) if self._explains(call, owner) else []
            case ast.Expr(ast.Call(ast.Attribute(owner, "append" | "add_module"), [*_, last]) as c):
                return self._member(last) if self._explains(c, owner) else []
            case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner) as target], value):
                is_new = isinstance(target, ast.Attribute) or self.container.kind == "dict"
                return self._member(value) if is_new and self._explains(target, owner) else []
        return []

    def _explains(self, change: ast.AST, owner: ast.expr) -> bool:
        is_own = change in self.unexplained and ast.unparse(owner) == self.variable
        self.unexplained -= {change} if is_own else set()
        return is_own

    def _member(self, node: ast.expr) -> Layout:
        match node:
            case ast.Starred(source):
                return self._items(source)
            case ast.Tuple([_, named]):
                return self._member(named)
        things = self.graph.values.get(node, NOTHING)
        is_mapping = any(isinstance(each, Container) and each.kind == "dict" for each in things)
        return self._items(node) if is_mapping else [One(things)]

    def _items(self, node: ast.expr) -> Layout:
        things = self.graph.values.get(node, NOTHING)
        sources = [each for each in things if isinstance(each, Container)]
        changes = (c for each in sources for c in self.graph.changes.get(each, ()))
        is_early = any(getattr(each, "lineno", 0) > node.lineno for each in changes)
        if len(sources) < len(things) or is_early or not sources:
            return [Many([One(item(self.graph, things))])]
        return [Either(tuple(layout_of(self.graph, each, self.outer) for each in sources))]
