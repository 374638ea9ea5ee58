"""Reading and setting attributes."""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.graph import ARRAY, MAYBE, TENSOR
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Layer, Optimizer, Tensor
from autofix.analysis.domain.values import (
    ARGUMENT,
    FALSE,
    FOREIGN,
    FRESH,
    STATE,
    TRUE,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Method,
    Object,
    Package,
    Partial,
    Perhaps,
    Seq,
    Super,
    Unknown,
    Value,
    option,
    plain,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python import names, special_methods
from autofix.analysis.python.containers import absorb
from autofix.analysis.python.definitions import class_member
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import NAMED_LIKE_A_PARAMETER, promote, sureness
from autofix.analysis.pytorch.models import layers, module_methods, optimizers
from autofix.analysis.pytorch.ops import methods
from autofix.analysis.pytorch.tracking import autograd
from autofix.index.facts import dotted

_DESCRIBE_A_TENSOR = frozenset({"shape", "ndim", "dtype", "device"})


def attribute(vm: Machine, owner: Value, name: str) -> Value:
    if name == "module" and owner in vm.built.replicas:
        return vm.built.replicas[owner].module
    if type(owner) is Instance:
        return owner.slots.get(name) or _of_instance(vm, owner, name)
    if type(owner) is External:
        return External(f"{owner.name}.{name}")
    if type(owner) is Tensor:
        return methods.attribute(vm, owner, name)
    if type(owner) is Unknown:
        return _of_unknown(vm, owner, name)
    if type(owner) is Choice:
        if all(type(each) is Tensor for _, each in owner.alternatives) and _is_method(name):
            return Method(owner, name)
        # `None` has no attributes, so a path on which it is `None` cannot get here.
        present = [p for p in owner.alternatives if type(p[1]) is not Const or p[1].value]
        return vm.each(Choice(present), lambda each: attribute(vm, each, name))
    if type(owner) is Package:
        return names.package_member(vm, owner, name) or Unknown()
    if type(owner) is Super:
        return _of_super(vm, owner, name)
    if type(owner) is Class:
        return _of_class(vm, owner, name)
    if type(owner) is Layer:
        return layers.layer_attribute(vm, owner, name)
    if type(owner) is Seq and owner.fields and owner.fields.get(name, 1 << 30) < len(owner.slots):
        item = owner.slots[owner.fields[name]]
        return item.value if type(item) is Perhaps else item
    if type(owner) is Dict and name in owner.slots and not hasattr(dict, name):
        return owner.slots[name]  # A `ModuleDict`, or a config.
    if type(owner) is Optimizer:
        return optimizers.attribute(vm, owner, name)
    return Method(owner, name) if isinstance(owner, (Seq, Dict, Const)) else Unknown()


def read(vm: Machine, owner: Value, name: str) -> Value:
    """An attribute that is not called. `args.chunk` does not show `args` to be a tensor."""
    if type(owner) is Unknown and sureness(owner) <= MAYBE and _is_method(name):
        return owner.derive(name, lambda: _field(vm, owner, name))
    return attribute(vm, owner, name)


def _is_method(name: str) -> bool:
    return methods.evidence(name) is not None


def bound(vm: Machine, value: Value, receiver: Value) -> Value:
    if type(value) is not Function or value.binding == "staticmethod":
        return value
    if value.binding == "property":
        return vm.call(value, [receiver], {})
    if value.binding == "classmethod" and type(receiver) is Instance and receiver.kind:
        return Partial(value, [receiver.kind], {})
    return Partial(value, [receiver], {})


def _of_instance(vm: Machine, owner: Instance, name: str) -> Value:
    kind = owner.kind
    if kind is None:
        if name in ("save_for_backward", "mark_dirty", "add_argument") or name.startswith("parse_"):
            return Method(owner, name)
    else:
        found = class_member(vm, kind, name)
        if found is not None:
            return bound(vm, found, owner)
        if name == "__class__":
            return kind
        inherited = _inherited(vm, owner, name)
        if inherited is not None:
            return inherited
        if not weights.is_module_class(kind):
            found = special_methods.call(vm, "__getattr__", [owner, Const(name)])
            if found is not None and type(found) is not Unknown:
                return found
    # Set by code that was not followed. Keep it, so that later uses agree.
    unknown = owner.slots[name] = Unknown(origin=STATE)
    unknown.derived, unknown.pending = {"absent": TRUE}, owner.pending
    return unknown


def _inherited(vm: Machine, owner: Instance, name: str) -> Value | None:
    """From a base class that has no source."""
    if type(owner.base) is Optimizer:
        known = name in ("param_groups", "step", "zero_grad")
        return optimizers.attribute(vm, owner.base, name) if known else None
    if name in optimizers.LIGHTNING_METHODS and optimizers.is_lightning_module(owner):
        return Method(owner, name)
    if owner.kind is not None and weights.is_module_class(owner.kind):
        if name == "training":
            return TRUE if vm.mode.training else FALSE
        if name in module_methods.MODULE_METHODS or name == "__call__":
            return Method(owner, name)
        if name == "module" and not vm.frame.in_forward:
            return owner  # `DataParallel` is taken for the model that it wraps.
        if name == "_modules" and owner.base is None:
            return vm.mapping({n: m for n, m in owner.slots.items() if weights.is_module(usual(m))})
    if type(owner.base) is Layer:
        known = name in (*owner.base.operation.weights, *owner.base.slots, "forward")
        return attribute(vm, owner.base, name) if known else None
    if type(owner.base) is Dict and name in owner.base.slots:
        return attribute(vm, owner.base, name)
    if owner.base is not None and (name == "forward" or hasattr(dict, name) or hasattr(list, name)):
        return Method(owner.base, name)
    return None


def _of_super(vm: Machine, owner: Super, name: str) -> Value:
    receiver = owner.receiver
    kind = receiver.kind if type(receiver) is Instance else receiver
    if type(kind) is not Class:
        return Unknown()
    found = class_member(vm, kind, name, owner.after)
    if found is not None:
        return bound(vm, found, receiver)
    if type(receiver) is not Instance:
        return Unknown()
    return (
        Method(receiver, name)
        if name == "__init__"
        else _inherited(vm, receiver, name) or Unknown()
    )


def _of_class(vm: Machine, kind: Class, name: str) -> Value:
    found = class_member(vm, kind, name)
    if type(found) is Function and found.binding == "classmethod":
        return Partial(found, [kind], {})
    if found is None and name == "apply" and autograd.is_function_class(kind):
        return Method(kind, name)
    return found or Unknown()


def _of_unknown(vm: Machine, owner: Unknown, name: str) -> Value:
    if sureness(owner) > MAYBE and owner.tensor is not None:
        return methods.attribute(vm, owner.tensor, name)
    if name == "training":
        return TRUE if vm.mode.training else FALSE
    if name == "requires_grad" and owner.grad:
        return TRUE
    if name in _DESCRIBE_A_TENSOR:
        if not owner.plain and name != "device":
            promote(vm, owner, MAYBE)
        return owner.derive(name, plain)
    if owner.schema is None and owner.default is not None:
        default = usual(owner)
        if type(default) is Const and isinstance(default.value, str):
            return Method(owner, name)
    if not owner.plain and owner.schema is None:
        kind = methods.evidence(name)
        if name in ("norm", "log", "t") and owner.grad and owner.origin in (FRESH, FOREIGN):
            kind = TENSOR  # It was computed from tensors, so it is no model or logger.
        is_parameter = NAMED_LIKE_A_PARAMETER in (owner.derived or ())
        if kind is not None and (owner.grad or kind > ARRAY or is_parameter):
            return Method(promote(vm, owner, kind), name)
        # A module or a batch converts too, but has no shape and is seldom cast in `forward`.
        casts = name in ("float", "double", "half", "bfloat16") and vm.frame.in_forward
        if owner.grad and (casts or (name == "to" and owner.tensor is not None)):
            return Method(promote(vm, owner, TENSOR), name)
    if name == "backward":
        return Method(owner, name)
    if name == "step" and not owner.plain and vm.graph.backward_calls:
        vm.demand.outside_writes |= not owner.pending
        vm.demand.note_update(owner.pending, vm.paths.path_condition)
    return owner.derive(name, lambda: _field(vm, owner, name))


def _field(vm: Machine, owner: Unknown, name: str) -> Value:
    if owner.option is not None:
        default = _configured_default(vm, owner.schema, name) if owner.schema else None
        if type(given := usual(owner)) is Instance:
            default = usual(attribute(vm, given, name))
            default = None if type(default) is Unknown else default
        return option(f"{owner.option}.{name}", default)
    field = Unknown(owner.plain, owner.grad, owner.nodes, STATE)
    if name == "data":
        field.nodes, field.origin = (), STATE if owner.pending else ARGUMENT
    field.dtype, field.pending = owner.dtype, owner.pending
    field.is_data = owner.is_data
    field.derived = {"receiver": owner}
    if name in guesses.PARAMETER_NAMES and not owner.plain and not owner.pending:
        if type(vm.node) is ast.Attribute and _stands_for_a_layer(vm, vm.node.value):
            field.derived[NAMED_LIKE_A_PARAMETER] = TRUE
    return field


def _stands_for_a_layer(vm: Machine, owner: ast.expr) -> bool:
    """The variable of a loop is also known by what it runs through."""
    names, function = [owner], vm.frame.function
    if type(owner) is ast.Name and function is not None:
        for loop in function.facts.every(ast.For):
            match loop.target, loop.iter:
                case ast.Tuple(targets), ast.Call(ast.Name("zip"), sources):
                    pairs = zip(targets, sources, strict=False)
                    names += [each for target, each in pairs if dotted(target) == owner.id]
                case ast.Name(owner.id), source:
                    names.append(source)
    return any(guesses.stands_for_a_layer(unparsed(each)) for each in names)


def _configured_default(vm: Machine, schema: Class, name: str) -> Value | None:
    """What a config class gives a setting, as a field or as a constructor argument."""
    found = class_member(vm, schema, name)
    if found is not None:
        return found if isinstance(found, (Const, Seq)) else None
    constructor = class_member(vm, schema, "__init__")
    if type(constructor) is Function:
        given = constructor.node.args
        for parameter, default in zip(given.args[::-1], given.defaults[::-1], strict=False):
            if parameter.arg == name and isinstance(default, ast.Constant):
                return Const(default.value)
    return None


def has_attribute(vm: Machine, owner: Value, name: str) -> bool | None:
    if type(owner) is Instance and owner.kind is not None:
        value = owner.slots.get(name)
        if type(value) is Choice or (type(value) is Unknown and "absent" in (value.derived or ())):
            return None
        return True if value is not None or class_member(vm, owner.kind, name) else None
    if type(owner) is Unknown and owner.schema is not None:
        return True if _configured_default(vm, owner.schema, name) else None
    if type(owner) is Layer and name in owner.operation.weights:
        return True
    if name == "inplace" and module_methods.has_flag(owner):
        return True
    return None


def set_attribute(vm: Machine, owner: Value, name: str, value: Value) -> None:
    if weights.is_module(usual(value)) or (type(value) is Unknown and value.pending):
        module_methods.add_child(vm, owner, name, value)
    if type(owner) is Choice:
        for _, each in vm.paths.live(owner):
            set_attribute(vm, each, name, value)
    elif type(owner) is Tensor:
        methods.set_attribute(vm, owner, name, value)
    elif setter := special_methods.setter_of(vm, owner, name):
        vm.call(setter, [owner, value], {})
    elif isinstance(owner, Object):
        layer = owner.base if type(owner) is Instance else owner
        if type(layer) is Layer and type(value) is Tensor and name in layer.operation.weights:
            layer.weights[name] = value
        vm.paths.store(owner, name, value)
    elif type(owner) is Class and type(value) is Function:
        vm.built.patches[owner, name] = value
    elif type(owner) is Unknown and owner.option is None:
        owner.derived = {**(owner.derived or {}), name: value}
        if owner.origin == ARGUMENT:
            absorb(vm, owner, [value])
