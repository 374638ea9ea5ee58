"""Calling things: functions, classes, modules, and what is known only by name."""

import ast
from functools import partial

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Frame, Kwargs
from autofix.analysis.domain.graph import MAYBE
from autofix.analysis.domain.scopes import Scope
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
    Layer,
    Method,
    Mode,
    Optimizer,
    Partial,
    Perhaps,
    Seq,
    Tensor,
    Unknown,
    Value,
    usual,
)
from autofix.analysis.execution.machine import NEXT, Machine
from autofix.analysis.limits import (
    MAX_DEPTH,
    MAX_IDLE_WORK,
    MAX_RECURSION,
    PLAIN_ENTRIES,
    SAMPLE,
)
from autofix.analysis.python import builtins, containers, decorators, demand, summaries
from autofix.analysis.python.definitions import class_member, fields_of, is_record
from autofix.analysis.python.signatures import Signature
from autofix.analysis.pytorch import (
    autograd,
    conversions,
    functions,
    layers,
    methods,
    module_methods,
    optimizers,
    replicas,
    weights,
)
from autofix.analysis.pytorch.iteration import by_position
from autofix.analysis.pytorch.operations import apply
from autofix.analysis.pytorch.tensors import (
    OF_TORCH,
    new_or_same,
    nodes_of,
    opaque_result,
    promote,
    some_of_torch,
)
from autofix.optable.table import operation

# Stands for `**mapping` with keys that are not known.
MORE_KEYWORDS = "**"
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
            return _once_more(vm, method, [*args, *kwargs.values()])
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
    """A layer or a class of layers that the root takes as an argument."""
    if type(callee.default) in (Const, type(None)):
        unknown = demand.skip(vm, [*args, *kwargs.values()], frozenset({demand.CALLERS_CHOICE}))
        if len(args) == 1 and type(args[0]) is Tensor:
            promote(vm, unknown, MAYBE).memory.perhaps_of = args[0]  # It may be `nn.Identity`.
        return unknown
    result = call(vm, usual(callee), args, kwargs)
    if isinstance(result, (Layer, Instance)):
        result.replaceable = True
    return result


def _noting_choice(module: Layer | Instance, result: Value) -> Value:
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
    if isinstance(receiver, (Instance, Layer)):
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
    if not weights.is_module_class(kind):
        method = class_member(vm, kind, "__call__")
        return call(vm, method, [instance, *args], kwargs) if method else opaque_result(vm, args)
    forward = partial(call, vm, vm.attribute(instance, "forward"), kwargs=kwargs)
    return layers.with_hooks(vm, instance, args, forward)


def instantiate(vm: Machine, kind: Class, args: Args, kwargs: Kwargs) -> Value:
    instance = Instance(kind, vm.paths.clock)
    if is_record(kind):
        instance.slots.update(zip(fields_of(kind), args, strict=False))
        instance.slots.update(kwargs)
        if any(name.endswith("NamedTuple") for name in kind.external):
            instance.base = vm.seq("tuple", [vm.attribute(instance, n) for n in fields_of(kind)])
        return instance
    constructor = class_member(vm, kind, "__init__")
    if type(constructor) is not Function:
        _initialise_base(vm, instance, args, kwargs)
    elif _is_too_deep(vm, constructor, None):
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


def _is_too_deep(vm: Machine, function: Function, receiver: Value | None) -> bool:
    """A method that calls itself on another object, as nested blocks do, is no recursion."""
    if vm.frame.depth >= MAX_DEPTH:
        vm.work.cut_short = True
        return True
    frame: Frame | None = vm.frame
    active = 0
    while frame is not None:
        if frame.function is not None and frame.function.node is function.node:
            active += type(receiver) is not Instance or frame.receiver is receiver
        frame = frame.parent
    return active >= MAX_RECURSION


