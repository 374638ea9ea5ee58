"""torch's own modules: building them, calling them, and the methods that every module has."""

import ast
from collections.abc import Callable

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    FALSE,
    NONE,
    STATE,
    TRUE,
    Const,
    Dict,
    Method,
    Object,
    Perhaps,
    Seq,
    Unknown,
    Value,
    constant,
    usual,
)
from autofix.analysis.execution.branches import choose, decide, under
from autofix.analysis.execution.machine import NEXT, Machine
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import make_leaf, new_tensor, tensors_of
from autofix.analysis.pytorch.models import foreign_layers, sizes
from autofix.analysis.pytorch.models.module_methods import MODULE_METHODS
from autofix.analysis.pytorch.ops.iteration import items_of, visible
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.tracking.autograd import through_backward_hook
from autofix.optable.table import Operation, operation


def construct(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value | None:
    """`torch.nn.<name>(...)`, or None if there is no such layer."""
    if name == "Sequential":
        named = args[0] if len(args) == 1 and type(args[0]) is Dict else None
        made = vm.seq(name, list(named.slots.values()) if named else list(args))
        made.fields = {key: position for position, key in enumerate(named.slots)} if named else None
        if not vm.loading:
            vm.built.sequentials.append((made, vm.frame, vm.node))
        return made
    if name in weights.MODULE_CONTAINERS:
        return vm.seq(name, *items_of(vm, args[0])) if args else vm.seq(name, [])
    entry = operation("nn." + name)
    if entry is None:
        return None
    options = dict(zip(entry.constructor, args, strict=False)) | kwargs
    vm.built.made_flagged_layer |= bool(constant(options.get("inplace")) or options.get("max_norm"))
    return Layer(vm.paths.clock, options, entry, vm.site)


def call_layer(vm: Machine, layer: Layer, args: Args, kwargs: Kwargs) -> Value:
    layer.called = True
    if "Dropout" in layer.operation.name:
        return dropout(vm, layer.operation, args, kwargs, layer)
    return sizes.noted(vm, layer, apply(vm, layer.operation, args, kwargs, layer))


def with_hooks(vm: Machine, module: Object, args: Args, forward: Callable[[Args], Value]) -> Value:
    hook = module.hooked
    args = [through_backward_hook(vm, each, hook) for each in args] if hook else args
    result = forward(args)
    for function in module.forward_hooks:
        replaced = vm.call(function, [module, vm.seq("tuple", args), result], {})
        result = result if replaced is NONE else replaced
    return through_backward_hook(vm, result, hook) if hook else result


def dropout(
    vm: Machine, entry: Operation, args: Args, kwargs: Kwargs, layer: Layer | None
) -> Value:
    """With `p=0`, or outside training, dropout returns its input untouched."""
    given = dict(zip(entry.forms[0].params, args, strict=False)) | kwargs
    settings = layer.slots if layer else given
    source = given.get("input")
    if source is None:
        return Unknown()
    if not vm.mode.training or constant(settings.get("training")) is False:
        return source
    rate = settings.get("p", TRUE)
    if constant(settings.get("inplace")) is not True:
        # A rate that is merely 0 by default is meant to be set, and then the result is a copy.
        if type(rate) is Const and not rate.value:
            return source
        result = apply(vm, entry, args, kwargs, layer)
        if type(result) is Tensor:
            _may_share(vm, result, source)  # As it does in evaluation.
        return result
    active = decide(vm, rate) if type(rate) is Const or constant(rate) == 0 else True
    return choose(vm, active, lambda: apply(vm, entry, args, kwargs, layer), lambda: source)


def _may_share(vm: Machine, result: Tensor, source: Value) -> None:
    found = tensors_of(vm, source)
    if found:
        result.storage.perhaps_of = found[0][1]


def call_sequential(vm: Machine, sequence: Seq, value: Value) -> Value:
    # The running value lives in a scope, so that optional layers merge as branches do.
    state = Scope(vm.frame.scope.module, None, vm.paths.clock)
    state.slots["value"] = value
    node, operands = vm.node, vm.operands

    def run(layer: Value) -> int:
        vm.node, vm.operands = node, operands
        result = vm.call(layer, given := [state.slots["value"]], {})
        if type(result) is Unknown and type(node) is ast.Call:
            foreign_layers.note_call(vm, node, layer, given, {}, result)
        vm.paths.store(state, "value", result)
        return NEXT

    for item in visible(vm, sequence):
        if type(item) is Perhaps:
            under(vm, item.path_condition, lambda layer=item.value: run(layer))  # type: ignore[misc]
        else:
            run(item)
    return state.slots["value"]


def layer_attribute(vm: Machine, layer: Layer, name: str) -> Value:
    if name in layer.operation.weights and (name not in layer.slots or name == "bias"):
        absent = name == "bias" and constant(layer.slots.get(name)) is False
        return NONE if absent else weights.weight_of(vm, layer, name)
    if name in layer.slots:
        return layer.slots[name]
    if name == "forward" or name in MODULE_METHODS:
        return Method(layer, name)
    if name == "inplace":
        return FALSE
    return TRUE if name == "training" else Unknown(origin=STATE)


def parameter(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """`nn.Parameter(data)`."""
    data = tensors_of(vm, args[0]) if args else []
    made = new_tensor(vm, data[0][1].dtype if data else None)
    made.storage.parameter, made.storage.origin = True, STATE
    trainable = usual(args[1] if args[1:] else kwargs.get("requires_grad", TRUE))
    return make_leaf(made, constant(trainable) is True)
