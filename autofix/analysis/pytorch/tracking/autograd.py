"""`backward()`, optimizers, custom Functions and checkpoints."""

import ast
from functools import partial

from autofix.analysis.domain.frames import Args, Frame, Kwargs
from autofix.analysis.domain.graph import (
    TENSOR,
    History,
    Node,
    Role,
    ancestors,
    leading_to,
    sharing,
)
from autofix.analysis.domain.torch_values import Mode, Optimizer, Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    ASSUMED,
    FRESH,
    NO,
    NO_CALLS,
    NONE,
    STATE,
    YES,
    Choice,
    Class,
    Const,
    Function,
    Instance,
    Seq,
    Site,
    Unknown,
    Value,
    constant,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.platforms import oldest_release
from autofix.analysis.pytorch.basics.roles import role_of_model, role_of_optimizer
from autofix.analysis.pytorch.basics.tensors import (
    derived_result,
    held,
    new_tensor,
    nodes_of,
    promote,
    sureness,
    tensors_of,
)
from autofix.analysis.pytorch.tracking import freed
from autofix.analysis.pytorch.tracking.writes import write

SAVED, DIRTY = "saved_tensors", "dirty_tensors"


def backward(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    loss = args[0] if args else kwargs.get("tensors") or kwargs.get("outputs") or NONE
    flags = [kwargs.get("retain_graph"), kwargs.get("create_graph"), *args[2:4]]
    retain = any(constant(flag) is True for flag in flags)
    vm.graph.gradients_have_graphs |= _may_be_true(kwargs.get("create_graph"))
    vm.graph.backward_calls += 1
    vm.demand.retains_a_graph |= retain
    # Such a loss has a graph, all of it in unresolved code.
    if retain and type(loss) is Unknown and not loss.nodes and not loss.tensor:
        loss.grad, loss.nodes = ASSUMED, (Node([], is_unresolved=True),)
    start, inputs = _start_of(loss), kwargs.get("inputs", NONE)
    only = None if inputs is NONE else _confined(vm, start, inputs)
    where, nodes = (vm.site, vm.frame, vm.loop.running), {start}
    for each in start.parents:
        nodes |= vm.graph.backward(
            [each], vm.paths.path_condition | each.path_condition, retain, where, only
        )
    # A flow's `backward` has a result, and is no pass.
    if isinstance(vm.frame.statement, (ast.Expr, ast.Return)):
        this = freed.note_pass(vm, start, nodes, _frees(vm, flags))
        vm.graph.last_retained = this if retain else None
    return NONE


def _start_of(losses: Value) -> Node:
    return Node(
        [
            Node(list(nodes_of(found)), None, path_condition)
            for path_condition, found in held(losses, 1)
        ]
    )


def _frees(vm: Machine, flags: list[Value | None]) -> bool:
    is_open = any(each.arg is None for each in getattr(vm.node, "keywords", ()))
    return not is_open and not any(map(_may_be_true, flags))


def _confined(vm: Machine, start: Node, inputs: Value) -> set[Node]:
    """`backward(inputs=...)` runs only the part of the graph that leads to those."""
    ends = {node for _, found in held(inputs, 2) for node in nodes_of(found)}
    # The weights of an unresolved model or optimizer go by its name.
    given = [each.value for each in getattr(vm.node, "keywords", ()) if each.arg == "inputs"]
    for node in (node for each in given for node in ast.walk(each)):
        if isinstance(node, ast.Attribute) and node.attr in ("param_groups", "parameters"):
            role = role_of_optimizer(node.value)
            weight = vm.built.unseen_weights.get(
                role_of_model(node.value) if role is None else role
            )
            ends.update(nodes_of(weight or NONE))
    return _between(start, ends) | {each for each in ends if each.leaf}


def _may_be_true(flag: Value | None) -> bool:
    return flag is not None and not (type(flag) is Const and not flag.value)


def gradient_of(vm: Machine, tensor: Tensor) -> Tensor:
    """`tensor.grad`."""
    tensor.storage.gradient_wanted = True
    gradient = new_tensor(vm, tensor.dtype)
    if vm.graph.gradients_have_graphs:
        gradient.history = History(YES, Node(list(nodes_of(tensor))))
        gradient.history.second_order = True
    gradient.storage.origin = STATE
    return gradient


def saved_tensors_hooks(vm: Machine, pack: Value) -> Value:
    probe = new_tensor(vm)
    packed = vm.call(pack, [probe], {})
    is_copy = type(packed) is Tensor and probe.storage not in sharing(packed.storage)
    return Mode(copies_saves=is_copy)


def gradients(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """`torch.autograd.grad` runs only the part of the graph between its outputs and inputs."""
    outputs = args[0] if args else kwargs.get("outputs", NONE)
    inputs = args[1] if args[1:] else kwargs.get("inputs", NONE)
    start = _start_of(outputs)
    ends = {node for _, found in held(inputs, 2) for node in nodes_of(found)}
    creates = _may_be_true(kwargs.get("create_graph"))
    for _, found in held(inputs, 2):
        if type(found) is Tensor:
            found.storage.gradient_wanted = True
    retain = creates or constant(kwargs.get("retain_graph")) is True
    vm.graph.backward_calls += not creates
    where = vm.site, vm.frame, vm.loop.running
    nodes = vm.graph.backward(
        [start], vm.paths.path_condition, retain, where, _between(start, ends)
    )
    flags = [kwargs.get("retain_graph"), kwargs.get("create_graph"), *args[3:5]]
    freed.note_pass(vm, start, nodes, _frees(vm, flags))
    if not creates:
        detached = Unknown(origin=FRESH)
        detached.graphless = True
        return detached
    count = len(inputs.slots) if type(inputs) is Seq else 1 if sureness(inputs) == TENSOR else 2
    sources = [outputs] if any(each.parents for each in start.parents) else [outputs, inputs]
    made = [promote(vm, derived_result(vm, sources), TENSOR) for _ in range(count)]
    for each in made:
        each.history.second_order = True
    return vm.seq("tuple", list(made), sureness(inputs) < TENSOR and getattr(inputs, "open", True))


def _between(start: Node, ends: set[Node]) -> set[Node]:
    """The nodes that have to run for the gradients of the ends."""
    graph = ancestors([start])
    return leading_to((each for each in graph if not ends.isdisjoint(each.parents)), graph)


def step(vm: Machine, optimizer: Optimizer) -> None:
    vm.demand.outside_writes |= not optimizer.weights and not vm.demand.behind_updates
    vm.demand.note_update(NO_CALLS, vm.paths.path_condition)
    for weight in optimizer.weights:
        if weight.history.has_gradient:
            write(vm, weight, ALWAYS, "step", "step")


def clear_gradients(vm: Machine, cleared: list[Tensor], args: Args, kwargs: Kwargs) -> None:
    """Since torch 2.0 `zero_grad` sets them to None, and a step passes over such a weight."""
    flag = args[0] if args else kwargs.get("set_to_none")
    if oldest_release(vm) >= (2, 0) if flag is None else constant(flag) is True:
        for history in (each.history for each in cleared):
            history.has_gradient &= not vm.paths.path_condition <= history.gradient_condition


def is_function_class(kind: Class) -> bool:
    return any(n.startswith("torch.autograd.") and n.endswith("Function") for n in kind.external)


def apply_function(vm: Machine, kind: Class, args: Args, kwargs: Kwargs) -> Value:
    """`forward` runs without a graph. What it hands to `ctx` is saved by one node."""
    node, operands = vm.node, vm.operands
    context = vm.instance()
    context.slots[SAVED], context.slots[DIRTY] = vm.seq("list", []), vm.seq("list", [])
    setup = vm.attribute(kind, "setup_context")
    enabled, vm.mode.grad_enabled = vm.mode.grad_enabled, False
    forward = vm.attribute(kind, "forward")
    result = vm.call(forward, args if type(setup) is Function else [context, *args], kwargs)
    if type(setup) is Function:
        vm.call(setup, [context, vm.seq("tuple", args), result], {})
    vm.mode.grad_enabled, vm.node, vm.operands = enabled, node, operands
    inputs = [t for each in args for _, t in tensors_of(vm, each) if t.storage.kind == TENSOR]
    grad = max((each.history.grad for each in inputs), default=NO) if enabled else NO
    if not grad:
        return result
    made = Node([parent for each in inputs for parent in nodes_of(each)])
    given = {each.storage for each in inputs}
    dirty = {each.storage for _, each in tensors_of(vm, context.slots[DIRTY])}
    for path_condition, tensor in tensors_of(vm, context.slots[SAVED], TENSOR):
        role: Role = "input" if tensor.storage in given - dirty else "output"
        if not vm.mode.copies_saves:
            vm.graph.save(made, vm.save_event(tensor, grad, kind.name, role, path_condition))
    method = vm.attribute(kind, "backward")
    if type(method) is Function and made.saves and method.facts.writes:
        made.backward = partial(_run_backward, vm, method, context, vm.frame, node)

    def attach(value: Value) -> Value:
        if type(value) is Choice:
            return vm.each(value, attach)
        if type(value) is Seq:
            return vm.seq(value.kind, [attach(each) for each in value.slots])
        found = tensors_of(vm, value)
        if not found:
            return value
        output = found[0][1].alias()
        output.history = History(grad, made)
        if output.storage in given - dirty:
            output.refusal = vm.site, kind.name, len(output.storage.writes)
        return output

    return attach(result)


def _run_backward(
    vm: Machine, method: Function, context: Instance, frame: Frame, call: ast.expr | ast.stmt
) -> None:
    """Its writes to saved tensors invalidate other saves of them, and its own for a second pass."""
    saved = {tensor.storage for _, tensor in tensors_of(vm, context.slots[SAVED])}
    outer = vm.frame, vm.node, vm.operands, vm.mode.grad_enabled
    vm.frame, vm.node, vm.operands, vm.mode.grad_enabled = frame, call, [], False
    since = len(vm.graph.writes)
    gradients: Args = [new_tensor(vm) for _ in method.node.args.args[1:]]
    vm.call(method, [context, *gradients], {})
    vm.frame, vm.node, vm.operands, vm.mode.grad_enabled = outer
    for event in vm.graph.writes[since:]:
        if event.tensor.storage in saved and event.frame.function is method:
            event.effects.without_grad = event.effects.cuts_graph = False


def checkpoint(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """The function runs again during backward, from inputs that are saved."""
    if not args:
        return Unknown()
    node, operands, graph = vm.node, vm.operands, vm.graph
    options = ("use_reentrant", "preserve_rng_state", "context_fn", "determinism_check", "debug")
    unchecked = constant(kwargs.get("use_reentrant")) is False
    first_save = len(graph.saves)
    result = vm.call(args[0], args[1:], {k: v for k, v in kwargs.items() if k not in options})
    vm.node, vm.operands = node, operands
    for save in graph.saves[first_save:]:
        save.unchecked = unchecked
        if unchecked:
            # The second run stops at the last save, before any write that follows it.
            save.invalidated = [
                pair for pair in save.invalidated if pair[1].saves_before < len(graph.saves)
            ]
        if save.role != "weight" and save in save.tensor.storage.saves:
            save.tensor.storage.saves.remove(save)
    outputs = [t for _, t in held(result, 1) if type(t) is Tensor and t.history.node]
    saves_inputs = vm.mode.grad_enabled and not vm.mode.copies_saves
    if outputs and saves_inputs and (made := outputs[0].history.node) is not None:
        for path_condition, tensor in (
            found for each in args[1:] for found in tensors_of(vm, each)
        ):
            grad = outputs[0].history.grad
            graph.save(made, vm.save_event(tensor, grad, "checkpoint", "input", path_condition))
    return result


def through_backward_hook(vm: Machine, value: Value, hook: Site) -> Value:
    """A full backward hook hands out views of a module's tensors, which may not be written."""
    if type(value) is not Tensor or not value.history.grad or not vm.mode.grad_enabled:
        return value
    wrapped = value.alias()
    wrapped.history = History(value.history.grad, value.history.node)
    wrapped.refusal = hook, "register_full_backward_hook", len(value.storage.writes)
    return wrapped
