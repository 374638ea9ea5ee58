"""Python's built-in functions, and the few from the standard library that shape models."""

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY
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
from autofix.analysis.python import containers, deepcopy, iterables, names, reflection
from autofix.analysis.python.handlers import Handlers
from autofix.analysis.pytorch.basics.tensors import opaque_result, sureness
from autofix.analysis.pytorch.ops.iteration import by_position, items_of

handles = Handlers(iterables.handles | reflection.handles)
_ONLY_READ = frozenset(f"builtins.{name}" for name in "print repr format id hash".split())
_NAMED_TUPLE = "collections.namedtuple()"
_PLAIN_MODULES = ("builtins.", "math.", "os.", "time.", "random.", "re.", "logging.", "warnings.")


def call(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    handler, least = handles.get(name.removeprefix("builtins."), (None, 0))
    if handler is not None and len(args) >= least:
        return handler(vm, args, kwargs)
    only_reads = name in _ONLY_READ or name.startswith("math.")
    result = opaque_result(vm, [*args, *kwargs.values()])
    if only_reads or (name.startswith(_PLAIN_MODULES) and not result.grad):
        return plain()
    return result


@handles("super", least=0)
def _super(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    function, receiver = vm.frame.function, vm.frame.receiver
    after = args[0] if args else function and function.owner
    receiver = args[1] if args[1:] else receiver
    return Super(after, receiver) if type(after) is Class and receiver else Unknown()


@handles("range", "tqdm.trange", "tqdm.auto.trange")
def _range(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    bounds = [n if type(n := constant(each)) is int else None for each in args[:3]]
    # A count that is an option may be larger than its default of one, so it gets two rounds.
    stop = args[0] if len(args) == 1 else args[1]
    start, end, step = [0, *bounds, 1][:3] if len(args) == 1 else [*bounds, 1][:3]
    if type(stop) is not Const and None not in (start, end) and 0 <= (end or 0) - (start or 0) <= 1:
        end = None
    return Range(start, end, step)


@handles("len")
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


@handles("abs")
def _abs(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return vm.call(vm.attribute(args[0], "abs"), [], {}) if sureness(args[0]) >= ARRAY else plain()


@handles("int", "float", "round")
def _number(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    # Sizes and rates keep their identity, and with it the tests on them.
    return args[0] if type(constant(args[0])) is int or constant(args[0]) == 0 else plain()


@handles("str")
def _str(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    is_count = type(args[0]) is Const or (type(args[0]) is Unknown and args[0].option is None)
    return containers.formatted(Const("{}"), args[:1], False) if is_count else plain()


@handles("eval")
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


@handles("bool")
def _bool(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[0] if type(constant(args[0])) is bool else as_value(decide(vm, args[0]))


@handles("slice")
def _slice(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return Const(slice(...))


@handles(
    "dict", "collections.OrderedDict", "torch.nn.ModuleDict", "torch.nn.ParameterDict", least=0
)
def _dict(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return containers.to_dict(vm, args, kwargs)


@handles("collections.defaultdict", least=0)
def _defaultdict(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if vm.loading:
        return Unknown()
    made = containers.to_dict(vm, args[1:], kwargs)
    made.factory, made.open = args[0] if args else None, True
    return made


@handles("collections.namedtuple", least=2)
def _namedtuple(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    given = [args[1]] if type(args[1]) is Const else items_of(vm, args[1])[0]
    names = " ".join(str(constant(each)) for each in given).replace(",", " ")
    return Partial(External(_NAMED_TUPLE), [Const(names)], {})


@handles(_NAMED_TUPLE)
def _named_tuple(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    fields = constant(args[0]).split()
    given = dict(zip(fields, args[1:], strict=False)) | kwargs
    made = vm.seq("tuple", [given.get(name) or opaque_result(vm, args) for name in fields])
    made.fields = {name: position for position, name in enumerate(fields)}
    return made


@handles("functools.partial")
def _partial(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return Partial(args[0], args[1:], kwargs)


@handles("typing.cast", least=2)
def _cast(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[1]


@handles("tqdm.tqdm", "tqdm.auto.tqdm")
def _progress(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    return args[0]


@handles("types.SimpleNamespace", "argparse.Namespace", "argparse.ArgumentParser", least=0)
def _namespace(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    made = vm.instance()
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


@handles("copy.deepcopy", "copy.copy")
def _deepcopy(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    opaque_result(vm, args)
    return deepcopy.copied(vm, args[0], {})
