"""The methods that every module has, such as `parameters`, `eval` and `register_buffer`."""

import ast
from functools import reduce

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    FALSE,
    NONE,
    STATE,
    TRUE,
    Const,
    Function,
    Instance,
    Method,
    Object,
    Partial,
    Perhaps,
    Seq,
    Site,
    Unknown,
    Value,
    constant,
    plain,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_VISITED_INSTANCES, MAX_VISITED_MODULES
from autofix.analysis.pytorch.basics import dtypes, weights
from autofix.analysis.pytorch.basics.tensors import make_leaf, opaque_result
from autofix.analysis.pytorch.models import unseen
from autofix.analysis.pytorch.tracking import autograd
from autofix.analysis.pytorch.tracking.writes import write

_RETURN_THE_MODULE = frozenset(
    "to cuda cpu float double half bfloat16 type train eval share_memory to_empty".split()
)
MODULE_METHODS = _RETURN_THE_MODULE | frozenset(
    "__getattr__ get_submodule get_buffer get_parameter "
    "parameters named_parameters modules named_modules children named_children apply zero_grad "
    "requires_grad_ register_buffer register_parameter add_module register_module "
    "register_forward_hook register_forward_pre_hook register_backward_hook load_state_dict "
    "register_full_backward_hook register_full_backward_pre_hook".split()
)
_REMOVE_HOOK, _SLOT = "remove hook", "as a slot"


