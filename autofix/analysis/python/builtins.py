"""Python's built-in functions, and the few from the standard library that shape models."""

import ast
from collections.abc import Callable

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY, MAYBE
from autofix.analysis.domain.values import (
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Package,
    Partial,
    Perhaps,
    Range,
    Seq,
    Super,
    Unknown,
    Value,
    constant,
    following,
    option,
    plain,
    usual,
)
from autofix.analysis.execution.branches import as_value, decide
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import SAMPLE
from autofix.analysis.python import containers, deepcopy, names, operators, reflection
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import opaque_result, sureness
from autofix.analysis.pytorch.ops.iteration import by_position, counter, items_of

Handler = Callable[[Machine, Args, Kwargs], Value]
# Each with the fewest arguments that it needs.
_HANDLERS: dict[str, tuple[Handler, int]] = {
    "getattr": (reflection.call_getattr, 2),
    "setattr": (reflection.call_setattr, 3),
    "hasattr": (reflection.call_hasattr, 2),
    "callable": (reflection.call_callable, 1),
    "type": (reflection.call_type, 1),
    "isinstance": (reflection.call_isinstance, 2),
}
_ONLY_READ = frozenset(f"builtins.{name}" for name in "print repr format any all id hash".split())
_PLAIN_MODULES = ("builtins.", "math.", "os.", "time.", "random.", "re.", "logging.", "warnings.")


def call(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    handler, least = _HANDLERS.get(name.removeprefix("builtins."), (None, 0))
    if handler is not None and len(args) >= least:
        return handler(vm, args, kwargs)
    only_reads = name in _ONLY_READ or name.startswith("math.")
    result = opaque_result(vm, [*args, *kwargs.values()])
    if only_reads or (name.startswith(_PLAIN_MODULES) and not result.grad):
        return plain()
    return result


def _handles(*names: str, least: int = 1) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(names, (handler, least)))
        return handler

    return register


