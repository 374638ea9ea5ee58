"""What iterating over a value gives: all of its items, or a sample of them."""

import ast
from collections.abc import Iterable

from autofix.analysis.domain.graph import MAYBE
from autofix.analysis.domain.paths import compatible
from autofix.analysis.domain.torch_values import Layer, Pieces
from autofix.analysis.domain.values import (
    FOREIGN,
    FRESH,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Partial,
    Perhaps,
    Range,
    Seq,
    Unknown,
    Value,
    following,
    plain,
    usual,
)
from autofix.analysis.execution.branches import decide
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_EXACT_RANGE, SAMPLE
from autofix.analysis.pytorch.basics.tensors import piece, sureness
from autofix.analysis.pytorch.ops import subscripts


def items_of(vm: Machine, value: Value, wanted: int = SAMPLE) -> tuple[list[Value], bool]:
    """The items, and whether there may be more. Where the length is unknown there are `wanted`."""
    if type(value) is Seq:
        return visible(vm, value), value.open
    if type(value) is Range:
        return _counted(vm, value, wanted)
    if type(value) is Dict:
        return [Const(key) for key in value.slots], value.open
    if type(value) is Instance and value.base is not None:
        return items_of(vm, value.base, wanted)
    if type(value) is Instance and value.kind and _hands_on_an_iterator(value.kind):
        inner = vm.call(vm.attribute(value, "__iter__"), [], {})
        if type(inner) is Seq:
            return items_of(vm, inner, wanted)
    if type(value) is Pieces:
        return [piece(vm, value, position) for position in range(wanted)], True
    if type(value) is Choice:
        return _merged(vm, value, wanted)
    if sureness(value) > MAYBE:
        return items_of(vm, subscripts.rows(vm, value), wanted)
    if type(value) is Unknown:
        default = usual(value)
        if type(default) is Seq and default.slots:
            return [following(value, each) for each in visible(vm, default)], default.open
        items = [element(value, position) for position in range(wanted)]
        # A list that is empty by default is meant to be filled.
        given = decide(vm, value) if type(default) is Seq else True
        if type(given) is not bool:
            return [Perhaps(vm.paths.path_condition_of(given), each) for each in items], True
        return items if given else [], given
    return [plain() if type(value) is Const else Unknown() for _ in range(wanted)], True


def _hands_on_an_iterator(kind: Class) -> bool:
    """A loader, whose `__iter__` does more than that, gives unknown data."""
    methods = (m for each in kind.mro for m in (each.body.bindings or {}).get("__iter__", ()))
    return type(getattr(next(methods, None), "body", [None])[-1]) is ast.Return


def element(container: Unknown, key: object) -> Value:
    def make() -> Value:
        item = Unknown(container.plain, container.grad, container.nodes, container.origin)
        item.option, item.dtype = container.option, container.dtype
        if item.option and type(key) is str:
            item.option += f'["{key}"]'
        item.pending, item.graphless = container.pending, container.graphless
        # It may be a view of a tensor, or an item that another key names as well.
        item.origin = FOREIGN if item.origin == FRESH else item.origin
        item.is_data, item.inference = container.is_data, container.inference
        return item

    return container.derive(("item", key), make)


def visible(vm: Machine, sequence: Seq) -> list[Value]:
    """The items that can be there on the current path."""
    path_condition, items = vm.paths.path_condition, []
    for item in sequence.slots:
        if type(item) is not Perhaps:
            items.append(item)
        elif item.path_condition <= path_condition:
            items.append(item.value)
        elif compatible(item.path_condition, path_condition):
            items.append(item)
    return items


def by_position(vm: Machine, items: list[Value]) -> list[Value]:
    """Without `Perhaps`: the items of the likeliest path, for where positions matter."""
    path_condition, settled = vm.paths.path_condition, []
    for item in items:
        if type(item) is not Perhaps:
            settled.append(item)
        elif (
            compatible(item.path_condition, path_condition)
            and not (item.path_condition - path_condition) & vm.paths.unusual
        ):
            settled.append(
                Choice([(item.path_condition, item.value)]) if item.path_condition else item.value
            )
            path_condition |= item.path_condition
    return settled


def _counted(vm: Machine, numbers: Range, wanted: int) -> tuple[list[Value], bool]:
    start, stop, step = numbers.start, numbers.stop, numbers.step
    if start is not None and stop is not None and step:
        exact = range(start, stop, step)
        depth = sum(each[2] == vm.frame.depth for each in vm.loop.running)
        if not exact[max(wanted, SAMPLE if depth else MAX_EXACT_RANGE) :]:
            return [Const(number) for number in exact], False
    if start is None and stop is not None and step == -1:
        return [counter(stop + n, True) for n in range(wanted, 0, -1)], True
    if start is None or not step:
        return [plain() for _ in range(wanted)], True
    return [Const(start), *(counter(start + step * n, step > 0) for n in range(1, wanted))], True


def counter(likely: int, rising: bool) -> Value:
    """Stands for any later round: it indexes like `likely`, and tests on it stay open."""
    value = plain()
    value.least = likely if rising else None
    return value


def _merged(vm: Machine, choice: Choice, wanted: int) -> tuple[list[Value], bool]:
    rows = [
        (path_condition, *items_of(vm, each, wanted))
        for path_condition, each in vm.paths.live(choice)
        if type(each) is not Const
    ]
    known = [row for row in rows if not row[2]] or rows
    if not known:
        return [Unknown() for _ in range(wanted)], True
    if len(rows) == 1:
        return rows[0][1], rows[0][2]
    length = len(by_position(vm, known[0][1]))
    aligned = [(path_condition, by_position(vm, items)) for path_condition, items, _ in rows]
    merged = [
        vm.paths.join(
            (path_condition, items[n]) for path_condition, items in aligned if n < len(items)
        )
        or Unknown()
        for n in range(length)
    ]
    return merged, any(is_open or len(items) != length for _, items, is_open in rows)


def holds_code(items: Iterable[Value]) -> bool:
    """Only plain data is cut off at a limit. Any layer or function may be the one with a bug."""
    return any(
        type(each) in (Layer, Instance, Class, Function, Partial, External) for each in items
    )


def bounded(items: list[Value], limit: int) -> list[Value]:
    return items if len(items) <= limit or holds_code(items) else items[:limit]
