"""The functions of Python's library that go through an iterable. None of them is lazy here."""

import ast

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import MAYBE
from autofix.analysis.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Const,
    Perhaps,
    Seq,
    Unknown,
    Value,
    constant,
    plain,
)
from autofix.analysis.execution.branches import decide
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_REPEAT, SAMPLE
from autofix.analysis.python import containers, operators
from autofix.analysis.python.handlers import Handlers
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import opaque_result, sureness
from autofix.analysis.pytorch.ops.iteration import by_position, counter, items_of

handles = Handlers()


@handles("list", "tuple", "iter", "sorted", "set", least=0)
def _list(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if args and type(args[0]) is Unknown and args[0].plain and args[0].default is None:
        return args[0]
    return vm.seq("list", *items_of(vm, args[0])) if args else vm.seq("list", [])


@handles("reversed")
def _reversed(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    return vm.seq("list", items[::-1], is_open)


@handles("next")
def _next(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if type(args[0]) is Seq and args[0].slots and weights.is_module(args[0].slots[0]):
        return args[0].slots[0]
    return opaque_result(vm, args)


@handles("max", "min", "random.choice")
def _pick(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    result = opaque_result(vm, args)
    return result if result.grad else plain()


@handles("enumerate")
def _enumerate(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    start = constant(args[1] if args[1:] else kwargs.get("start")) or 0
    pairs: list[Value] = []
    for position, item in enumerate(by_position(vm, items), start if type(start) is int else 0):
        last = is_open and position > start and len(pairs) == len(items) - 1
        pairs.append(vm.seq("tuple", [counter(position, True) if last else Const(position), item]))
    return vm.seq("list", pairs, is_open)


@handles("zip", "itertools.zip_longest")
def _zip(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    lengths = [len(each.slots) for each in args if type(each) is Seq and not each.open]
    columns = [items_of(vm, each, min(lengths, default=SAMPLE)) for each in args]
    rows = zip(*(by_position(vm, items) for items, _ in columns), strict=False)
    is_open = any(more for _, more in columns) and not lengths
    return vm.seq("list", [vm.seq("tuple", list(row)) for row in rows], is_open)


@handles("itertools.product")
def _product(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """Its diagonal serves as the sample."""
    count = constant(kwargs.get("repeat"))
    rows = _zip(vm, args * (min(count, MAX_REPEAT) if type(count) is int else 1), {})
    return vm.seq("list", items_of(vm, rows)[0], True)


@handles("itertools.combinations", "itertools.permutations", least=2)
def _combinations(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return _product(vm, args[:1], {"repeat": args[1]})


@handles("map", least=2)
def _map(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if type(args[1]) is not Seq and sureness(args[1]) <= MAYBE:
        items, is_open = items_of(vm, args[1], vm.unpacking or SAMPLE)
        rows: list[Value] = [vm.seq("tuple", [each]) for each in items]
    else:
        rows, is_open = items_of(vm, _zip(vm, args[1:], {}))
    mapped = [vm.call(args[0], list(row.slots), {}) for row in rows if type(row) is Seq]
    return vm.seq("list", mapped, is_open)


@handles("itertools.chain")
def _chain(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    parts = [items_of(vm, each) for each in args]
    return vm.seq("list", [x for items, _ in parts for x in items], any(more for _, more in parts))


@handles("itertools.chain.from_iterable")
def _flattened(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    parts, is_open = items_of(vm, args[0])
    items, are_open = items_of(vm, _chain(vm, by_position(vm, parts), {}))
    return vm.seq("list", items, is_open or are_open)


@handles("itertools.islice", least=2)
def _islice(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    bounds = (each.value if type(each) is Const else ... for each in args[1:4])
    return containers.get_item(vm, _list(vm, args, {}), Const(slice(*bounds)))


@handles("filter", least=2)
def _filter(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[1])
    kept = []
    for item in by_position(vm, items):
        outcome = decide(vm, item if args[0] is NONE else vm.call(args[0], [item], {}))
        if outcome is not False:
            kept.append(
                item if outcome is True else Perhaps(vm.paths.path_condition_of(outcome), item)
            )
    return vm.seq("list", kept, is_open)


@handles("any")
def _any(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return TRUE if TRUE in items_of(vm, args[0])[0] else plain()


@handles("all")
def _all(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return FALSE if FALSE in items_of(vm, args[0])[0] else plain()


@handles("itertools.repeat")
def _repeat(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return operators.binary(
        vm, ast.Mult, vm.seq("list", args[:1]), args[1] if args[1:] else plain()
    )


@handles("sum")
def _sum(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    total = args[1] if args[1:] else plain() if is_open else Const(0)
    for item in items:
        total = operators.binary(vm, ast.Add, total, item.value if type(item) is Perhaps else item)
    return total


@handles("functools.reduce", least=2)
def _reduce(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    total, *rest = [*args[2:3], *by_position(vm, items_of(vm, args[1])[0])] or [Unknown()]
    for item in rest:
        total = vm.call(args[0], [total, item], {})
    return total


@handles("collections.deque", least=0)
def _deque(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """A bounded one drops items, and a sample of the iterations does not show which."""
    return opaque_result(vm, args) if args[1:] or kwargs else _list(vm, args, kwargs)
