"""What memory an expression may share."""

import ast
from collections.abc import Hashable, Sequence
from functools import partial

from autofix.index.scopes import Comprehension, Scope
from autofix.ownership import primitives
from autofix.ownership.aliases.calls import Calls, Invocation
from autofix.ownership.aliases.machine import Trust
from autofix.ownership.aliases.state import PLAIN, Storage, Value, joined
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph.members import PATCHED
from autofix.ownership.callgraph.things import UNKNOWN, Apply, Function, Instance, Site

RESULT = "return"
_SPECIAL_METHODS: dict[type[ast.operator], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.MatMult: "matmul", ast.Div: "truediv",
    ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.Pow: "pow", ast.LShift: "lshift",
    ast.RShift: "rshift", ast.BitOr: "or", ast.BitXor: "xor", ast.BitAnd: "and",
}  # fmt: skip


class Expressions(Calls):
    scope: Scope

    def assign(self, target: ast.expr, value: Value) -> None:
        raise NotImplementedError

    def evaluate(self, node: ast.expr) -> Value:
        return self._evaluate(node)

    def before_call(self, site: Site, slots: Arguments[Hashable]) -> None:
        """The arguments wait in these variables."""

    def variable(self, node: ast.AST, name: str) -> Hashable | None:
        """None for one of another function."""
        owner = self.file.scope_of(node).owner_of(name)
        return (owner, name) if owner.frame is self.scope else None

    def evaluate_all(self, nodes: Sequence[ast.expr], origin: Hashable = None) -> list[Value]:
        """Each waits in a variable while the next is evaluated, as a write may reach it there."""
        for each in nodes:
            self.state.variables[each] = self.evaluate(each)
        if origin is not None:
            self.begin(origin)
        return [self.take_waiting(each) for each in nodes]

    def take_waiting(self, node: ast.AST) -> Value:
        value = self.state.variables.pop(node, PLAIN)
        self.read(value, node)
        return value

    def _evaluate(self, node: ast.expr) -> Value:
        match node:
            case ast.Constant():
                return PLAIN
            case ast.Name(name):
                return self._name(node, name)
            case ast.Attribute(owner, name):
                return self._attribute(node, self.evaluate(owner), name)
            case ast.Subscript(owner, key):
                container, index = self.evaluate_all([owner, key], node)
                if self.may_overload(owner, "getitem"):
                    self.escape(index, self.event("unresolved", node))
                return self.item(node, container)
            case ast.Call():
                return self._call(node)
            case ast.BinOp(left, _, right):
                return self.operator(node, (left, right), *self.evaluate_all([left, right], node))
            case ast.UnaryOp(operator, operand):
                (value,) = self.evaluate_all([operand], node)
                return value if isinstance(operator, ast.UAdd) else self.new(node)
            case ast.Compare(left, operators, others):
                compared = joined(self.evaluate_all([left, *others], node))
                is_identity = any(
                    isinstance(each, ast.Is | ast.IsNot | ast.In | ast.NotIn) for each in operators
                )
                if is_identity and not any(
                    isinstance(each, ast.Constant) for each in (left, *others)
                ):
                    self.inspected |= compared.memory
                return self.new(node)
            case ast.BoolOp(_, [first, *others]):
                self.state.variables[node] = self.evaluate(first)
                for each in others:
                    self.either(lambda: None, partial(self._wait, node, each))
                return self.state.variables.pop(node)
            case ast.IfExp(test, first, second):
                self.evaluate(test)
                self.either(partial(self._wait, node, first), partial(self._wait, node, second))
                return self.state.variables.pop(node)
            case ast.NamedExpr(target, source):
                self.assign(target, value := self.evaluate(source))
                return value
            case ast.Starred(source):
                return self.state.element(self.evaluate(source))
            case ast.Tuple(parts) if not any(isinstance(each, ast.Starred) for each in parts):
                return self.tuple_of(node, self.evaluate_all(parts, node))
            case ast.List(parts) if self._is_an_operand_list(node):
                return self.tuple_of(node, self.evaluate_all(parts, node))
            case ast.List(parts) | ast.Tuple(parts) | ast.Set(parts):
                return self._display(node, parts)
            case ast.Dict(keys, values):
                found = self._display(node, [*filter(None, keys), *values])
                if None in keys:
                    self.put(found, Value(self.state.reach(found.memory)), node)
                return found
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.JoinedStr() | ast.FormattedValue() | ast.Slice():
                self.evaluate_all(_operands(node))
                return PLAIN
            case ast.Lambda(signature):  # What it captures has escaped where that was bound.
                self.hand_out(node, [*signature.defaults, *filter(None, signature.kw_defaults)])
                return PLAIN
        return self.hand_out(node, _operands(node))

    def hand_out(self, node: ast.AST, operands: Sequence[ast.expr]) -> Value:
        """For syntax that is not followed, such as `yield`."""
        for each in self.evaluate_all(operands, node):
            self.escape(each, self.event("kept", node))
        return self.held(node, self.event("held", node))

    def _is_an_operand_list(self, node: ast.List) -> bool:
        """Nothing can add to a list that goes straight to an operation."""
        targets = self.graph.targets.get(self.file.parents[node], ())
        is_fixed = not any(isinstance(each, ast.Starred) for each in node.elts)
        return is_fixed and bool(targets) and all(isinstance(each, Apply) for each in targets)

    def _wait(self, slot: ast.AST, node: ast.expr) -> None:
        value = self.evaluate(node)
        self.state.variables[slot] = value | self.state.variables.get(slot, PLAIN)

    def _name(self, node: ast.Name, name: str) -> Value:
        value = self.state.variables.get(self.variable(node, name))
        if value is None:
            self.begin(node)
            return self.held(node, self.event("held", node))
        self.read(value, node)
        return value

    def _attribute(self, node: ast.Attribute, owner: Value, name: str) -> Value:
        if name in primitives.DESCRIPTIONS:
            return PLAIN
        if name in primitives.VIEW_ATTRIBUTES and (owner.items is None or name == "data"):
            return self.state.element(owner)
        if name in ("values", "indices") and owner.items and len(owner.items) == 2:
            return owner.items[name == "indices"]
        self.inspected |= owner.memory
        if name == "grad" or not owner.memory <= self.state.holds.keys():
            self.escape(owner if name != "grad" else PLAIN, self.event("kept", node))
            self.begin(node)
            return self.held(node, self.event("held", node))
        return Value(owner.memory | self.state.contents(owner.memory))

    def item(self, node: ast.Subscript, owner: Value) -> Value:
        key = node.slice
        if any(isinstance(each, Instance) for each in self.things(node.value)):
            return self.held(node, self.event("held", node)) | self.state.element(owner)
        if owner.items and not owner.is_zip and isinstance(key, ast.Constant):
            if isinstance(key.value, int) and key.value < len(owner.items):
                return owner.items[key.value]
        parts = key.elts if isinstance(key, ast.Tuple) else [key]
        gathers = (ast.Compare, ast.List, ast.ListComp)
        if self.context.trust is Trust.EVERYTHING and isinstance(key, ast.Name | ast.UnaryOp):
            return Value(self.state.contents(owner.memory)) | self.new(node)
        if any(isinstance(each, gathers) for each in parts) and self.is_tensor(node.value):
            return self.new(node)
        if isinstance(key, ast.Tuple) and any(isinstance(each, ast.Slice) for each in parts):
            return owner.flat()  # No list or dict takes such a key.
        return owner.flat() if isinstance(key, ast.Slice) else self.state.element(owner)

    def may_overload(self, node: ast.expr, operator: str) -> bool:
        """It may be an object with an operator of its own, which may keep the other operand."""
        things = self.things(node)
        if any(isinstance(each, Instance) for each in things):
            return True
        names = [f"__{prefix}{operator}__" for prefix in ("", "r", "i")]
        if any(self.graph.heap.load(PATCHED, f"torch.Tensor.{each}") for each in names):
            return True
        methods = (each for name in names for each in self.graph.heap.load(UNKNOWN, name))
        summaries = (self.summary_of(each.scope) for each in methods if isinstance(each, Function))
        return UNKNOWN in things and any(
            each is None or any(memory.role == "argument" for memory in each.kept)
            for each in summaries
        )

    def operator(
        self, node: ast.BinOp | ast.AugAssign, operands: tuple[ast.expr, ast.expr], *values: Value
    ) -> Value:
        """A new tensor, unless lists are joined or repeated."""
        name = _SPECIAL_METHODS[type(node.op)]
        if any(self.may_overload(each, name) for each in operands):
            for each in values:
                self.escape(each, self.event("unresolved", node))
            return self.held(node, self.event("unresolved", node))
        state, memory = self.state, joined(values).memory
        lists = [bool(each.memory & state.holds.keys()) for each in values]
        joins = any(lists) if isinstance(node.op, ast.Mult) else all(lists)
        joins |= any(each.role == "container" for each in memory)
        is_arithmetic = not isinstance(node.op, ast.Add | ast.Mult | ast.BitOr)
        if not joins or is_arithmetic or any(map(self.is_tensor, operands)):
            return self.new(node)
        if any(each.memory and all(m.role == "container" for m in each.memory) for each in values):
            return self.container(node, state.contents(memory))
        state.holds[Storage(node)] = state.contents(memory)
        state.repeating.add(Storage(node))
        return self.new(node)

    def _display(self, node: ast.expr, parts: Sequence[ast.expr]) -> Value:
        values = self.evaluate_all(parts, node)
        made = self.container(node, frozenset())
        for part, value in zip(parts, values, strict=True):
            for _ in range(1 + isinstance(part, ast.Starred)):
                self.put(made, value, node)
        return made

    def _comprehension(self, node: Comprehension) -> Value:
        if self.file.scopes[node].is_deferred:
            return self.hand_out(node, [node.generators[0].iter])
        self.begin(node)
        self.state.variables[node] = self.container(node, frozenset())
        self._generate(node, node.generators)
        return self.state.variables.pop(node)

    def _generate(self, node: Comprehension, generators: list[ast.comprehension]) -> None:
        if not generators:
            parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            for each in self.evaluate_all(parts):
                self.put(self.state.variables[node], each, node)
            return
        first, *rest = generators

        def iteration() -> None:
            self.take(first, first.target)
            self.evaluate_all(first.ifs)
            self.either(lambda: None, lambda: self._generate(node, rest))

        self.enter(first, first.iter)
        self.repeat(iteration)

    def _call(self, node: ast.Call) -> Value:
        callee = node.func.value if isinstance(node.func, ast.Attribute) else node.func
        slots = Arguments[Hashable]()
        for each in node.args:
            is_placed = not slots.spread and not isinstance(each, ast.Starred)
            (slots.positional if is_placed else slots.spread).append(each)
        for keyword in node.keywords:
            if keyword.arg is None:
                slots.spread_keywords.append(keyword.value)
            else:
                slots.keywords[keyword.arg] = keyword.value
        for each in (callee, *node.args, *(keyword.value for keyword in node.keywords)):
            value = self.evaluate(each)
            is_mapping = each in slots.spread_keywords
            self.state.variables[each] = self.state.element(value) if is_mapping else value
        if node in self.graph.forwarding:
            self.take_waiting(node.args[0])
            slots = slots.without_first()
        return self.call(node, node, callee, slots)

    def call(
        self, site: Site, node: ast.AST, callee: Hashable, slots: Arguments[Hashable]
    ) -> Value:
        self.begin(site)
        if site in self.graph.hooks:
            replaced = self.run_hooks(self._invocation(site, node, callee, slots), None)
            for each in slots if replaced.memory else ():
                self.state.variables[each] |= replaced.flat() | self.state.element(replaced).flat()
        self.before_call(site, slots)
        call = self._invocation(site, node, callee, slots)
        for slot in (callee, *slots):
            self.read(
                self.state.variables.get(slot, PLAIN), slot if isinstance(slot, ast.AST) else node
            )
        result = self.invoke(call)
        self.may_raise()
        if site in self.graph.hooks:
            result |= self.run_hooks(call, result)
        for slot in (callee, *slots):
            self.state.variables.pop(slot, None)
        return result

    def _invocation(
        self, site: Site, node: ast.AST, callee: Hashable, slots: Arguments[Hashable]
    ) -> Invocation:
        values = self.state.variables
        given = Arguments(
            [values[each] for each in slots.positional],
            {name: values[each] for name, each in slots.keywords.items()},
            [values[each] for each in slots.spread],
            [values[each] for each in slots.spread_keywords],
        )
        return Invocation(site, node, values.get(callee, PLAIN), given)


def _operands(node: ast.AST) -> list[ast.expr]:
    return [each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr)]
