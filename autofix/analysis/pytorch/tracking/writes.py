"""In-place writes: which ones autograd refuses, and what is written."""

import ast
from collections.abc import Sequence

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.graph import (
    TENSOR,
    Conflict,
    Node,
    WriteEvent,
    ancestors,
    shares_storage,
    sharing,
)
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    ARGUMENT,
    ASSUMED,
    NO,
    STATE,
    YES,
    Choice,
    PathCondition,
    Site,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.tracking import refusals
from autofix.hazard import Effects, WriteForm
from autofix.index.facts import Facts, dotted


def event_here(
    vm: Machine,
    tensor: Tensor,
    form: WriteForm,
    operation: str,
    path_condition: PathCondition = ALWAYS,
) -> WriteEvent:
    control, effects = vm.paths.path_condition, Effects(without_grad=not vm.mode.grad_enabled)
    return WriteEvent(
        tensor, control | path_condition, control, form, operation, vm.site, vm.frame,
        vm.frame.statement, vm.loop.running, None, effects,
    )  # fmt: skip


def write(
    vm: Machine,
    tensor: Tensor,
    path_condition: PathCondition,
    form: WriteForm,
    operation: str,
    configured: Site | None = None,
    operand_grad: int = NO,
    operands: Sequence[Tensor] = (),
) -> WriteEvent:
    storage, control = tensor.storage, vm.paths.path_condition
    event = event_here(vm, tensor, form, operation, path_condition)
    effects, event.configured = event.effects, configured
    if effects.without_grad:
        is_graphless = all(each.graphless and not each.trained for each in sharing(storage))
        effects.cuts_graph = bool(tensor.history.grad) or not is_graphless
    if storage.pending and _is_an_update(vm, tensor, form):
        vm.demand.note_update(storage.pending, control)
    else:
        vm.demand.wanted |= storage.pending
    effects.value_has_graph, effects.graph_is_seen = operand_grad > NO, operand_grad == YES
    # `no_grad` would cut nothing here. A leaf is judged below.
    is_made_up = storage.unknown and storage.origin == STATE and operand_grad < YES
    effects.setup = is_made_up or not (tensor.history.grad or operand_grad or tensor.history.unsure)
    if storage.origin == ARGUMENT and not vm.frame.in_constructor:
        vm.demand.outside_writes = True
    if form not in ("hidden", "step"):
        if vm.mode.grad_enabled:
            _check_refusals(vm, event, operand_grad, operands)
        refusals.check_write(vm, event, operand_grad, operands)
    if storage.writes and tensor.seen == len(storage.writes):
        _continue(storage.writes[-1], event)
    vm.graph.write(event)
    return event


def _continue(earlier: WriteEvent, event: WriteEvent) -> None:
    """For a write to what an earlier one returned, in a chain of methods or the next iteration."""
    event.effects.adapts |= earlier.effects.adapts
    is_chain = earlier.statement is event.statement and earlier.loops == event.loops
    if is_chain and earlier.frame is event.frame and not event.effects.setup:
        earlier.effects.setup = False  # `no_grad` would enclose both.
        earlier.effects.value_has_graph |= event.effects.value_has_graph


def _is_an_update(vm: Machine, tensor: Tensor, form: WriteForm) -> bool:
    """A write to a model's weights outside its forward pass, which autograd does not record."""
    is_unrecorded = form == "step" or tensor.through_data or not vm.mode.grad_enabled
    is_weight = tensor.storage.origin == STATE or vm.frame.in_constructor
    return is_unrecorded and is_weight and not vm.frame.in_forward


def _check_refusals(
    vm: Machine, event: WriteEvent, operand_grad: int, operands: Sequence[Tensor]
) -> None:
    tensor, history = event.tensor, event.tensor.history
    if history.leaf:
        event.effects.adapts = operand_grad > NO and any(t.history.second_order for t in operands)
        event.effects.setup = not event.effects.adapts and _is_setup(vm, event, operands)
        origin = tensor.storage.site, "leaf"
        vm.graph.conflicts.append(
            Conflict("leaf", event, event.path_condition, history.grad, None, origin)
        )
    elif history.likely_leaf and operand_grad < YES and _may_be_trained(vm.frame):
        tensor.storage.kind, tensor.storage.parameter = TENSOR, True
        # If it is frozen after all, the write is legal, and `no_grad` must cut nothing.
        hidden = any(t.history.unsure and not t.history.likely_leaf for t in operands)
        event.effects.setup = not (operand_grad or hidden or vm.frame.in_forward)
        origin = tensor.storage.site, "leaf"
        vm.graph.conflicts.append(
            Conflict("leaf", event, event.path_condition, ASSUMED, None, origin)
        )
    elif history.likely_leaf and not tensor.refusal:
        vm.demand.outside_writes = True  # A caller may show the real layer.
    elif tensor.refusal and not history.untracked and (history.grad or operand_grad):
        grad, origin = max(history.grad, operand_grad), tensor.refusal[:2]
        vm.graph.conflicts.append(
            Conflict("multi-view", event, event.path_condition, grad, None, origin)
        )


