"""What an operation saves for backward."""

from autofix.analysis.domain.graph import Conflict, Role, SaveEvent
from autofix.analysis.domain.torch_values import DENSE, SLICED, Tensor
from autofix.analysis.domain.values import ALWAYS, YES, PathCondition
from autofix.analysis.pytorch.basics import dtypes, platforms
from autofix.analysis.pytorch.basics.tensors import Conditional, needs_gradient, new_tensor
from autofix.analysis.pytorch.basics.weights import weight_of
from autofix.analysis.pytorch.ops.application import Application
from autofix.analysis.pytorch.tracking.writes import event_here
from autofix.optable.table import saves_privately


def of_inputs(call: Application) -> None:
    if call.node is None:
        return
    for what, (grad, often) in _needed(call, False).items():
        if what.startswith("self.") and call.layer is not None:
            weight = weight_of(call.vm, call.layer, what[5:])
            _save(call, ALWAYS, weight, "weight", grad, often, what)
        for path_condition, tensor in call.inputs.get(what, ()):
            _save(call, path_condition, tensor, "input", grad, often, what)
    if spared := platforms.once_saved_its_input(call.vm, call.name):
        for path_condition, tensor in call.inputs.get("input", ()):
            if needs_gradient(tensor):
                event = _save(call, path_condition, tensor, "input", tensor.history.grad, "always")
                event.spared = spared
    if not call.node.saves and call.vm.demand.explores and call.operation.name in saves_privately():
        _save_privately(call, max(call.grads.values()))


def of_outputs(call: Application, outputs: list[Conditional]) -> None:
    if call.node is None:
        return
    for what, (grad, often) in _needed(call, True).items():
        position = int(what[3:])
        for path_condition, tensor in outputs[position] if position < len(outputs) else ():
            _save(
                call, path_condition, tensor, "output", grad, often, what
            ).by_write = call.by_write


def _needed(call: Application, outputs: bool) -> dict[str, tuple[int, str]]:
    """What backward will read, given which arguments need a gradient."""
    needed: dict[str, tuple[int, str]] = {}
    for what, trigger, often in call.form.saves:
        grad = call.grads.get(trigger)
        if grad:
            old = needed.get(what)
            if old is None or (often != "sometimes", grad) > (old[1] != "sometimes", old[0]):
                needed[what] = grad, often
    for what, argument in call.form.unless:
        if call.grads.get(argument):
            needed.pop(what, None)
    platforms.add_cuda_saves(call.vm, call.operation, needed, call.grads)
    return {w: n for w, n in needed.items() if (w[:3] == "out" and w[3:].isdigit()) == outputs}


def _save(
    call: Application,
    path_condition: PathCondition,
    tensor: Tensor,
    role: Role,
    grad: int,
    often: str,
    what: str = "",
) -> SaveEvent:
    vm = call.vm
    event = vm.save_event(tensor, grad, call.name, role, path_condition)
    # A slice that goes into `Linear` is mostly one step's matrix, which is not copied.
    taken = (DENSE, SLICED) if call.name.endswith("Linear") else (DENSE,)
    copies = role == "input" and tensor.layout not in taken
    if often == "sometimes" or (often == "contiguous" and copies):
        event.doubt = f"`{call.name}` keeps that tensor, as it does in only some cases"
    platforms.qualify(event, call.form, what, often, call.grads, copies)
    copied = vm.mode.copies_saves
    if vm.mode.autocast and role != "output" and dtypes.is_autocast(call.name):
        if tensor.dtype != dtypes.AUTOCAST and tensor.dtype != "float16":
            copied |= vm.mode.autocast == YES and tensor.dtype == "float32"
            event.doubt = "autocast does not cast that tensor, and so saves no copy of it"
    if call.node is not None and not copied:
        vm.graph.save(call.node, event)
        made = tensor.storage.inference
        if made and not event.spared and call.name not in ("__getitem__", "__setitem__"):
            use = event_here(vm, tensor, "call", call.name, path_condition)
            vm.graph.conflicts.append(
                Conflict("inference-save", use, event.path_condition, grad, event, (made, ""))
            )
    elif vm.demand.explores:
        _save_privately(call, grad)
    return event


def _save_privately(call: Application, grad: int) -> None:
    vm = call.vm
    event = vm.save_event(new_tensor(vm), grad, call.name, "input")
    event.operands = []
    if call.node is not None:
        call.node.saves.append(event)
        vm.graph.saves.append(event)
