"""Whether an expression is always a tensor, and whether it can have a graph."""

import ast

from autofix.index.scopes import File, last_name
from autofix.ownership import primitives
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.layout import One, layout_of
from autofix.ownership.callgraph.members import SECOND_ORDER, attribute
from autofix.ownership.callgraph.things import (
    NOTHING,
    UNKNOWN,
    Apply,
    Body,
    Container,
    Enter,
    Layer,
    Site,
    Step,
    Target,
    is_tensor,
    may_have_graph,
)

# From a use to its definitions, and on from those.
MAX_STEPS = 12
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Raise)
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.comprehension, ast.Lambda, ast.Try)


class Types:
    def __init__(self, graph: CallGraph, file: File) -> None:
        self.graph, self.file = graph, file
        self._asked: set[ast.AST] = set()
        self._entered: set[Container] = set()
        """Those whose first members are being asked whether they need a tensor."""

    def is_tensor(self, node: ast.expr) -> bool:
        """Either it is made as one, or the code would fail on anything else."""
        things = self.graph.values.get(node, NOTHING)
        if (things and all(map(is_tensor, things))) or self._is_used_as_one(node):
            return True
        if node in self._asked:
            return True  # In a loop, it stays what it was.
        if len(self._asked) > MAX_STEPS:
            return False
        self._asked.add(node)
        try:
            return self._is_made_from_one(node)
        finally:
            self._asked.discard(node)

    def is_untyped(self, node: ast.expr) -> bool:
        """Nothing but a tensor is seen to reach it, though unresolved code does."""
        return all(e is UNKNOWN or is_tensor(e) for e in self.graph.values.get(node, NOTHING))

    def is_fixed(self, target: ast.expr, built: ast.Call) -> bool:
        """The variable or attribute only ever holds the layer or the container, as it was built."""
        match target:
            case ast.Name(name):
                bindings = self.file.scope_of(target).owner_of(name).bindings[name]
                held = self.graph.values.get(built, NOTHING) if bindings == [target] else NOTHING
            case ast.Attribute(ast.Name() as owner, name) if not self._deletes(name):
                held = attribute(self.graph, self.graph.values.get(owner, NOTHING), name)
            case _:
                return False
        return bool(held) and all(
            isinstance(each, Layer | Container)
            and each.node is built
            and not (isinstance(each, Container) and self.graph.changes.get(each))
            for each in held
        )

    def _deletes(self, name: str) -> bool:
        deleted = (e for e in self.file.parents if type(getattr(e, "ctx", None)) is ast.Del)
        callees = (each.func for each in self.file.calls)
        return name in map(last_name, deleted) or "delattr" in map(last_name, callees)

    def has_graph(self, node: ast.expr, but: ast.expr | None = None) -> bool:
        """A graph that leads only to `but`, as that of a weight decay does, is not counted."""
        if but is not None and ast.unparse(node) == ast.unparse(but):
            return False
        match node:
            case ast.BinOp(left, _, right):
                return self.has_graph(left, but) or self.has_graph(right, but)
            case ast.Name() if (value := self._only_value(node)) is not None and but is not None:
                return self._may_have_graph(node) and self.has_graph(value, but)
            case ast.UnaryOp(_, operand):
                return self.has_graph(operand, but)
            case ast.IfExp(_, first, second):
                return self.has_graph(first, but) or self.has_graph(second, but)
            case ast.Tuple(parts) | ast.List(parts):
                return any(self.has_graph(each, but) for each in parts)
            case ast.Attribute(_, "data") | ast.Call(ast.Attribute(_, "detach" | "item")):
                return False
            case ast.Attribute(_, "grad"):
                return bool(self.graph.heap.load(SECOND_ORDER))
        return self._may_have_graph(node)

    def _only_value(self, use: ast.Name) -> ast.expr | None:
        """What a variable was assigned, if this use is the only thing that happens to it."""
        frame = self.file.scope_of(use).frame.node
        match [
            self.file.parents[e]
            for e in ast.walk(frame)
            if getattr(e, "id", "") == use.id and e is not use
        ]:
            case [ast.Assign([ast.Name(name)], value)] if name == use.id:
                return value
        return None

    def _may_have_graph(self, node: ast.expr) -> bool:
        return node not in self.graph.values or may_have_graph(self.graph.values[node])

    def _is_made_from_one(self, node: ast.expr) -> bool:
        match node:
            case ast.Name():
                bindings = list(self.graph.index.definitions(self.file, node))
                return bool(bindings) and (
                    self._has_a_twin(node, bindings) or all(map(self._binds_one, bindings))
                )
            case ast.BinOp(left, _, right):
                return self.is_tensor(left) or self.is_tensor(right)
            case ast.Subscript(owner) | ast.UnaryOp(ast.USub() | ast.Invert(), owner):
                return self.is_tensor(owner)
            case ast.Attribute(owner, name):
                return name in primitives.VIEW_ATTRIBUTES and self.is_tensor(owner)
            case ast.Call() if self._returns_one(node):
                return True
            case ast.Call(ast.Attribute(owner, name)):
                method = primitives.function(f"Tensor.{name}")
                return (
                    method is not None and method.returns == ("tensor",) and self.is_tensor(owner)
                )
        return False

    def _returns_one(self, site: Site) -> bool:
        targets = self.graph.targets.get(site, ())
        return bool(targets) and site not in self.graph.hooks and all(map(self._gives_one, targets))

    def _gives_one(self, target: Target) -> bool:
        if isinstance(target, Apply):
            primitive = target.primitive
            is_torchs = not target.is_method and primitive.name != "nn.Identity"
            return is_torchs and primitive.returns == ("tensor",)
        if not isinstance(target, Enter) or target.body.node in self._asked:
            return False
        body, inner = target.body, self._within(target.body)
        if isinstance(body, Container):
            last = layout_of(self.graph, body)[-1:]
            members = last[0].things if last and isinstance(last[0], One) else NOTHING
            return bool(members) and all(inner._returns_one(Step(body, each)) for each in members)
        match body.node:
            case ast.FunctionDef(body=[*_, ast.Return()]) if not body.is_deferred:
                returns = (each for each in ast.walk(body.node) if isinstance(each, ast.Return))
                return all(each.value and inner.is_tensor(each.value) for each in returns)
        return False

    def _within(self, body: Body) -> "Types":
        inner = Types(self.graph, self.file if isinstance(body, Container) else body.file)
        inner._asked = self._asked | {body.node}
        return inner

    def _binds_one(self, binding: ast.AST) -> bool:
        things = self.graph.heap.load(binding)
        if things and all(map(is_tensor, things)):
            return True
        match self.file.parents.get(binding):
            case ast.Assign(_, value):
                return self.is_tensor(value)
            case ast.AugAssign(target, _, value):
                return self.is_tensor(target) or self.is_tensor(value)
        return False

    def _has_a_twin(self, use: ast.Name, bindings: list[ast.AST]) -> bool:
        """Another use of the same value that runs whenever this one does, and needs a tensor."""
        frame = self.file.scope_of(use).frame
        return any(
            isinstance(other, ast.Name)
            and other.id == use.id
            and isinstance(other.ctx, ast.Load)
            and not isinstance(self.file.parents[other], ast.Assign)
            and self._is_used_as_one(other)
            and set(bindings) <= set(self.graph.index.definitions(self.file, other))
            and self._runs_with(other, use)
            for other in ast.walk(frame.node)
        )

    def _runs_with(self, other: ast.AST, use: ast.AST) -> bool:
        file = self.file
        statement = file.statement_of(other)
        inside = [each for each in file.ancestors(other) if statement in file.ancestors(each)]
        if any(isinstance(each, _CONDITIONAL) for each in inside):
            return False
        block, around = file.block_of(statement), [use, *file.ancestors(use)]
        own = next((n for n, each in enumerate(block) if each in around), None)
        if own is None or isinstance(file.parents[statement], ast.Try):
            return False
        between = block[own : block.index(statement)]
        return not any(isinstance(n, _JUMPS) for each in between for n in ast.walk(each))

    def _is_used_as_one(self, node: ast.expr) -> bool:
        parent = self.file.parents[node]
        if isinstance(parent, ast.Attribute):
            return primitives.proves_a_tensor(parent.attr) and self._only_applies(parent)
        if isinstance(parent, ast.Assign) and isinstance(name := parent.targets[0], ast.Name):
            return name is not node and self._has_a_twin(name, [name])
        call = self.file.parents[parent] if isinstance(parent, ast.keyword) else parent
        if not isinstance(call, ast.Call) or node is call.func or call in self.graph.forwarding:
            return False
        place = parent.arg if isinstance(parent, ast.keyword) else call.args.index(node)
        is_spread = any(isinstance(each, ast.Starred) for each in call.args)
        if place is None or is_spread:
            return False
        return self._needs_one(call, place) or (place != 0 and self._is_a_product(call))

    def _is_a_product(self, call: ast.Call) -> bool:
        """`einsum` with an equation and several operands, which leaves no room for a list."""
        match call.args, [*self.graph.targets.get(call, ())]:
            case [ast.Constant(str()) | ast.JoinedStr(), _, _, *_], [Apply(primitive)]:
                return primitive.name == "torch.einsum"
        return False

    def _only_applies(self, method: ast.Attribute) -> bool:
        call = self.file.parents[method]
        targets = self.graph.targets.get(call, ()) if getattr(call, "func", None) is method else ()
        return bool(targets) and all(isinstance(each, Apply) for each in targets)

    def _needs_one(self, site: Site, place: int | str) -> bool:
        targets = self.graph.targets.get(site, ())
        for each in targets:
            if isinstance(each, Apply):
                shifted = place + each.is_method if isinstance(place, int) else place
                if shifted not in each.primitive.tensors or each.primitive.name == "nn.Identity":
                    return False
            elif not isinstance(each, Enter) or not self._parameter_needs_one(each, place):
                return False
        return bool(targets)

    def _parameter_needs_one(self, target: Enter, place: int | str) -> bool:
        body = target.body
        if body.node in self._asked or len(self._asked) > MAX_STEPS:
            # In `seq = Sequential(seq, ...)`, the innermost starts with one of the other members.
            return isinstance(body, Container) and body in self._entered
        inner = self._within(body)
        if isinstance(body, Container):
            inner._entered = self._entered | {body}
            first = layout_of(self.graph, body)[:1]
            members = first[0].things if first and isinstance(first[0], One) else NOTHING
            return bool(members) and all(inner._needs_one(Step(body, e), 0) for e in members)
        if not isinstance(body.node, ast.FunctionDef):
            return False
        names = body.node.args.args[target.shift :]
        chosen = (
            names[place : place + 1]
            if isinstance(place, int)
            else [e for e in names if e.arg == place]
        )
        return any(
            isinstance(use, ast.Name)
            and use.id == parameter.arg
            and inner._is_used_as_one(use)
            and list(self.graph.index.definitions(body.file, use)) == [parameter]
            and inner._runs_with(use, body.node.body[0])
            for parameter in chosen
            for use in ast.walk(body.node)
        )
