"""The order of the members of a `Sequential`, as far as the code that builds it shows."""

import ast
from dataclasses import dataclass, field, replace

from autofix.index.scopes import File, Scope, last_name
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.members import item
from autofix.ownership.callgraph.things import (
    NOTHING,
    Container,
    Enter,
    External,
    Instance,
    Keep,
    Layer,
    Site,
    Things,
)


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
_JUMPS = (ast.Break, ast.Continue, ast.Return)


def layout_of(
    graph: CallGraph,
    container: Container,
    outer: tuple[Container, ...] = (),
    reader: ast.expr | None = None,
) -> Layout:
    """Where the order is not known, any member may follow any other.

    `outer` are those that are being built from its items, which `reader` takes.
    """
    unordered: Layout = [Many([One(item(graph, {container}))])]
    file = graph.file_of.get(container.node)
    if file is None or container in outer or container.part is not None:
        return unordered
    builder = _Builder(graph, file, container, (*outer, container))
    start = builder.start()
    added = builder.additions()
    is_known = builder.explains_all() and not (reader and builder.is_read_early(reader))
    return start + added if start is not None and is_known else unordered


@dataclass
class _Builder:
    """Reads the code that builds a container, or a helper that this code hands it to."""

    graph: CallGraph
    file: File
    container: Container
    outer: tuple[Container, ...]
    variable: str = ""
    explained: dict[ast.AST, ast.expr] = field(default_factory=dict)
    """The changes and the calls of helpers that were read, each with its name for the container."""
    helpers: set[Scope] = field(default_factory=set)
    given: dict[str, ast.expr] = field(default_factory=dict)
    """In a helper, the arguments of the parameters that it never assigns."""
    caller: "_Builder | None" = None

    def start(self) -> Layout | None:
        match self.container.node:
            case ast.List(parts) | ast.Tuple(parts):
                return [each for part in parts for each in self._member(part)]
            case ast.ListComp(part, [ast.comprehension(_, source, [])]):
                return self._repeated(source, self._member(part))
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
        return self._block(self._following()) if self._changes else []

    def explains_all(self) -> bool:
        """Every change was read, and no helper gets the container by another call."""
        graph = self.graph
        sites = {site for each in self.helpers for site, _ in graph.callers.get(each, ())}
        return (
            self._changes <= self.explained.keys()
            and graph.open.isdisjoint(self.helpers)
            and not any(self._may_pass_it(each) for each in sites if each not in self.explained)
        )

    def is_read_early(self, reader: ast.expr) -> bool:
        """Its items may be taken before the last one is added."""
        frame, parents = self.file.scope_of(self.container.node).frame, self.file.parents
        owners = set(self.explained.values())
        own = (e for e in self.explained if e in parents and self.file.scope_of(e).frame is frame)
        last = max((self.file.statement_of(each).end_lineno or 0 for each in own), default=0)
        is_local = self.variable in frame.bindings and self.variable not in frame.captured
        is_here = reader in parents and self.file.scope_of(reader).frame is frame
        if last and not is_local and not (is_here and ast.unparse(reader) == self.variable):
            return True  # Other code can reach it while it is filled.
        return any(
            isinstance(each, ast.Name | ast.Attribute)
            and each.lineno <= last
            and each not in owners
            and ast.unparse(each) == self.variable
            and not isinstance(parents[each], ast.Subscript | ast.Return)
            and last_name(getattr(parents[each], "func", None)) != "len"
            for statement in (self._following() if last else ())
            for each in ast.walk(statement)
        )

    @property
    def _changes(self) -> set[ast.AST]:
        return self.graph.changes.get(self.container, set())

    def _following(self) -> list[ast.stmt]:
        statement = self.file.statement_of(self.container.node)
        block = self.file.block_of(statement)
        return block[block.index(statement) + 1 :]

    def _block(self, body: list[ast.stmt]) -> Layout:
        found: Layout = []
        for position, statement in enumerate(body):
            found += self._statement(statement)
            if any(isinstance(each, _JUMPS) for each in ast.walk(statement)):
                return [*found, Either((self._block(body[position + 1 :]), []))]
        return found

    def _statement(self, node: ast.stmt) -> Layout:
        match node:
            case ast.If(ast.Compare(left, [ast.IsNot()], [ast.Constant(None)]), body, []) if (
                self._is_a_module(left)
            ):
                return self._block(body)
            case ast.If(_, body, orelse):
                return [Either((self._block(body), self._block(orelse)))]
            case ast.For(_, source, body, []):
                return self._repeated(source, self._block(body))
            case ast.While(body=body, orelse=[]):
                return [Many(self._block(body))]
            case ast.AugAssign(target, ast.Add(), value) if self._explains(node, target):
                return self._items(value)
            case ast.Expr(ast.Call(ast.Attribute(owner, "extend"), [value]) as call):
                return self._items(value) if self._explains(call, owner) else []
            case ast.Expr(ast.Call(ast.Attribute(owner, "append" | "add_module"), [*_, last]) as c):
                return self._member(last) if self._explains(c, owner) else []
            case ast.Expr(ast.Call() as call) if self.caller is None:
                return self._helper(call)
            case ast.Assign([ast.Attribute(owner) | ast.Subscript(owner) as target], value):
                is_new = isinstance(target, ast.Attribute) or self.container.kind == "dict"
                return self._member(value) if is_new and self._explains(target, owner) else []
        return []

    def _repeated(self, source: ast.expr, body: Layout) -> Layout:
        """At least once, if the loop goes over a literal."""
        match source:
            case ast.Call(callee, [ast.Constant(int(count))], []):
                runs = count > 0 and self.graph.values.get(callee) == {External("range")}
            case ast.List(parts) | ast.Tuple(parts):
                runs = any(not isinstance(each, ast.Starred) for each in parts)
            case _:
                runs = False
        return [*body * runs, Many(body)]

    def _helper(self, call: ast.Call) -> Layout:
        """For a function that does nothing with the container but add to it."""
        match [*self.graph.targets.get(call, ())]:
            case [Enter(Scope(ast.FunctionDef() as node) as helper, shift)] if _is_plain(call):
                named = {each.arg: each.value for each in call.keywords if each.arg}
                bound = Arguments([*[call.func] * shift, *call.args], named).bind(node.args)
                given = {p.arg: value for p, _, value in bound if helper.bindings[p.arg] == [p]}
                names = [name for name, each in given.items() if ast.unparse(each) == self.variable]
                if len(names) == 1 and not helper.is_deferred and not node.args.vararg:
                    inner = replace(self, file=helper.file, variable=names[0], given=given)
                    inner.caller, inner.explained = self, {}
                    added = inner._block(node.body)
                    uses = {each for each in ast.walk(node) if getattr(each, "id", "") == names[0]}
                    if uses and uses == set(inner.explained.values()):
                        self.explained |= inner.explained | {call: given[names[0]]}
                        self.helpers.add(helper)
                        return added
        return []

    def _may_pass_it(self, site: Site) -> bool:
        if not isinstance(site, ast.Call) or not _is_plain(site):
            return True
        given = (*site.args, *(each.value for each in site.keywords))
        return any(self.container in self.graph.values.get(each, NOTHING) for each in given)

    def _explains(self, change: ast.AST, owner: ast.expr) -> bool:
        is_own = change in self._changes and ast.unparse(owner) == self.variable
        self.explained |= {change: owner} if is_own else {}
        return is_own

    def _is_a_module(self, node: ast.expr) -> bool:
        """It comes straight from a constructor. A function may return None without saying so."""
        if isinstance(node, ast.Name) and self.caller and node.id in self.given:
            return self.caller._is_a_module(self.given[node.id])
        if isinstance(node, ast.Name):
            made = list(self.graph.index.assigned(self.file, node))
            return bool(made) and all(type(e) is ast.Call and self._is_a_module(e) for e in made)
        things = self.graph.values.get(node, NOTHING)
        is_built = self.graph.targets.get(node) == {Keep()}
        return is_built and all(isinstance(each, Layer | Instance | Container) for each in things)

    def _member(self, node: ast.expr) -> Layout:
        match node:
            case ast.Name(name) if self.caller and name in self.given:
                return self.caller._member(self.given[name])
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
        if len(sources) < len(things) or not sources:
            return [Many([One(item(self.graph, things))])]
        return [Either(tuple(layout_of(self.graph, each, self.outer, node) for each in sources))]


def _is_plain(call: ast.Call) -> bool:
    """It unpacks no arguments."""
    return ast.Starred not in map(type, call.args) and all(each.arg for each in call.keywords)