def module_method(vm: Machine, module: Value, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name in ("train", "eval"):
        _set_mode(
            vm, module, FALSE if name == "eval" else next(iter([*args, *kwargs.values(), TRUE]))
        )
    elif name in ("half", "bfloat16", "double") or (
        name in ("to", "type") and _casts(vm, args, kwargs)
    ):
        vm.built.mixes_precision = True
    if name in _RETURN_THE_MODULE:
        return module
    if name in ("__getattr__", "get_submodule", "get_buffer", "get_parameter"):
        path = constant(args[0]) if args else None
        return reduce(vm.attribute, path.split("."), module) if type(path) is str else Unknown()
    if name in ("parameters", "named_parameters"):
        unseen.note_layers(vm, module)
        found = weights.parameters(vm, module)
        return _listing(vm, name, list(found), _weight_names(module) if name[0] == "n" else None)
    if name in ("children", "named_children"):
        children = [each for each in weights.members(module) if weights.is_module(each)]
        return _listing(vm, name, children, _names_in(module))
    if name in ("modules", "named_modules"):
        return _listing(vm, name, _visited(vm, module, vm.site))
    if name == "apply" and args:
        visitor = (args[0].scope.module, args[0].node) if type(args[0]) is Function else vm.site
        for each in _visited(vm, module, visitor):
            vm.call(args[0], [each], {})
        return module
    if name == "requires_grad_":
        vm.built.froze_a_model = True
        for weight in weights.parameters(vm, module):
            make_leaf(weight, constant(args[0] if args else kwargs.get(name[:-1], TRUE)) is True)
        return module
    if name.startswith("register_full_backward") and isinstance(module, Object):
        module.hooked = vm.site
    elif name == "register_forward_hook":
        if isinstance(module, Object):
            module.forward_hooks += tuple(args[:1])
            handle = vm.instance()
            handle.slots["remove"] = Partial(Method(module, _REMOVE_HOOK), args[:1], {})
            return handle
    elif name == _REMOVE_HOOK and isinstance(module, Object):
        module.forward_hooks = tuple(each for each in module.forward_hooks if each not in args)
    elif name == "zero_grad":
        autograd.clear_gradients(vm, weights.parameters(vm, module), args, kwargs)
    elif name == "load_state_dict":
        for weight in weights.parameters(vm, module):
            write(vm, weight, ALWAYS, "step", name)
    elif name.startswith(("register_", "add_")) and args:
        _register(vm, module, args[0], args[1] if args[1:] else next(iter(kwargs.values()), NONE))
    return NONE if name in MODULE_METHODS else opaque_result(vm, [module, *args, *kwargs.values()])


def _set_mode(vm: Machine, module: Value, training: Value) -> None:
    # Whoever trains the model calls `train()` after its constructor has run.
    if not vm.frame.in_constructor:
        for each in weights.descendants(module):
            if isinstance(each, Object):
                vm.paths.store(each, "training", training if type(training) is Const else TRUE)


def _casts(vm: Machine, args: Args, kwargs: Kwargs) -> bool:
    named = {dtypes.named(each) for each in (*args, *kwargs.values())} - {None, "float32"}
    return bool(named) or any("dtype" in ast.unparse(node) for node, _ in vm.operands[1:])


def _register(vm: Machine, module: Value, name: Value, value: Value) -> None:
    slot = slot_for(vm, name)
    if type(value) is Tensor:
        value.storage.origin = STATE
    else:
        add_child(vm, module, slot, value)
    if type(module) is Instance:
        vm.paths.store(module, slot, value)


def add_child(vm: Machine, module: Value, name: str, child: Value) -> None:
    """A `Sequential` runs all its submodules, and one of the same name takes the other's place."""
    sequence = module.base if type(module) is Instance else module
    if type(sequence) is not Seq:
        return
    named = sequence.fields or {}
    position = int(name) if name.isdecimal() and not named else named.get(name, len(sequence.slots))
    known = sequence.slots[position] if position < len(sequence.slots) else None
    if known is not None and type(known) is not Perhaps and sequence.born >= vm.loop.sampling:
        vm.paths.store(sequence, position, child)
    else:
        if not name.isdecimal():
            sequence.fields = named | {name: len(sequence.slots)}
        append(vm, sequence, child)


def slot_for(vm: Machine, name: Value) -> str:
    """An unknown name gets a slot of its own, where `getattr` finds it by that same value."""
    vm.paths.clock += 1
    made = Const(f"#{vm.paths.clock}")
    if type(name) is Unknown and type(constant(name)) is not str:
        name = name.derive(_SLOT, lambda: made)
    return str(constant(name if type(constant(name)) is str else made))


def computed_name(name: Value, owner: Value) -> str | None:
    slot = constant((name.derived or {}).get(_SLOT)) if type(name) is Unknown else None
    return slot if type(owner) is Instance and slot in owner.slots else None


def append(vm: Machine, sequence: Seq, value: Value) -> None:
    if sequence.born < 0:
        return
    sequence.open |= sequence.born < vm.loop.sampling
    extra = vm.paths.path_condition - sequence.path_condition
    sequence.slots.append(Perhaps(extra, value) if extra and type(value) is not Perhaps else value)


def _listing(
    vm: Machine, method: str, items: list[Value], names: dict[Value, Value] | None = None
) -> Value:
    if method.startswith("named_"):
        items = [vm.seq("tuple", [(names or {}).get(each) or plain(), each]) for each in items]
    return vm.seq("list", items)


def _weight_names(module: Value) -> dict[Value, Value]:
    """Dotted names, for the weights that are reached through plain attributes and positions."""
    found: dict[Value, Value] = {}
    pending: list[tuple[Value, str]] = [(module, "")]
    while pending:
        owner, prefix = pending.pop()
        if type(owner) is Layer:
            found |= {weight: Const(prefix + name) for name, weight in owner.weights.items()}
        for member, name in _names_in(owner).items():
            if member not in found and (type(member) is Tensor or weights.is_module(member)):
                found[member] = Const(f"{prefix}{constant(name)}")
                pending.append((member, f"{prefix}{constant(name)}."))
    return found


def _names_in(module: Value) -> dict[Value, Value]:
    if type(module) is Instance:
        return {each: Const(name) for name, each in module.slots.items()}
    if type(module) is Seq and not module.fields:
        return {each: Const(str(position)) for position, each in enumerate(module.slots)}
    return {}


def _visited(vm: Machine, module: Value, site: Site) -> list[Value]:
    """Code that visits every module treats layers of one kind alike, and may reset the others."""
    visitor, node = site
    below = weights.descendants(module)
    kinds = {each.operation: each for each in below if type(each) is Layer}
    weighted: list[Value] = [each for each in kinds.values() if each.operation.weights]
    own = [] if vm.frame.in_constructor else [each for each in below if type(each) is Instance]
    is_switched = any(
        word in name
        for word in ("inplace", "_full_backward")
        for name in visitor.facts.around(node, word).attributes
    )
    switched = filter(has_flag, below) if is_switched else ()
    return [*weighted[:MAX_VISITED_MODULES], *own[:MAX_VISITED_INSTANCES], *switched]


def has_flag(value: Value) -> bool:
    return type(value) is Layer and "inplace" in value.operation.constructor
