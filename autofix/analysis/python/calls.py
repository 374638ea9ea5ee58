"""Calling things: functions, classes, modules, and what is known only by name."""

import ast
from functools import partial

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import MAYBE
from autofix.analysis.domain.torch_values import Layer, Mode, Optimizer, Tensor
from autofix.analysis.domain.values import (
    ARGUMENT,
    NONE,
    Choice,
    Class,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Method,
    Object,
    Partial,
    Perhaps,
    Seq,
    Unknown,
    Value,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.python import builtins, containers, decorators, demand, special_methods
from autofix.analysis.python.definitions import class_member, fields_of, is_record
from autofix.analysis.python.invocation import MORE_KEYWORDS, call_function, is_too_deep, once_more
from autofix.analysis.pytorch import functions
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import (
    OF_TORCH,
    new_or_same,
    nodes_of,
    opaque_result,
    promote,
    some_of_torch,
)
from autofix.analysis.pytorch.models import layers, module_methods, optimizers, replicas
from autofix.analysis.pytorch.ops import conversions, methods
from autofix.analysis.pytorch.ops.iteration import by_position
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.tracking import autograd
from autofix.optable.table import operation

# Under this key, an object whose constructor was nested too deeply has its class.
_UNBUILT = "class"


def call(vm: Machine, callee: Value, args: Args, kwargs: Kwargs) -> Value:
    if type(callee) is Partial:
        merged = callee.kwargs | kwargs if callee.kwargs else kwargs
        return call(vm, callee.function, callee.args + args, merged)
    if type(callee) is Function or type(callee) is Class:
        if vm.demand.enabled and demand.can_skip(vm, callee, args, kwargs):
            vm.demand.skipped_calls = True
            return demand.skip(vm, [*args, *kwargs.values()], frozenset({vm.node}))
        if isinstance(callee, Class):
            return instantiate(vm, callee, args, kwargs)
        if callee.decorators and (wrapper := decorators.applied(vm, callee)):
            return call(vm, wrapper, args, kwargs)
        return call_function(vm, callee, args, kwargs)
    if vm.built.replicas and callee in vm.built.replicas:
        return replicas.call(vm, vm.built.replicas[callee], args, kwargs)
    if type(callee) is Instance:
        return _noting_choice(callee, _call_instance(vm, callee, args, kwargs))
    if type(callee) is Choice:
        callables = [pair for pair in callee.alternatives if type(pair[1]) is not Const]
        possible = Choice(callables)
        return vm.each(possible, lambda each: call(vm, each, args, kwargs))
    if type(callee) is Unknown and callee.option is not None:
        if callee.default is not None or "." not in callee.option:
            return _call_option(vm, callee, args, kwargs)
    if MORE_KEYWORDS in kwargs:
        kwargs = {name: value for name, value in kwargs.items() if name != MORE_KEYWORDS}
    if type(callee) is External:
        return _call_external(vm, callee.name, args, kwargs)
    if type(callee) is Method:
        return _call_method(vm, callee.receiver, callee.name, args, kwargs)
    if type(callee) is Layer:
        forward = partial(layers.call_layer, vm, callee, kwargs=kwargs)
        return _noting_choice(callee, layers.with_hooks(vm, callee, args, forward))
    if type(callee) is Seq and args:
        return layers.call_sequential(vm, callee, args[0])
    if type(callee) is Mode and args:
        return args[0]
    if args and type(args[0]) is Optimizer and _method_name(vm.node) == "step":
        autograd.step(vm, args[0])  # As a gradient scaler does.
    receiver = (callee.derived or {}).get("receiver") if type(callee) is Unknown else None
    inputs = [receiver or NONE, *args, *kwargs.values()]
    if type(receiver) is Unknown and receiver.origin == ARGUMENT and vm.frame.in_forward:
        if _method_name(vm.node) in ("update", "append", "extend"):
            containers.absorb(vm, receiver, inputs[1:])
    if _method_name(vm.node) in methods.DESCRIPTIONS and not args[1:]:
        return opaque_result(vm, inputs, may_learn=True) if not _is_plain(callee) else Unknown(True)
    if _is_plain(callee):
        opaque_result(vm, inputs)
        return Unknown(True)
    if type(callee) is Unknown and callee.pending:
        return demand.skip(vm, inputs, callee.pending)
    if type(callee) is Unknown and OF_TORCH in (callee.derived or ()):
        is_built = vm.frame.in_constructor or not args
        return some_of_torch() if is_built else new_or_same(vm, [*args, *kwargs.values()])
    if type(callee) is Unknown and type(kind := (callee.derived or {}).get(_UNBUILT)) is Class:
        if type(method := class_member(vm, kind, "forward")) is Function:
            return once_more(vm, method, [*args, *kwargs.values()])
    result = opaque_result(vm, inputs, may_learn=True)
    if type(receiver) is Unknown and _method_name(vm.node) in conversions.MOVES:
        result.is_data = receiver.is_data
    return result


def _is_plain(value: Value) -> bool:
    return type(value) is Unknown and value.plain


def _method_name(node: ast.AST) -> str:
    callee = node.func if isinstance(node, ast.Call) else None
    return callee.attr if isinstance(callee, ast.Attribute) else ""


def _call_option(vm: Machine, callee: Unknown, args: Args, kwargs: Kwargs) -> Value:
    """A layer or a class of layers that the entry point takes as an argument."""
    if type(callee.default) in (Const, type(None)):
        unknown = demand.skip(vm, [*args, *kwargs.values()], frozenset({demand.CALLERS_CHOICE}))
        if len(args) == 1 and type(args[0]) is Tensor:
            promote(vm, unknown, MAYBE).storage.perhaps_of = args[0]  # It may be `nn.Identity`.
        return unknown
    result = call(vm, usual(callee), args, kwargs)
    if isinstance(result, Object):
        result.replaceable = True
    return result


def _noting_choice(module: Object, result: Value) -> Value:
    if module.replaceable:
        demand.mark([result], frozenset({demand.CALLERS_CHOICE}))
    return result


def _call_external(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    library = name.partition(".")[0]
    if library == "torch" and not name.endswith("Dict"):
        if name.endswith(".__init__") and args and type(args[0]) is Instance:
            return _initialise_base(vm, args[0], args[1:], kwargs)
        return functions.call(vm, name, _settled(vm, name, args), kwargs)
    if library == "numpy":
        return functions.call_numpy(vm, name, args, kwargs)
    if library == "einops":
        return functions.call_einops(vm, name, args, kwargs)
    return builtins.call(vm, name, args, kwargs)


def _settled(vm: Machine, name: str, args: Args) -> Args:
    """Only `Sequential` can take an argument that is there on some paths alone."""
    keeps = name.endswith("Sequential") or Perhaps not in map(type, args)
    return args if keeps else by_position(vm, args)


def _call_method(vm: Machine, receiver: Value, name: str, args: Args, kwargs: Kwargs) -> Value:
    if type(receiver) is Tensor:
        return methods.call(vm, receiver, name, args, kwargs)
    if type(receiver) is Choice:
        entry = operation("Tensor." + name)
        if entry is not None:
            return apply(vm, entry, [receiver, *args], kwargs)
    if type(receiver) is Seq:
        return containers.sequence_method(vm, receiver, name, args, kwargs)
    if type(receiver) is Dict:
        return containers.dict_method(vm, receiver, name, args, kwargs)
    if type(receiver) is Class:
        return autograd.apply_function(vm, receiver, args, kwargs)
    if type(receiver) is Optimizer:
        if name == "step":
            for closure in args:
                call(vm, closure, [], {})
            autograd.step(vm, receiver)
        elif name == "zero_grad":
            autograd.clear_gradients(vm, receiver.weights, args, kwargs)
        return Unknown()
    if type(receiver) is Layer and name == "forward":
        return layers.call_layer(vm, receiver, args, kwargs)
    if type(receiver) is Instance and name == "__call__":
        return _call_module(vm, receiver, args, kwargs)
    if type(receiver) is Instance and name == "__init__":
        return _initialise_base(vm, receiver, args, kwargs)
    if type(receiver) is Instance and receiver.kind is None:
        if name not in ("save_for_backward", "mark_dirty"):
            return builtins.parser_method(vm, receiver, name, args, kwargs)
        kept = receiver.slots.get(autograd.DIRTY if name == "mark_dirty" else autograd.SAVED)
        if type(kept) is Seq:
            kept.slots += args
        return NONE
    if type(receiver) is Instance and name in optimizers.LIGHTNING_METHODS:
        return optimizers.lightning_method(vm, receiver, name, args, kwargs)
    if isinstance(receiver, Object):
        return module_methods.module_method(vm, receiver, name, args, kwargs)
    if name == "backward":
        # `accelerator.backward(loss)` and `loss.backward()` alike.
        takes_loss = args and (nodes_of(args[0]) or not nodes_of(receiver))
        return autograd.backward(vm, args if takes_loss else [receiver, *args], kwargs)
    return containers.string_method(vm, receiver, name, args)


def _call_instance(vm: Machine, instance: Instance, args: Args, kwargs: Kwargs) -> Value:
    kind = instance.kind
    if kind is None:
        return opaque_result(vm, [*args, *kwargs.values()], may_learn=True)
    instance.called = True
    method = special_methods.defined(vm, instance, "__call__")
    if weights.is_module_class(kind) and not (method and decorators.matters(method.facts)):
        return _call_module(vm, instance, args, kwargs)
    return call(vm, method, [instance, *args], kwargs) if method else opaque_result(vm, args)


def _call_module(vm: Machine, module: Instance, args: Args, kwargs: Kwargs) -> Value:
    forward = partial(call, vm, vm.attribute(module, "forward"), kwargs=kwargs)
    return layers.with_hooks(vm, module, args, forward)


def instantiate(vm: Machine, kind: Class, args: Args, kwargs: Kwargs) -> Value:
    instance = vm.instance(kind)
    if is_record(kind):
        instance.slots.update(zip(fields_of(kind), args, strict=False))
        instance.slots.update(kwargs)
        if any(name.endswith("NamedTuple") for name in kind.external):
            instance.base = vm.seq("tuple", [vm.attribute(instance, n) for n in fields_of(kind)])
        special_methods.finish_record(vm, kind, instance)
        return instance
    constructor = class_member(vm, kind, "__init__")
    if type(constructor) is not Function:
        _initialise_base(vm, instance, args, kwargs)
    elif is_too_deep(vm, constructor, None, [instance]):
        unbuilt = Unknown()
        unbuilt.derived = {_UNBUILT: kind}
        return unbuilt
    else:
        named = (parameter.arg for parameter in constructor.node.args.args[1:])
        instance.arguments = dict(zip(named, args, strict=False)) | kwargs
        call_function(vm, constructor, [instance, *args], kwargs)
    vm.built.instances.append(instance)
    return instance


def _initialise_base(vm: Machine, instance: Instance, args: Args, kwargs: Kwargs) -> Value:
    """The constructor of a base without source: a layer, a container or a dict."""
    for name in instance.kind.external if instance.kind else ():
        last = name.rpartition(".")[2]
        if last in ("dict", "OrderedDict", "ModuleDict", "UserDict"):
            instance.base = containers.to_dict(vm, args, kwargs)
        elif name.startswith("torch.nn."):
            instance.base = layers.construct(vm, last, args, kwargs) or instance.base
    if instance.kind and optimizers.extends_optimizer(instance.kind):
        instance.base = optimizers.base_for(args, kwargs)
    return NONE
