"""The parameters and submodules that a module holds."""

from collections.abc import Iterator

from autofix.analysis.domain.graph import TENSOR, History, Storage
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    NO,
    STATE,
    Choice,
    Class,
    Dict,
    Instance,
    Perhaps,
    Seq,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import make_leaf

MODULE_CONTAINERS = ("Sequential", "ModuleList", "ParameterList")


def weight_of(vm: Machine, layer: Layer, name: str) -> Tensor:
    weight = layer.weights.get(name)
    if weight is None:
        assigned = layer.slots.get(name)
        if type(assigned) is Tensor:
            return assigned
        storage = Storage(TENSOR, STATE, layer.site, ())
        storage.parameter = True
        weight = Tensor(storage, History(NO, None), "float32")
        layer.weights[name] = make_leaf(weight, True)
    return weight


def is_module_class(kind: Class) -> bool:
    """Any base from `torch.nn`, or a base without source under a class that has a `forward`."""
    if any(name.startswith(("torch.nn.", "torch.jit.")) for name in kind.external):
        return True
    foreign = any(not name.startswith(("builtins.", "torch.", "abc.")) for name in kind.external)
    return foreign and any("forward" in (each.body.bindings or ()) for each in kind.mro)


def is_module(value: Value) -> bool:
    if type(value) is Instance:
        return value.kind is not None and is_module_class(value.kind)
    return type(value) is Layer or (type(value) is Seq and value.kind in MODULE_CONTAINERS)


def members(value: Value) -> Iterator[Value]:
    """What a module or container holds directly, on any path."""
    if type(value) is Instance and value.base is not None:
        yield from [value.base] if type(value.base) is Layer else members(value.base)
    if type(value) is Seq:
        children = list(value.slots)
    else:
        children = list(value.slots.values()) if isinstance(value, (Instance, Dict)) else []
    for child in children:
        item = child.value if type(child) is Perhaps else child
        yield from (each for _, each in item.alternatives) if type(item) is Choice else [item]


def descendants(root: Value) -> list[Value]:
    """The module itself, the modules below it, and their tensors."""
    found, pending = {root: None}, [root]
    while pending:
        for member in members(pending.pop()):
            if member not in found and (is_module(member) or isinstance(member, (Dict, Tensor))):
                found[member] = None
                pending.append(member)
    return list(found)


def parameters(vm: Machine, module: Value) -> list[Tensor]:
    found: list[Tensor] = []
    for each in descendants(module):
        if type(each) is Layer:
            found += [weight_of(vm, each, name) for name in each.operation.weights]
        elif type(each) is Tensor and each.storage.parameter:
            found.append(each)
        if vm.built.unseen_weights:
            found += filter(None, map(vm.built.unseen_weights.get, members(each)))
    return found
