"""Run the statements of one function, in no order, and note what each expression may be."""

import ast
from functools import partial

from autofix.index.scopes import (
    Comprehension,
    File,
    FunctionNode,
    Scope,
    bound_name,
    children,
    is_unpacked,
    last_name,
)
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph import containers, members, names
from autofix.ownership.callgraph.calls import Call
from autofix.ownership.callgraph.containers import computed_name, holding
from autofix.ownership.callgraph.graph import ANY_ITEM, RESULT, CallGraph, Meddle, item_key, packed
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.meddling import HOOK_TABLES, new_forward
from autofix.ownership.callgraph.members import BASES, KEYS, attribute, item, iterated
from autofix.ownership.callgraph.things import (
    CONSTANT,
    DATA,
    NONE,
    NOTHING,
    TENSOR,
    UNKNOWN,
    Builtin,
    Class,
    Container,
    External,
    Flag,
    Function,
    Instance,
    Keep,
    Module,
    Super,
    Thing,
    Things,
    Unresolved,
    is_tensor,
    may_have_graph,
)

_MEMBER_TABLES = ("_modules", "__dict__")


class Evaluation:
    def __init__(self, graph: CallGraph, file: File) -> None:
        self.graph, self.heap, self.file = graph, graph.heap, file

    def function(self, scope: Scope) -> None:
        node = scope.node
        if not isinstance(node, FunctionNode):
            return
        signature = node.args
        positional = [*signature.posonlyargs, *signature.args]
        defaults = [*zip(positional[::-1], signature.defaults[::-1], strict=False)]
        named = zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
        for parameter, default in (*defaults, *named):
            if default is not None:
                self.graph.bind(scope, parameter.arg, parameter, self.value(default))
        for each in filter(None, (signature.vararg, signature.kwarg)):
            self.graph.bind(scope, each.arg, each, {packed(signature, each)})
        if isinstance(node, ast.Lambda):
            self.heap.store(scope, RESULT, self.value(node.body))
        else:
            self.block(node.body)

    def block(self, body: list[ast.stmt]) -> None:
        for each in body:
            self.heap.run_now(each, partial(self.statement, each))

    def statement(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets, value):
                things = self.value(value)
                for each in targets:
                    self.assign(each, things)
            case ast.AnnAssign(target, _, value):
                if value is not None:
                    self.assign(target, self.value(value))
            case ast.AugAssign():
                self._augmented(node)
            case ast.Return(value):
                scope = self.file.scope_of(node)
                self.heap.store(scope, RESULT, self.value(value) if value else {NONE})
            case ast.For(target, source) | ast.AsyncFor(target, source):
                if last_name(getattr(source, "func", None)) in ("modules", "named_modules"):
                    self._unbound(target, source)
                self.assign(target, iterated(self.graph, self.value(source)))
                self.block(node.body + node.orelse)
            case ast.withitem(manager, target):
                self._special_methods(self.value(manager))
                if target is not None:
                    self.assign(target, self.value(manager) | {UNKNOWN})
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                self._define(node)
            case ast.alias():
                self._import(node)
            case ast.Delete(targets):
                for each in (each for each in targets if isinstance(each, ast.Subscript)):
                    owners = self.value(each.value)
                    members.set_item(self.graph, owners, ANY_ITEM, item(self.graph, owners), each)
            case ast.Expr(value):
                self.value(value)
            case ast.If(test) | ast.While(test):
                self._test(test)
                self.block(node.body + node.orelse)
            case ast.With(items) | ast.AsyncWith(items):
                for entered in items:
                    self.statement(entered)
                self.block(node.body)
            case ast.Match(subject, cases):
                self.graph.escape(self.value(subject))
                for case in cases:
                    self.statement(case)
            case ast.expr():
                self._test(node)
            case _:
                self._bind(node, {UNKNOWN})
                for child in children(node):
                    self.statement(child)

    def _bind(self, node: ast.AST, things: Things) -> None:
        if name := bound_name(node):
            self.graph.bind(self.file.scope_of(node), name, node, things)

    def _unbound(self, target: ast.expr, source: ast.expr) -> None:
        """A loop that initialises every layer of a large model lets none of them escape."""
        cells = self.heap.unbounded
        cells |= {(Container(source), ANY_ITEM), (Container(source, "tuple"), item_key(1))}
        for each in (each for each in ast.walk(target) if isinstance(each, ast.Name)):
            cells |= {each, (self.file.scope_of(each).owner_of(each.id), each.id)}

    def _test(self, node: ast.expr) -> Things:
        things = self.value(node)
        self.graph.inspected.update(each for each in things if isinstance(each, Flag))
        return things

    def assign(self, target: ast.expr, things: Things) -> None:
        graph = self.graph
        match target:
            case ast.Attribute(owner, name):
                self._set_attribute(self.value(owner), name, things, target)
                if name == "requires_grad":
                    self._may_gain_a_graph(owner)
            case ast.Subscript(ast.Attribute(module, name)) if name in HOOK_TABLES:
                hook = Arguments([things])
                Call(graph, target, None).method(self.value(module), HOOK_TABLES[name], hook)
            case ast.Subscript(owner, key):
                owners = self.value(owner)
                for each in owners:
                    if isinstance(each, Container) and each.kind == "dict":
                        self.heap.store(each, KEYS, self.value(key))
                stored = things | item(graph, things) if isinstance(key, ast.Slice) else things
                members.set_item(graph, owners, self._key(key), stored, target)
                self._set_member(owner, computed_name(key), things, target)
                if may_have_graph(things):
                    self._may_gain_a_graph(owner)
            case ast.Tuple(parts) | ast.List(parts):
                is_exact = not any(isinstance(each, ast.Starred) for each in parts)
                tuples = {e for e in things if isinstance(e, Container) and e.kind != "dict"}
                for position, part in enumerate(parts):
                    own = item(graph, tuples, item_key(position) if is_exact else ANY_ITEM)
                    self.assign(part, own | iterated(graph, things - tuples))
            case ast.Starred(inner):
                self.assign(inner, holding(graph, target, things))
            case _:
                self._bind(target, things)

    def _set_attribute(self, owners: Things, name: str, things: Things, at: ast.AST) -> None:
        members.set_attribute(self.graph, owners, name, things, at)
        if UNKNOWN in owners and name in ("forward", "__class__"):
            if source := new_forward(self.file.parents[at]):
                self.heap.store(members.NEW_FORWARDS, source, {UNKNOWN})
                if source != ANY_KEY:
                    self.graph.start(Meddle(source), 1)

    def _set_member(self, table: ast.expr, name: str, things: Things, at: ast.AST) -> None:
        """An item of `module._modules` or `module.__dict__` is an attribute."""
        if isinstance(table, ast.Attribute) and table.attr in _MEMBER_TABLES:
            self._set_attribute(self.value(table.value), name, things, at)

    def _may_gain_a_graph(self, node: ast.expr) -> None:
        """For a tensor that is written to, whatever it is a view of."""
        if CONSTANT not in self.value(node):
            return
        match node:
            case ast.Name(name):
                for each in self.graph.index.definitions(self.file, node):
                    self.graph.bind(self.file.scope_of(node), name, each, {TENSOR})
            case ast.Attribute(owner, name) if name != "data":
                members.set_attribute(self.graph, self.value(owner), name, {TENSOR}, node)
            case ast.Subscript(owner) | ast.Call(ast.Attribute(owner)):
                self._may_gain_a_graph(owner)

    def _augmented(self, node: ast.AugAssign) -> None:
        old, operand = self.value(node.target), self.value(node.value)
        lists = {each for each in old if isinstance(each, Container) and each.kind != "tuple"}
        for each in lists:
            containers.update(self.graph, each, operand)
            self.graph.changes[each].add(node)
        if UNKNOWN in old:
            self.graph.escape({each for each in operand if isinstance(each, Container)})
        self.assign(node.target, lists | self._operator(node, old - lists, operand))

    def _define(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        scope = self.file.scopes[node]
        things: Things = {Class(scope) if scope.is_class else Function(scope)}
        if isinstance(node, ast.ClassDef):
            for base in node.bases:
                self.heap.add((scope, BASES), self.value(base))
            if self.graph.runs(self.file, node):  # Otherwise each runs when its name is needed.
                self.block(node.body)
        elif node.decorator_list and self.graph.is_for_any_caller(node):
            self.graph.escape(things)
            self._bind(node, {UNKNOWN})
            return
        for each in reversed(node.decorator_list):
            if last_name(each) not in ("setter", "getter", "deleter"):
                result = Call(self.graph, each, None).of(self.value(each), Arguments([things]))
                things = things | (result - {UNKNOWN}) if scope.is_class else result
        self._bind(node, things)

    def _import(self, alias: ast.alias) -> None:
        statement = self.file.parents[alias]
        if not isinstance(statement, ast.ImportFrom):
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            self._bind(alias, {names.imported(self.graph, self.file, name)})
        elif alias.name != "*":
            source = names.imported(self.graph, self.file, statement.module or "", statement.level)
            self._bind(alias, attribute(self.graph, {source}, alias.name))

    def value(self, node: ast.expr) -> Things:
        things = self.graph.values[node] = self._value(node)
        return things

    def _value(self, node: ast.expr) -> Things:
        graph = self.graph
        match node:
            case ast.Name():
                return names.variable(graph, self.file, node)
            case ast.Constant(value):
                is_off = value is None or value is False
                flag = Flag(node if self.file in graph.extent.homes else None)
                return {flag if value is True else NONE if is_off else DATA}
            case ast.Attribute(owner, name):
                found = attribute(graph, self.value(owner), name)
                return found - {UNKNOWN} if node in graph.named else found
            case ast.Call():
                return self._call(node)
            case ast.Subscript(owner, key):
                return self._subscript(node, self.value(owner), key)
            case ast.BinOp(left, _, right):
                return self._operator(node, self._test(left), self._test(right))
            case ast.UnaryOp(ast.Not(), operand):
                self._test(operand)
                return {DATA}
            case ast.UnaryOp(_, operand):
                return self._operator(node, self._test(operand), {DATA})
            case ast.Compare(left, _, others):
                operands = set[Thing]().union(*map(self._test, (left, *others)))
                return {DATA, CONSTANT} if any(map(is_tensor, operands)) else {DATA}
            case ast.BoolOp(_, parts):
                return set[Thing]().union(*map(self._test, parts))
            case ast.IfExp(test, first, second):
                self._test(test)
                return self.value(first) | self.value(second)
            case ast.NamedExpr(target, value):
                self.assign(target, things := self.value(value))
                return things
            case ast.Lambda():
                return {Function(self.file.scopes[node])}
            case ast.Yield(value) | ast.YieldFrom(value):
                scope, given = (
                    self.file.scope_of(node).frame,
                    self.value(value) if value else NOTHING,
                )
                items = iterated(graph, given) if isinstance(node, ast.YieldFrom) else given
                self.heap.store(scope, RESULT, holding(graph, scope.node, items))
                return {UNKNOWN}
            case ast.List() | ast.Tuple() | ast.Set() | ast.Dict():
                return {DATA if _is_data(node) else self._display(node)}
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return {self._comprehension(node)}
        for child in children(node):
            self.statement(child)
        return {DATA if isinstance(node, ast.JoinedStr | ast.Slice) else UNKNOWN}

    def _container(self, node: ast.expr, kind: str) -> Container:
        container = Container(node, kind)
        self.graph.file_of[node] = self.file
        is_shared = not self.file.scope_of(node).frame.is_function and kind != "tuple"
        if is_shared and not self.graph.runs(self.file, node):
            # Code that is not read can take from it, and may fill it.
            if self.graph.index.is_constant_table(self.file, node):
                self.graph.escape(self.heap.load(container, ANY_KEY))
            else:
                self.graph.escape({container})
        return container

    def _display(self, node: ast.List | ast.Tuple | ast.Set | ast.Dict) -> Container:
        if isinstance(node, ast.Dict):
            container = self._container(node, "dict")
            for key, value in zip(node.keys, node.values, strict=True):
                if key is None:
                    containers.update(self.graph, container, self.value(value))
                else:
                    self.heap.store(container, KEYS, self.value(key))
                    self.heap.store(container, self._key(key), self.value(value))
            return container
        container = self._container(node, "tuple" if isinstance(node, ast.Tuple) else "list")
        is_exact = not any(isinstance(each, ast.Starred) for each in node.elts)
        for position, each in enumerate(node.elts):
            if isinstance(each, ast.Starred):
                containers.update(self.graph, container, self.value(each.value))
            else:
                place = item_key(position) if is_exact else ANY_ITEM
                self.heap.store(container, place, self.value(each))
        return container

    def _comprehension(self, node: Comprehension) -> Container:
        container = self._container(node, "dict" if isinstance(node, ast.DictComp) else "list")
        for each in node.generators:
            self.assign(each.target, iterated(self.graph, self.value(each.iter)))
            for test in each.ifs:
                self._test(test)
        if isinstance(node, ast.DictComp):
            self.heap.store(container, KEYS, self.value(node.key))
        element = node.value if isinstance(node, ast.DictComp) else node.elt
        self.heap.store(container, ANY_ITEM, self.value(element))
        return container

    def _key(self, node: ast.expr) -> str:
        self.value(node)
        return "[" + computed_name(node)

    def _subscript(self, node: ast.Subscript, owners: Things, key: ast.expr) -> Things:
        if not isinstance(key, ast.Slice):
            return item(self.graph, owners, self._key(key))
        self.value(key)
        self.graph.file_of[node] = self.file
        found = set(
            item(self.graph, {e for e in owners if not isinstance(e, Container | Instance)})
        )
        for each in owners:
            if isinstance(each, Container | Instance):
                part = Container(node, getattr(each, "kind", "Sequential"))
                self.heap.store(part, ANY_ITEM, item(self.graph, {each}))
                found.add(part)
        return found

    def _operator(self, node: ast.AST, left: Things, right: Things) -> Things:
        found: set[Thing] = set()
        both = left | right if left and right else NOTHING
        joined = {each for each in both if isinstance(each, Container)}
        operator = getattr(node, "op", None)
        if joined and _may_join(operator, left, right):
            opaque = both & {UNKNOWN} if isinstance(operator, ast.Add) else NOTHING
            for kind in {each.kind for each in joined}:
                found.add(result := Container(node, kind))
                self.heap.store(result, ANY_ITEM, item(self.graph, joined) | opaque)
            self.graph.file_of[node] = self.file
        if any(isinstance(each, Instance) for each in both):
            self.graph.escape(both)  # Its own operators are not followed.
            return found | {UNKNOWN}
        if any(map(is_tensor, both)):
            found |= {CONSTANT, TENSOR} if may_have_graph(both - joined) else {CONSTANT}
        sides = [{e for e in s if not is_tensor(e) and e not in joined} for s in (left, right)]
        if all(sides):
            is_unknown = any(e is UNKNOWN or isinstance(e, External) for s in sides for e in s)
            found.add(UNKNOWN if is_unknown else DATA)
        return found

    def _special_methods(self, things: Things) -> None:
        for name in ("__enter__", "__exit__"):
            instances = {each for each in things if isinstance(each, Instance)}
            self.graph.escape(attribute(self.graph, instances, name))

    def _call(self, node: ast.Call) -> Things:
        self.graph.file_of[node] = self.file
        call, given = Call(self.graph, node, node), self._arguments(node)
        if given is None:
            return NOTHING
        if given.positional and last_name(node.func) == "checkpoint":
            if self.value(node.func) == {External("torch.utils.checkpoint.checkpoint")}:
                self.graph.forwarding.add(node)
                return call.of(given.positional[0], given.without_first())
        if isinstance(node.func, ast.Attribute):
            receivers, name = self.value(node.func.value), node.func.attr
            if name == "__getattr__" and node.args:
                self.graph.link(node, Builtin(name, is_method=True))
                return attribute(self.graph, receivers, computed_name(node.args[0]))
            if name == "update" and last_name(node.func.value) in _MEMBER_TABLES:
                for key, things in given.keywords.items():
                    self._set_member(node.func.value, key, things, node)
                items = item(self.graph, set[Thing]().union(*given.positional))
                self._set_member(node.func.value, ANY_KEY, items - {UNKNOWN}, node)
            writes = name.endswith("_") and any(map(may_have_graph, given))
            if writes or name == "requires_grad_":
                self._may_gain_a_graph(node.func.value)
            return call.method(receivers, name, given)
        callees = self.value(node.func)
        if isinstance(node.func, ast.Name) and callees == {External(node.func.id)}:
            if (found := self._reflection(node, node.func.id, given.positional)) is not None:
                return found
        return call.of(callees, given)

    def _arguments(self, node: ast.Call) -> Arguments[Things] | None:
        """None as long as nothing is known of what `*` unpacks."""
        given: Arguments[Things] = Arguments()
        for each in node.args:
            if not isinstance(each, ast.Starred):
                (given.spread if given.spread else given.positional).append(self.value(each))
            elif not (sources := self.value(each.value)):
                return None
            elif (length := _length(sources)) is not None and not given.spread:
                given.positional.extend(
                    item(self.graph, sources, item_key(n)) for n in range(length)
                )
            else:
                given.spread.append(iterated(self.graph, sources))
        for keyword in node.keywords:
            if keyword.arg is not None:
                given.keywords[keyword.arg] = self.value(keyword.value)
                continue
            for source in self.value(keyword.value):
                is_dict = isinstance(source, Container)
                cells = (
                    self.heap.items(source) if is_dict else [(ANY_ITEM, item(self.graph, {source}))]
                )
                for key, things in cells:
                    if key.endswith(ANY_KEY):
                        given.spread_keywords.append(things)
                    elif key.startswith("["):
                        given.keywords[key[1:]] = things | given.keywords.get(key[1:], NOTHING)
        return given

    def _reflection(self, node: ast.Call, name: str, given: list[Things]) -> Things | None:
        graph, scope = self.graph, self.file.scope_of(node).frame
        if name == "super":
            graph.link(node, Keep())
            return self._super(scope)
        if name == "getattr" and len(given) > 1:
            graph.link(node, Builtin(name))
            key = node.args[1]
            if isinstance(key, ast.Name):
                key = graph.index.only_value(self.file, key) or key
            return set(attribute(graph, given[0], computed_name(key))).union(*given[2:])
        if name == "setattr" and len(given) == 3:
            graph.link(node, Keep())
            self._set_attribute(given[0], computed_name(node.args[1]), given[2], node)
            if UNKNOWN in given[0] and self._swaps_in_an_unknown(node):
                self.heap.add(members.SWAPPED, {UNKNOWN})
            return {NONE}
        if name == "map" and len(given) == len(node.args) == 2 and is_unpacked(self.file, node):
            graph.mapping.add(node)
            items = Arguments([iterated(graph, given[1])])
            return holding(graph, node, Call(graph, node, node).of(given[0], items))
        if name == "vars" and given:
            graph.link(node, Keep())
            return attribute(graph, given[0], "__dict__")
        if name in ("globals", "locals", "vars", "eval", "exec"):
            graph.escape({Module(self.file.path)})
            if name != "globals":
                graph.escape(self.heap.load(scope, ANY_KEY))
        return None

    def _swaps_in_an_unknown(self, setter: ast.Call) -> bool:
        """Unresolved code builds the value, within a loop over a model's layers."""
        loops = (each for each in self.file.ancestors(setter) if isinstance(each, ast.For))
        sources = {last_name(each) for loop in loops for each in ast.walk(loop.iter)}
        is_unknown = Unresolved() in self.graph.targets.get(setter.args[-1], ())
        return is_unknown and not sources.isdisjoint(
            ("named_children", "named_modules", "_modules")
        )

    def _super(self, scope: Scope) -> Things:
        method = next((e for e in scope.outwards() if e.parent and e.parent.is_class), None)
        if method is None or method.parent is None or not isinstance(method.node, FunctionNode):
            return {UNKNOWN}
        firsts = (self.heap.load(each) for each in method.node.args.args[:1])
        receivers = (each for things in firsts for each in things)
        return {Super(method.parent, e) for e in receivers if isinstance(e, Instance | Class)}


def _length(things: Things) -> int | None:
    """If all are displays of tuples with one length."""
    nodes = [
        each.node if isinstance(each, Container) and not each.part else None for each in things
    ]
    tuples = [each.elts for each in nodes if isinstance(each, ast.Tuple)]
    is_exact = not any(isinstance(each, ast.Starred) for parts in tuples for each in parts)
    lengths = set(map(len, tuples))
    return lengths.pop() if is_exact and len(tuples) == len(nodes) and len(lengths) == 1 else None


def _may_join(operator: ast.AST | None, left: Things, right: Things) -> bool:
    """Whether lists may be joined or repeated, or dicts merged."""
    sides = (
        any(not is_tensor(each) and each is not NONE for each in side) for side in (left, right)
    )
    return isinstance(operator, ast.Add | ast.Mult | ast.BitOr) and all(sides)


def _is_data(node: ast.expr) -> bool:
    """A display of numbers and strings, such as a config."""
    parts = getattr(node, "elts", None) or getattr(node, "values", None)
    if isinstance(node, ast.List | ast.Tuple | ast.Set | ast.Dict):
        return bool(parts) and all(map(_is_data, parts or ()))
    constant = node.operand if isinstance(node, ast.UnaryOp) else node
    return isinstance(constant, ast.Constant) and isinstance(constant.value, int | float | str)