@_handles("super", least=0)
def _super(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    function, receiver = vm.frame.function, vm.frame.receiver
    after = args[0] if args else function and function.owner
    receiver = args[1] if args[1:] else receiver
    return Super(after, receiver) if type(after) is Class and receiver else Unknown()


@_handles("range")
def _range(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    bounds = [n if type(n := constant(each)) is int else None for each in args[:3]]
    # A count that is an option may be larger than its default of one, so it gets two rounds.
    stop = args[0] if len(args) == 1 else args[1]
    start, end, step = [0, *bounds, 1][:3] if len(args) == 1 else [*bounds, 1][:3]
    if type(stop) is not Const and None not in (start, end) and 0 <= (end or 0) - (start or 0) <= 1:
        end = None
    return Range(start, end, step)


@_handles("len")
def _len(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    value = usual(args[0])
    value = (value.base or value) if type(value) is Instance else value
    if type(value) is Seq and not value.slots and type(args[0]) is Unknown:
        return args[0].derive("len", lambda: following(args[0], Const(0)))
    if type(value) is Seq and not value.open:
        length = Const(len(by_position(vm, value.slots)))
        return (
            option(None, length)
            if Perhaps in map(type, value.slots)
            else following(args[0], length)
        )
    if type(value) is Dict and not value.open:
        return Const(len(value.slots))
    return value.derive("len", plain) if type(value) is Unknown else plain()


@_handles("sorted", "set", least=0)
def _reordered(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return _list(vm, args, kwargs)


@_handles("list", "tuple", "iter", least=0)
def _list(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if args and type(args[0]) is Unknown and args[0].plain and args[0].default is None:
        return args[0]
    return vm.seq("list", *items_of(vm, args[0])) if args else vm.seq("list", [])


@_handles("reversed")
def _reversed(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    return vm.seq("list", items[::-1], is_open)


@_handles("next")
def _next(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if type(args[0]) is Seq and args[0].slots and weights.is_module(args[0].slots[0]):
        return args[0].slots[0]
    return containers.picked(vm, args)


@_handles("max", "min", "random.choice")
def _pick(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    result = containers.picked(vm, args)
    return result if result.grad else plain()


@_handles("enumerate")
def _enumerate(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    start = constant(args[1] if args[1:] else kwargs.get("start")) or 0
    pairs: list[Value] = []
    for position, item in enumerate(by_position(vm, items), start if type(start) is int else 0):
        last = is_open and position > start and len(pairs) == len(items) - 1
        pairs.append(vm.seq("tuple", [counter(position, True) if last else Const(position), item]))
    return vm.seq("list", pairs, is_open)


@_handles("zip")
def _zip(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    lengths = [len(each.slots) for each in args if type(each) is Seq and not each.open]
    columns = [items_of(vm, each, min(lengths, default=SAMPLE)) for each in args]
    rows = zip(*(by_position(vm, items) for items, _ in columns), strict=False)
    is_open = any(more for _, more in columns) and not lengths
    return vm.seq("list", [vm.seq("tuple", list(row)) for row in rows], is_open)


@_handles("map", least=2)
def _map(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if type(args[1]) is not Seq and sureness(args[1]) <= MAYBE:
        items, is_open = items_of(vm, args[1], vm.unpacking or SAMPLE)
        rows: list[Value] = [vm.seq("tuple", [each]) for each in items]
    else:
        rows, is_open = items_of(vm, _zip(vm, args[1:], {}))
    mapped = [vm.call(args[0], list(row.slots), {}) for row in rows if type(row) is Seq]
    return vm.seq("list", mapped, is_open)


@_handles("itertools.chain")
def _chain(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    parts = [items_of(vm, each) for each in args]
    return vm.seq("list", [x for items, _ in parts for x in items], any(more for _, more in parts))


@_handles("filter", least=2)
def _filter(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return vm.seq("list", items_of(vm, args[1])[0], True)


@_handles("itertools.repeat")
def _repeat(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return operators.binary(
        vm, ast.Mult, vm.seq("list", args[:1]), args[1] if args[1:] else plain()
    )


@_handles("sum")
def _sum(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    items, is_open = items_of(vm, args[0])
    total = args[1] if args[1:] else plain() if is_open else Const(0)
    for item in items:
        total = operators.binary(vm, ast.Add, total, item.value if type(item) is Perhaps else item)
    return total


@_handles("functools.reduce", least=2)
def _reduce(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    total, *rest = [*args[2:3], *by_position(vm, items_of(vm, args[1])[0])] or [Unknown()]
    for item in rest:
        total = vm.call(args[0], [total, item], {})
    return total


@_handles("abs")
def _abs(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return vm.call(vm.attribute(args[0], "abs"), [], {}) if sureness(args[0]) >= ARRAY else plain()


@_handles("int", "float", "round")
def _number(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    # Sizes and rates keep their identity, and with it the tests on them.
    return args[0] if type(constant(args[0])) is int or constant(args[0]) == 0 else plain()


@_handles("str")
def _str(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    is_count = type(args[0]) is Const or (type(args[0]) is Unknown and args[0].option is None)
    return containers.formatted(Const("{}"), args[:1], False) if is_count else plain()


@_handles("eval")
def _eval(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """Only a definition's name, as in `"nn.ReLU()"`, where no fix could need an edit."""
    text = constant(args[0])
    if not isinstance(text, str) or not all(map(str.isidentifier, _dotted(text))):
        return opaque_result(vm, args)
    first, *rest = _dotted(text)
    value = names.lookup(vm, first)
    if not isinstance(value, (External, Package, Class, Function)):
        return Unknown()
    for name in rest:
        value = vm.attribute(value, name)
    return vm.call(value, [], {}) if text.endswith("()") else value


def _dotted(text: str) -> list[str]:
    return text.removesuffix("()").split(".")


@_handles("bool")
def _bool(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[0] if type(constant(args[0])) is bool else as_value(decide(vm, args[0]))


@_handles("slice")
def _slice(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return Const(slice(...))


@_handles(
    "dict", "collections.OrderedDict", "torch.nn.ModuleDict", "torch.nn.ParameterDict", least=0
)
def _dict(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return containers.to_dict(vm, args, kwargs)


@_handles("collections.defaultdict", least=0)
def _defaultdict(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if vm.loading:
        return Unknown()
    made = containers.to_dict(vm, args[1:], kwargs)
    made.factory, made.open = args[0] if args else None, True
    return made


@_handles("functools.partial")
def _partial(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return Partial(args[0], args[1:], kwargs)


@_handles("typing.cast", least=2)
def _cast(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[1]


@_handles("tqdm.tqdm", "tqdm.auto.tqdm")
def _progress(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[0]


@_handles("types.SimpleNamespace", "argparse.Namespace", "argparse.ArgumentParser", least=0)
def _namespace(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    made = Instance(None, vm.paths.clock)
    made.slots.update(kwargs)
    return made


def parser_method(vm: Machine, parser: Instance, name: str, args: Args, kwargs: Kwargs) -> Value:
    """The parser doubles as its own result, with one option for each argument."""
    flags = [flag for flag in map(constant, args) if isinstance(flag, str)]
    if name == "add_argument" and flags:
        flag = max(flags, key=len)
        key = constant(kwargs.get("dest")) or flag.lstrip("-").replace("-", "_")
        switch = {"store_true": Const(False), "store_false": Const(True)}
        default = kwargs.get("default") or switch.get(constant(kwargs.get("action")))
        parser.slots[key] = setting = option(flag, default)
        setting.plain = True
    return vm.seq("tuple", [parser, plain()]) if name == "parse_known_args" else parser


@_handles("copy.copy")
def _copy(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return _deepcopy(vm, args, kwargs)


@_handles("copy.deepcopy")
def _deepcopy(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    return deepcopy.copied(vm, args[0], {})