def call_function(vm: Machine, function: Function, args: Args, kwargs: Kwargs) -> Value:
    if function.binding == "contextmanager":
        return _context_mode(function)
    work, entries = vm.work, vm.work.entered.get(function.node, 0)
    if _is_too_deep(vm, function, args[0] if args and function.owner else None):
        return _once_more(vm, function, [*args, *kwargs.values()])
    if (work.idle.get(function.node) or 0) > MAX_IDLE_WORK:
        key = Signature(vm, function, args, kwargs, numbers=False).key
        if key in work.idle_calls:
            work.exhausted = True
            return _once_more(vm, function, [*args, *kwargs.values()])
        work.idle_calls.add(key)
    if entries < (SAMPLE if vm.frame.in_constructor else PLAIN_ENTRIES) or not work.summarises:
        return _enter(vm, function, args, kwargs)
    run = partial(_enter, vm, function, args, kwargs)
    result = summaries.summarised(vm, function, args, kwargs, run)
    return result or _once_more(vm, function, [*args, *kwargs.values()])


def _enter(vm: Machine, function: Function, args: Args, kwargs: Kwargs) -> Value:
    node, paths = function.node, vm.paths
    vm.work.entered[node] = vm.work.entered.get(node, 0) + 1
    vm.work.calls.append(function)
    scope = Scope(function.scope.module, function.scope, paths.clock, function.name + ".<locals>.")
    outer = vm.frame, vm.node, vm.operands, vm.mode.grad_enabled, paths.guard
    frame = vm.frame = Frame(scope, function, vm.frame, vm.site)
    frame.entry_guard, frame.given = paths.guard, [*args, *kwargs.values()] if kwargs else args
    frame.operands = vm.operands
    frame.following = outer[0].following or outer[1] in vm.demand.demanded
    if function.owner is not None and args and function.binding != "staticmethod":
        frame.receiver = args[0]
    name = getattr(node, "name", "")
    frame.in_constructor |= name == "__init__" and not frame.in_forward
    frame.in_forward |= name == "forward"
    vm.mode.grad_enabled &= not function.without_grad
    inference, vm.mode.inference = vm.mode.inference, function.inference or vm.mode.inference
    budget, changes = vm.work.budget, vm.graph.changes
    try:
        _bind(vm, node.args, by_position(vm, args) if Perhaps in map(type, args) else args, kwargs)
        if isinstance(node, ast.Lambda):
            return vm.eval(node.body)
        if vm.run(node.body) == NEXT:
            frame.results.append((paths.guard - frame.entry_guard, NONE))
    finally:
        vm.frame, vm.node, vm.operands, vm.mode.grad_enabled, paths.guard = outer
        vm.mode.inference = inference
    if (idle := vm.work.idle.get(node, 0)) is not None:
        is_idle = vm.graph.changes == changes and not (frame.in_constructor or frame.in_forward)
        vm.work.idle[node] = idle + budget - vm.work.budget if is_idle else None
    if frame.yields is not None:
        return vm.seq("list", frame.yields, True)
    return paths.join(frame.results) or Unknown()


def _once_more(vm: Machine, function: Function, inputs: Args) -> Value:
    """A call past the limits."""
    if function.node not in vm.work.entered or not vm.frame.in_forward:
        return opaque_result(vm, [function, *inputs], may_learn=True)
    return new_or_same(vm, inputs)


def _context_mode(function: Function) -> Value:
    """A context manager of the user's counts as `no_grad` if it mentions that."""
    return Mode(grad=False) if guesses.switches_autograd_off(function.facts) else Unknown()


def _bind(vm: Machine, signature: ast.arguments, args: Args, kwargs: Kwargs) -> None:
    slots = vm.frame.scope.slots
    positional = signature.posonlyargs + signature.args if signature.posonlyargs else signature.args
    for parameter, value in zip(positional, args, strict=False):
        slots[parameter.arg] = value
    rest = dict(kwargs)
    more = rest.pop(MORE_KEYWORDS, None)
    unfilled: list[tuple[ast.arg, ast.expr | None]] = []
    if len(args) < len(positional):
        defaults = [None] * (len(positional) - len(signature.defaults)) + signature.defaults
        unfilled += list(zip(positional, defaults, strict=True))[len(args) :]
    unfilled += zip(signature.kwonlyargs, signature.kw_defaults, strict=True)
    for parameter, default in unfilled:
        if parameter.arg in rest:
            slots[parameter.arg] = rest.pop(parameter.arg)
        else:
            slots[parameter.arg] = vm.eval(default) if default else Unknown()
    if signature.vararg:
        slots[signature.vararg.arg] = vm.seq("tuple", args[len(positional) :])
    if signature.kwarg:
        slots[signature.kwarg.arg] = extra = vm.mapping(rest)
        extra.open = more is not None
