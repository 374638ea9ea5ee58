"""The built-in functions that ask an object about itself, such as `getattr` and `isinstance`."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import MAYBE, TENSOR
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    FRESH,
    NONE,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Package,
    Partial,
    Seq,
    Unknown,
    Value,
    chosen_by,
    constant,
    following,
    option,
    plain,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python import attributes
from autofix.analysis.python.handlers import Handlers
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import some_of_torch, sureness
from autofix.analysis.pytorch.models.foreign_layers import some_activation
from autofix.analysis.pytorch.models.module_methods import computed_name, slot_for
from autofix.analysis.pytorch.ops import methods
from autofix.index.facts import dotted
from autofix.index.project import known_prefix

handles = Handlers()


def namespace_of(vm: Machine, table: ast.expr) -> Value | None:
    """The known object whose attributes are the table's items, as in `models.__dict__[name]`."""
    match table:
        case ast.Attribute(owner, "__dict__" | "_modules") | ast.Call(ast.Name("vars"), [owner]):
            value = vm.eval(owner) if "" not in dotted(owner).split(".") else None
            return value if isinstance(value, (Instance, Package, External)) else None
        case ast.Call(ast.Name("globals")):
            return Package(vm.frame.scope.module.path)
    return None


@handles("getattr", least=2)
def call_getattr(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    name = constant(args[1]) or computed_name(args[1], args[0])
    if not isinstance(name, str) and type(args[0]) is External and args[0].name.startswith("torch"):
        return chosen_by(args[1], _picked_by_name(vm))
    if not isinstance(name, str):
        return chosen_by(args[1], Unknown())
    owner = args[0]
    if args[2:] and not attributes.has_attribute(vm, owner, name):
        if type(owner) is Unknown and owner.option is not None:
            return owner.derive(name, lambda: option(f"{owner.option}.{name}", args[2]))
        if type(owner) is Instance and name not in owner.slots:
            return option(name, args[2])
    return vm.attribute(owner, name)


def _picked_by_name(vm: Machine) -> Unknown:
    """A whole name that comes from a setting is mostly an activation's."""
    name = getattr(vm.node, "args", [])[1:2]
    if name and not known_prefix(name[0]) and not guesses.NO_ACTIVATION.search(unparsed(name[0])):
        return some_activation()
    return some_of_torch()


@handles("setattr", least=3)
def call_setattr(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    if type(constant(args[1])) is str or type(args[0]) is Instance:
        attributes.set_attribute(vm, args[0], slot_for(vm, args[1]), args[2])
    return NONE


@handles("hasattr", least=2)
def call_hasattr(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    name, owner = constant(args[1]), args[0]
    if isinstance(name, str) and attributes.has_attribute(vm, owner, name):
        return Const(True)
    value = owner.slots.get(name) if type(owner) is Instance else None
    if type(value) is Choice:
        return Choice([(g, Const(True)) for g, _ in value.alternatives])
    if type(owner) is Instance and owner.kind is not None:
        return option(str(name), Const(False))
    return owner.derive(("has", name), plain) if type(owner) is Unknown else plain()


@handles("callable")
def call_callable(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    value = usual(args[0])
    return (
        plain() if type(value) is Unknown else Const(not isinstance(value, (Const, Dict, Tensor)))
    )


@handles("type")
def call_type(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    value = usual(args[0])
    if type(value) is Const:
        return External("builtins." + type(value.value).__name__)
    if type(value) is Layer:
        return External("torch." + value.operation.name)
    return (value.kind if type(value) is Instance else None) or Unknown()


@handles("isinstance", least=2)
def call_isinstance(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    value = args[0]
    if type(value) is Choice:
        return vm.each(value, lambda each: call_isinstance(vm, [each, args[1]], kwargs))
    kinds = args[1].slots if type(args[1]) is Seq else [args[1]]
    answers = [_is_a(usual(value), kind) for kind in kinds]
    if any(answers) or None not in answers:
        known = Const(any(answers))
        return following(value, known) if usual(value) is NONE else known
    if type(args[1]) is External and args[1].name == "torch.Tensor":
        return methods.is_a_tensor(vm, value)
    key = "isinstance", tuple(kind.name if type(kind) is External else kind for kind in kinds)
    return value.derive(key, plain) if type(value) is Unknown else plain()


def _is_a(value: Value, kind: Value) -> bool | None:
    if type(kind) is Class:
        if type(value) is Instance:
            return value.kind is not None and kind in value.kind.mro
        return None if type(value) is Unknown else False
    if type(kind) is not External:
        return None
    name = kind.name.rpartition(".")[2]
    if sureness(value) == TENSOR:
        tensor = value.tensor if type(value) is Unknown else value
        if name == "Parameter" and type(tensor) is Tensor:
            return tensor.storage.parameter and not tensor.via
        return name == "Tensor"
    if type(value) is Tensor and name in ("Tensor", "ndarray"):
        return None
    if type(value) is Unknown:
        computed = name == "Parameter" and (value.origin == FRESH or sureness(value) > MAYBE)
        return False if computed or (value.plain and name == "Tensor") else None
    return name in _type_names(value)


def _type_names(value: Value) -> set[str]:
    names = {"Module"} if weights.is_module(value) else set()
    if type(value) is Const:
        names |= {each.__name__ for each in type(value.value).__mro__}
        names |= {"Number", "Real"} if isinstance(value.value, (int, float)) else set()
    elif type(value) is Seq:
        lists = {"list", "tuple", "List", "Tuple", "Sequence"}
        names |= {"Iterable", *(lists if value.kind in lists else [value.kind])}
    elif type(value) is Dict:
        names |= {"dict", "Dict", "Mapping", "OrderedDict", "Iterable"}
    elif type(value) is Layer:
        name = value.operation.name[3:]
        names |= {name, "_BatchNorm" * ("BatchNorm" in name), "_ConvNd" * ("Conv" in name)}
    elif type(value) is Instance and value.kind is not None:
        names |= {each.rpartition(".")[2] for each in value.kind.external}
    elif isinstance(value, (Class, External)):
        names |= {"type", "Callable"}
    elif isinstance(value, (Function, Partial)):
        names |= {"Callable", "FunctionType" if type(value) is Function else "partial"}
    return names
