"""Run a function, a script or a `Sequential`, and sum up what a call of it does."""

import ast
from functools import partial

from autofix.index.scopes import File, FunctionNode, Scope, bound_name
from autofix.ownership.aliases.expressions import RESULT
from autofix.ownership.aliases.machine import Context, Trust
from autofix.ownership.aliases.state import HELD, PLAIN, State, Storage, Value
from autofix.ownership.aliases.summaries import Summary, Traits, guess, traits_of
from autofix.ownership.aliases.unpacking import Unpacking
from autofix.ownership.arguments import Arguments, parameters
from autofix.ownership.callgraph.graph import INPUT, CallGraph
from autofix.ownership.callgraph.layout import Either, Layout, Many, layout_of
from autofix.ownership.callgraph.things import NONE, Body, Container, Instance, Step


class Run(Unpacking):
    def __init__(self, context: Context, body: Body) -> None:
        super().__init__(context, file_of(context.graph, body))
        self.body = body
        self.scope = body if isinstance(body, Scope) else self.file.module

    def summary_of(self, body: Body) -> Summary | None:
        context = self.context
        if body in context.running:
            context.recursive.add(body)
            return guess(body, context.guesses.get(body, Traits(0)))
        is_deferred = isinstance(body, Scope) and body.is_deferred
        if is_deferred or (body not in context.summaries and context.is_spent):
            return None
        while body not in context.summaries:
            known = dict(context.summaries)
            context.running.add(body)
            summary = Run(context, body).summarise()
            context.running.remove(body)
            assumed = context.guesses.get(body, Traits(0))
            if body in context.recursive and traits_of(summary) not in assumed:
                context.guesses[body], context.summaries = assumed | traits_of(summary), known
            else:
                context.summaries[body] = summary
        return context.summaries[body]

    def summarise(self) -> Summary | None:
        end = self.execute()
        outside = [self.written, self.inspected]
        written, inspected = (
            {m if m.is_given else HELD for m in each if _is_outside(m)} for each in outside
        )
        if end is None:  # It only raises, as an abstract method does.
            is_overridden = isinstance(self.body, Scope) and self._is_overridden(self.body)
            return Summary(PLAIN, State(), self.kept, written, inspected) if is_overridden else None
        return Summary(end.variables.get(RESULT, PLAIN), end, self.kept, written, inspected)

    def _is_overridden(self, method: Scope) -> bool:
        calls = self.graph.callers.get(method, ())
        return all(len(self.graph.targets[site]) > 1 for site, _ in calls)

    def execute(self) -> State | None:
        """The state at its exits."""
        if isinstance(self.body, Container):
            self.state.variables[RESULT] = self._parameter(INPUT)
            self._chain(self.body, layout_of(self.graph, self.body))
            return self.state
        node = self.scope.node
        if isinstance(node, FunctionNode):
            for each in parameters(node.args):
                value = self._parameter(each)
                if each in (node.args.vararg, node.args.kwarg):
                    value = self.container(each, value.memory, "packed")
                self.bind(each, each.arg, value)
        if isinstance(node, ast.Lambda):
            self.state.variables[RESULT] = self.evaluate(node.body)
            return self.state
        return self.run(getattr(node, "body", []))

    def _parameter(self, name: object) -> Value:
        argument, inside = Storage(name, None, "argument"), Storage(name, None, "inside")
        self.state.holds[argument] = self.state.holds[inside] = frozenset({inside})
        return Value(frozenset({argument}))

    def _chain(self, chain: Container, layout: Layout) -> None:
        for part in layout:
            if isinstance(part, Many):
                self.repeat(partial(self._chain, chain, part.body))
            elif isinstance(part, Either):
                self.either(*(partial(self._chain, chain, each) for each in part.branches))
            else:
                members = sorted(part.things - {NONE}, key=_position) or [NONE]
                self.either(*(partial(self.step, Step(chain, each)) for each in members))

    def step(self, site: Step) -> None:
        self.context.work += 1
        self.state.variables[RESULT] = self.call(site, site.chain.node, None, Arguments([RESULT]))

    def test(self, node: ast.expr) -> None:
        self.evaluate(node)

    def enter(self, owner: ast.AST, node: ast.expr) -> None:
        self.state.variables[owner] = self.evaluate(node)

    def take(self, owner: ast.AST, target: ast.AST) -> None:
        source = self.state.variables.get(owner, PLAIN)
        self.read(source, getattr(owner, "iter", target))
        if isinstance(owner, ast.For | ast.comprehension) and isinstance(target, ast.expr):
            is_own = any(isinstance(each, Instance) for each in self.things(owner.iter))
            self.begin(owner)
            found = self.held(owner, self.event("held", owner.iter)) if is_own else PLAIN
            self.assign(target, found | self.state.element(source))
            return
        self.escape(source, self.event("kept", target))
        self._bind_unknown(target)

    def _bind_unknown(self, target: ast.AST) -> None:
        is_handler = isinstance(target, ast.ExceptHandler)
        for each in [target] if is_handler else ast.walk(target):
            if name := bound_name(each):
                self.bind(each, name, Value(frozenset({HELD})))

    def simple(self, node: ast.stmt) -> None:
        self.context.work += 1
        match node:
            case ast.Assign(targets, source):
                self._assign_all(node, targets, source)
            case ast.AnnAssign(target, _, source):
                if source is not None:
                    self._assign_all(node, [target], source)
            case ast.AugAssign():
                self.augmented(node)
            case ast.Return(source):
                self.state.variables[RESULT] = self.evaluate(source) if source else PLAIN
            case ast.Expr(source):
                self.evaluate(source)
            case ast.Assert(test, message):
                self.evaluate(test)
                self.either(lambda: None, lambda: message and self.evaluate(message))
            case ast.Delete(targets):
                for each in targets:
                    if isinstance(each, ast.Name):
                        self.bind(each, each.id, PLAIN)
                    else:
                        self.assign(each, PLAIN)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                defaults = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
                self.bind(node, node.name, self.hand_out(node, [*node.decorator_list, *defaults]))
            case ast.ClassDef():
                self.bind(node, node.name, self.hand_out(node, node.decorator_list + node.bases))
            case ast.Raise(error, cause):
                self.hand_out(node, [*filter(None, (error, cause))])
            case ast.Import() | ast.ImportFrom():
                self._bind_unknown(node)

    def _assign_all(self, node: ast.stmt, targets: list[ast.expr], source: ast.expr) -> None:
        self.state.variables[node] = self.evaluate(source)
        for each in targets:
            self.assign(each, self.state.variables[node])
        del self.state.variables[node]

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                self.bind(target, name, value)
            case ast.Tuple(parts) | ast.List(parts):
                is_starred = any(isinstance(each, ast.Starred) for each in parts)
                is_exact = value.items and len(value.items) == len(parts) and not value.is_zip
                items = value.items if is_exact and not is_starred else None
                for position, part in enumerate(parts):
                    self.assign(part, items[position] if items else self.state.element(value))
            case ast.Starred(inner):
                self.begin(target)
                self.assign(inner, self.container(target, value.memory))
            case ast.Attribute(owner, "requires_grad"):
                self.inspected |= self.evaluate(owner).memory
            case ast.Attribute(owner):
                # A tensor that is given an attribute has an identity, which a new one would lack.
                self.escape(value, self.event("kept", target))
                self.escape(self.evaluate(owner), self.event("kept", target))
            case ast.Subscript(owner, key):
                self.state.variables[target] = value
                container, index = self.evaluate_all([owner, key])
                self.store(target, container, self.take_waiting(target) | index)

    def store(self, target: ast.Subscript, container: Value, value: Value) -> None:
        self.write(container.memory, target)
        parts = target.slice.elts if isinstance(target.slice, ast.Tuple) else []
        if self.may_overload(target.value, "setitem"):
            self.escape(value, self.event("unresolved", target))
        elif not self.is_tensor(target.value) and not any(isinstance(e, ast.Slice) for e in parts):
            is_slice = isinstance(target.slice, ast.Slice)
            stored = Value(self.state.contents(value.memory)) if is_slice else value
            self.put(container, stored, target)

    def bind(self, node: ast.AST, name: str, value: Value) -> None:
        variable = self.variable(node, name)
        if variable is None or self._is_shared(self.file.scope_of(node).owner_of(name), name):
            self.escape(value, self.event("captured", node))
        if variable is not None:
            is_rebound = name in self.scope.rebound_inside
            self.state.variables[variable] = value | Value(frozenset({HELD} if is_rebound else ()))

    def _is_shared(self, owner: Scope, name: str) -> bool:
        """Other code than this function's can reach the variable."""
        if name in owner.captured or owner.is_class:
            return True
        if owner.frame.introspects and self.context.trust < Trust.CALLEES:
            return True
        return owner is self.file.module and (self.file, name) in self.graph.imported

    def augmented(self, node: ast.AugAssign) -> None:
        target = node.target
        old, operand = self.evaluate_all([target, node.value], node)
        self.write(old.memory, node)
        result = old.flat() | self.operator(node, (target, node.value), old, operand)
        if isinstance(node.op, ast.Add | ast.BitOr) and not self.is_tensor(node.value):
            self.put(old, Value(self.state.contents(operand.memory)), node)
        self.update(node, result)

    def update(self, node: ast.AugAssign, result: Value) -> None:
        """Store the result of `x += y`. An item goes back where it was."""
        if isinstance(node.target, ast.Subscript):
            container = self.evaluate(node.target.value)
            made = frozenset(
                each for each in result.memory if each.origin is node and not each.is_old
            )
            self.store(node.target, container, Value(made))
        else:
            self.assign(node.target, result)


def _is_outside(memory: Storage) -> bool:
    return memory.role not in ("new", "container") or memory.part == "held"


def file_of(graph: CallGraph, body: Body) -> File:
    return body.file if isinstance(body, Scope) else graph.file_of[body.node]


def _position(thing: object) -> tuple[str, int, int]:
    node = getattr(thing, "node", None) or getattr(getattr(thing, "scope", None), "node", None)
    return type(thing).__name__, getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
