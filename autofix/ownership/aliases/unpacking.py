"""`q, k, v = ...`, whose parts are told apart where they cannot overlap."""

import ast
from collections.abc import Callable

from autofix.index.scopes import is_unpacked
from autofix.ownership.aliases.expressions import Expressions
from autofix.ownership.aliases.machine import Trust
from autofix.ownership.aliases.state import HELD, PIECES, Memories, Storage, Value
from autofix.ownership.arguments import Arguments


class Unpacking(Expressions):
    def evaluate(self, node: ast.expr) -> Value:
        if not is_unpacked(self.file, node):
            return super().evaluate(node)
        count = len(getattr(self.file.parents[node], "targets")[0].elts)  # noqa: B009
        match node:
            case ast.GeneratorExp(part, [loop]) | ast.ListComp(part, [loop]) if not loop.ifs:
                return self._each(node, loop.iter, count, self._with_target(loop.target, part))
            case ast.Call(_, [function, source]) if node in self.graph.mapping:
                self.evaluate(function)
                return self._each(node, source, count, self._as_argument(node))
            case ast.Tuple([ast.Subscript(base), *_] as rows) if _are_rows(rows) and self.is_tensor(
                base
            ):
                memory = self.state.element(super().evaluate(node)).memory
                return self._pieces(node, memory, count)
        return self._split(node, super().evaluate(node), count)

    def _with_target(self, target: ast.expr, part: ast.expr) -> Callable[[Value], Value]:
        def compute(item: Value) -> Value:
            self.assign(target, item)
            return self.evaluate(part)

        return compute

    def _as_argument(self, call: ast.Call) -> Callable[[Value], Value]:
        def compute(item: Value) -> Value:
            self.state.variables[call.func] = item
            return self.call(call, call, None, Arguments([call.func]))

        return compute

    def _each(
        self, node: ast.expr, source: ast.expr, count: int, compute: Callable[[Value], Value]
    ) -> Value:
        """The same expression for each of a known number of items."""
        origin = node, "each"
        self.begin(origin)
        value = self._split(source, self.evaluate(source), count)
        is_exact = value.items is not None and len(value.items) == count and not value.is_zip
        items = value.items if value.items and is_exact else [self.state.element(value)] * count
        self.state.variables.update({(node, n): each for n, each in enumerate(items)})
        inside = set(ast.walk(node)) - set(ast.walk(source))
        for position in range(count):
            result = compute(self.state.variables.pop((node, position)))
            self.state.variables[node, position] = result
            self.state.rename(_claiming(inside, origin, position))
        waiting = self.state.variables
        return self.tuple_of(origin, [waiting.pop((node, n)) for n in range(count)])

    def _split(self, node: ast.expr, value: Value, count: int) -> Value:
        is_given = value.items is None and all(each.is_given for each in value.memory)
        if is_given and self.context.trust is Trust.EVERYTHING:
            return self._pieces(node, self.state.element(value).memory, count)
        splits = [each for each in value.memory if each.part == PIECES and not each.is_old]
        if len(splits) != 1 or len(value.memory) != 1:
            return value
        return self._pieces(node, self.state.contents(value.memory), count)

    def _pieces(self, node: ast.AST, memory: Memories, count: int) -> Value:
        split = node, "pieces"
        self.state.variables[split] = Value(memory)
        self.begin(split)
        memory = self.state.variables.pop(split).memory

        def piece(position: int) -> Value:
            own = (
                each
                if each.role == "special" or each.piece
                else each._replace(piece=(split, position))
                for each in memory
            )
            return Value(frozenset(own))

        if HELD in memory or any(each.role == "container" for each in memory):
            return self.tuple_of(split, [Value(memory)] * count, "items")
        return self.tuple_of(split, map(piece, range(count)), "items")


def _claiming(inside: set[ast.AST], origin: object, position: int) -> Callable[[Storage], Storage]:
    """What one item's expression made becomes that item's, before the next runs it again."""

    def claim(memory: Storage) -> Storage:
        is_made_here = memory.origin in inside and not memory.is_old
        return Storage(origin, (position, memory), memory.role) if is_made_here else memory

    return claim


def _are_rows(parts: list[ast.expr]) -> bool:
    """`x[0], x[1], x[2]`."""
    rows = {
        (each.value.id, each.slice.value)
        for each in parts
        if isinstance(each, ast.Subscript)
        and isinstance(each.value, ast.Name)
        and isinstance(each.slice, ast.Constant)
    }
    return len(rows) == len(parts) and len({name for name, _ in rows}) == 1
