"""In-place writes: which ones autograd refuses, and what a fix would have to preserve."""

import ast

from autofix.analysis.machine import Machine
from autofix.analysis.pytorch.graph import Conflict, WriteEvent, shares_memory
from autofix.analysis.pytorch.tensors import use
from autofix.analysis.values import (
    ARGUMENT,
    NO,
    STATE,
    Choice,
    Guard,
    Site,
    Tensor,
    Unknown,
    Value,
)
from autofix.hazard import Effects, WriteForm


def write(
    vm: Machine,
    tensor: Tensor,
    guard: Guard,
    form: WriteForm,
    operation: str,
    configured: Site | None = None,
    operand_grad: int = NO,
) -> WriteEvent:
    memory, control = tensor.memory, vm.paths.guard
    use(vm, tensor, guard)
    effects = Effects(argument=memory.origin == ARGUMENT, without_grad=not vm.mode.grad_enabled)
    event = WriteEvent(
        tensor, control | guard, control, form, operation, vm.site, vm.frame,
        vm.frame.statement, vm.loop.running, configured, effects,
    )  # fmt: skip
    vm.demand.wanted |= memory.pending
    if memory.origin == STATE or memory.parameter:
        event.alias_read = vm.site
    event.alias_read = event.alias_read or memory.kept
    if memory.origin == ARGUMENT and not vm.frame.in_constructor:
        vm.demand.outside_writes = True
    if vm.mode.grad_enabled and form not in ("hidden", "step"):
        _check_refusals(vm, event, operand_grad)
    vm.graph.write(event)
    return event


def _check_refusals(vm: Machine, event: WriteEvent, operand_grad: int) -> None:
    tensor, history = event.tensor, event.tensor.history
    if history.leaf:
        event.effects.setup = _is_setup(vm, operand_grad)
        origin = tensor.memory.site, "leaf"
        vm.graph.conflicts.append(Conflict("leaf", event, event.guard, history.grad, None, origin))
    elif tensor.refusal and (history.grad or operand_grad):
        grad, origin = max(history.grad, operand_grad), tensor.refusal[:2]
        vm.graph.conflicts.append(Conflict("multi-view", event, event.guard, grad, None, origin))


def check_stale_view(vm: Machine, tensor: Tensor, guard: Guard) -> None:
    """Autograd also refuses to use a piece of `chunk` and the like once its base is written."""
    if tensor.refusal is None or not tensor.history.grad:
        return
    site, operation, writes_then = tensor.refusal
    for event in tensor.memory.writes[writes_then:][:1]:
        whole = event.guard | guard | vm.paths.guard
        legal = not event.tensor.refusal and not event.tensor.through_data
        if legal and event.tensor.memory is tensor.memory and not any(-n in whole for n in whole):
            conflict = Conflict("stale-view", event, whole, tensor.history.grad)
            conflict.origin = site, operation
            vm.graph.conflicts.append(conflict)


def _is_setup(vm: Machine, operand_grad: int) -> bool:
    frame = vm.frame
    if frame.in_constructor or frame.in_forward:
        return frame.in_constructor
    parts = list(ast.walk(frame.statement)) if frame.statement else []
    if any(isinstance(part, ast.Attribute) and part.attr == "grad" for part in parts):
        return True
    if operand_grad:
        return False
    if frame.function is None:
        return True
    body = list(ast.walk(frame.function.node))
    trains = any(isinstance(n, ast.Attribute) and n.attr in ("backward", "Parameter") for n in body)
    makes_leaf = any(isinstance(n, ast.keyword) and n.arg == "requires_grad" for n in body)
    return trains or makes_leaf or not returns_something(frame.function.node)


def returns_something(function: ast.AST) -> bool:
    return isinstance(function, ast.Lambda) or any(
        isinstance(node, (ast.Return, ast.Yield)) and node.value is not None
        for node in ast.walk(function)
    )


def after_write(result: Tensor) -> Tensor:
    """What an in-place operation returns: the same tensor, as a fix would have produced it."""
    fixed = result.alias()
    fixed.seen, fixed.refusal, fixed.stands_for = len(result.memory.writes), None, None
    return fixed


def follow_names(vm: Machine, since: int, node: ast.AST, is_statement: bool) -> None:
    """After the writes that `node` made, rebind their variables as a fix would.

    Any later use that bypasses the rebound variable then shows that an alias needs the write.
    """
    for event in vm.graph.writes[since:]:
        if event.site[1] is not node or event.frame is not vm.frame:
            continue
        memory = event.tensor.memory
        event.target = next((n for n, value in vm.operands if shares_memory(value, memory)), None)
        if is_statement and event.form == "flag":
            event.name_read = vm.site  # Without the flag, the call would do nothing.
        name = _root_name(event.target)
        scope = vm.frame.scope
        old = scope.slots.get(name) if name else None
        if name and old is not None and shares_memory(old, memory):
            event.effects.name = name
            vm.paths.store(scope, name, _rebound(old, event, is_statement))


def _rebound(value: Value, event: WriteEvent, is_statement: bool) -> Value:
    if type(value) is Choice:
        return Choice([(g, _rebound(each, event, is_statement)) for g, each in value.alternatives])
    tensor = value.tensor if type(value) is Unknown else value
    if type(tensor) is not Tensor or tensor.memory is not event.tensor.memory:
        return value
    fixed = after_write(tensor)
    if tensor.refusal is None or event.tensor.refusal is tensor.refusal:
        fixed.stands_for = None if is_statement else event
        return fixed
    return value


def _root_name(node: ast.expr | None) -> str | None:
    """`x` in `x`, `x[0]` and `x.view(-1).mul_(2)`."""
    while isinstance(node, (ast.Subscript, ast.Attribute, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else None