def _may_be_trained(frame: Frame) -> bool:
    """A private method that nobody is seen to call is often a framework's, run under `no_grad`."""
    facts = frame.scope.module.facts
    code = facts.around(frame.statement) if frame.statement else Facts()
    while frame.parent is not None and (frame.parent.function or frame.parent.is_script):
        frame = frame.parent
    name = frame.function.name if frame.function else ""
    is_private = "._" in name and not name.endswith("__")
    method = name.rpartition(".")[2]
    is_private = is_private and all(
        dotted(c.func) != f"self.{method}" for c in code.calls_to(method)
    )
    uses_torch = any("torch" in each for each in facts.imported | code.imported | code.names)
    return uses_torch and not is_private and not guesses.freezes_weights(code)


def check_stale_view(vm: Machine, tensor: Tensor, path_condition: PathCondition) -> None:
    """Autograd also refuses to use a piece of `chunk` and the like once its base is written."""
    if tensor.refusal is None or not tensor.history.grad:
        return
    site, operation, writes_then = tensor.refusal
    for event in tensor.storage.writes[writes_then:][:1]:
        whole = event.path_condition | path_condition | vm.paths.path_condition
        legal = not event.tensor.refusal and not event.tensor.through_data
        if legal and event.tensor.storage is tensor.storage and not any(-n in whole for n in whole):
            conflict = Conflict("stale-view", event, whole, tensor.history.grad)
            conflict.origin = site, operation
            vm.graph.conflicts.append(conflict)


def _is_setup(vm: Machine, event: WriteEvent, operands: Sequence[Tensor]) -> bool:
    """Whether `no_grad` is what a write to a leaf lacks. It must not cut a graph."""
    frame = vm.frame
    if frame.in_constructor or frame.in_forward:
        return frame.in_constructor
    history = event.tensor.history
    if event.effects.value_has_graph:
        # Weight decay has a graph, but one that leads only to the weight itself.
        code = frame.function.node if frame.function else frame.statement
        uses_grad = code and any(getattr(n, "attr", "") == "grad" for n in ast.walk(code))
        is_update = history.has_gradient or event.tensor.storage.gradient_wanted
        only_itself = all(_leads_only_to(each.history.node, history.node) for each in operands)
        return bool(uses_grad) and is_update and only_itself
    storage = event.tensor.storage
    if any(each.history.unsure for each in operands):
        trained = storage.parameter or storage.gradient_wanted or event.tensor.history.has_gradient
        around = event.site[0].facts.around(event.site[1], "create_graph")
        if not trained or "create_graph" in around.identifiers | around.keys:
            return False
    if frame.function is None:
        return True
    body = list(ast.walk(frame.function.node))
    if any(getattr(n, "attr", "") in ("backward", "grad", "Parameter") for n in body):
        return True
    makes_leaf = any(isinstance(n, ast.keyword) and n.arg == "requires_grad" for n in body)
    return makes_leaf or not returns_something(frame.function.node)


def _leads_only_to(start: Node | None, leaf: Node | None) -> bool:
    return all(node.parents or node is leaf for node in ancestors([start] if start else []))


def returns_something(function: ast.AST) -> bool:
    return isinstance(function, ast.Lambda) or any(
        isinstance(node, (ast.Return, ast.Yield)) and node.value is not None
        for node in ast.walk(function)
    )


def after_write(result: Tensor) -> Tensor:
    """What an in-place operation returns: the same tensor, as a fix would have produced it."""
    fixed = result.alias()
    fixed.seen, fixed.refusal, fixed.expansion = len(result.storage.writes), None, None
    return fixed


def follow_names(vm: Machine, since: int, node: ast.AST) -> None:
    """After the writes that `node` made, rebind their variables as a fix would.

    A write that autograd refuses is then reported once, and not again at each later one.
    """
    for event in vm.graph.writes[since:]:
        if event.site[1] is not node or event.frame is not vm.frame:
            continue
        storage = event.tensor.storage
        event.target = next((n for n, value in vm.operands if shares_storage(value, storage)), None)
        name = _root_name(event.target)
        scope = vm.frame.scope
        old = scope.slots.get(name) if name else None
        if name and old is not None and shares_storage(old, storage):
            event.effects.name = name
            vm.paths.store(scope, name, _rebound(old, event))


def _rebound(value: Value, event: WriteEvent) -> Value:
    if type(value) is Choice:
        return Choice([(g, _rebound(each, event)) for g, each in value.alternatives])
    tensor = value.tensor if type(value) is Unknown else value
    if type(tensor) is not Tensor or tensor.storage is not event.tensor.storage:
        return value
    fixed = after_write(tensor)
    if event.result is not None:
        fixed.history = event.result
    if tensor.refusal is None or event.tensor.refusal is tensor.refusal:
        return fixed
    return value


def _root_name(node: ast.expr | None) -> str | None:
    """`x` in `x`, `x[0]` and `x.view(-1).mul_(2)`."""
    while isinstance(node, (ast.Subscript, ast.Attribute, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None
