"""Apply an operation from the table, and make what it returns."""

from typing import Any

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import TENSOR
from autofix.analysis.domain.torch_values import DENSE, PERMUTED, SLICED, Layer, Pieces, Tensor
from autofix.analysis.domain.values import ALWAYS, NO, Unknown, Value, constant, plain
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_ALTERNATIVES
from autofix.analysis.pytorch.basics import dtypes
from autofix.analysis.pytorch.basics.tensors import (
    DISCRETE,
    Conditional,
    device_named,
    make_leaf,
    new_tensor,
    tensors_of,
)
from autofix.analysis.pytorch.ops import in_place, saves
from autofix.analysis.pytorch.ops.application import Application
from autofix.analysis.pytorch.tracking import views
from autofix.analysis.pytorch.tracking.writes import write
from autofix.optable.table import Operation, Output


def apply(
    vm: Machine, operation: Operation, args: Args, kwargs: Kwargs, layer: Layer | None = None
) -> Value:
    return _result(Application(vm, operation, args, kwargs, layer))


def _result(call: Application) -> Value:
    form = call.form
    if form.writes and form.writes[0].startswith("self."):
        in_place.renormalise(call, form.writes[0][5:])
    saves.of_inputs(call)
    if "out" in call.kwargs and tensors_of(call.vm, call.kwargs["out"], TENSOR):
        call.inputs["out"] = tensors_of(call.vm, call.kwargs["out"])
        outputs = [in_place.overwrite(call, "out", form.outputs[0] if form.outputs else Output())]
    else:
        outputs = [_output(call, each) for each in form.outputs]
    for name in form.writes:
        if name in call.inputs and not any(o.alias and o.alias[0] == name for o in form.outputs):
            for path_condition, tensor in call.inputs[name]:
                write(
                    call.vm,
                    tensor,
                    path_condition,
                    "hidden",
                    call.name,
                    in_place.configured_at(call, "max_norm"),
                )
    saves.of_outputs(call, outputs)
    if form.returns == "pieces":
        return Pieces(outputs[0][:MAX_ALTERNATIVES])
    values = [_joined(call, each) for each in outputs]
    if form.returns == "tensor" or "out" in call.inputs:
        return values[0]
    packed = _packed(call, form.returns, values[::-1])
    if form.fields and hasattr(packed, "fields"):
        packed.fields = {name: position for position, name in enumerate(form.fields)}
    return packed


def _joined(call: Application, found: Conditional) -> Value:
    if len(found) == 1 and not found[0][0]:
        return found[0][1]
    return call.vm.paths.join(found) or Unknown()


def _packed(call: Application, structure: Any, reversed_values: list[Value]) -> Value:
    if isinstance(structure, list):
        return call.vm.seq("tuple", [_packed(call, s, reversed_values) for s in structure])
    return reversed_values.pop() if structure == "tensor" and reversed_values else plain()


def _output(call: Application, output: Output) -> Conditional:
    if output.alias is None or not call.inputs.get(output.alias[0]):
        return [(ALWAYS, _fresh(call, output))]
    source = output.alias[0]
    if source in call.form.writes:
        return in_place.overwrite(call, source, output)
    return [
        (g, views.view(call.vm, t, call.name, output, call.args) or _copy(call, output, t))
        for g, t in call.inputs[source]
    ]


def _copy(call: Application, output: Output, source: Tensor) -> Tensor:
    """An axis of size one can spare the copy."""
    copy = _fresh(call, output)
    copy.layout, copy.storage.perhaps_of = DENSE, source
    return copy


def _fresh(call: Application, output: Output) -> Tensor:
    operands = [tensor for found in call.inputs.values() for _, tensor in found]
    dtype = dtypes.of_result(call.vm, call.name, output, operands, call.kwargs, call.layer)
    grad = NO if dtype in DISCRETE else call.grad_of(output)
    result = new_tensor(call.vm, dtype, grad, call.node if grad else None, call.kind)
    result.storage.inference = None if call.vm.loading else call.vm.mode.inference
    result.storage.device = device_named(call.kwargs.get("device"))
    if "device" not in call.kwargs:
        result.storage.device = operands[0].storage.device if operands else "cpu"
    for each in operands:
        result.own_dtype |= each.own_dtype and call.layer is None
        result.history.unsure |= each.history.unsure
        result.history.second_order |= each.history.second_order
    if "dtype" in call.kwargs:
        result.own_dtype = dtypes.is_spelled_out(call.kwargs["dtype"])
    if "memory_format" in call.kwargs:
        result.layout = PERMUTED
    if operands:
        first = operands[0]
        if len(operands) == 1 and call.name == "einsum":
            result.storage.perhaps_of = first  # It only permutes, unless it sums.
        if output.keeps_strides and first.layout not in (DENSE, SLICED):
            result.layout = first.layout
        elif output.restrides:
            result.layout = PERMUTED
        if output.same_shape and len(next(iter(call.inputs.values()))) == 1:
            result.shape, result.rank = first.shape, first.rank
    if "requires_grad" in call.kwargs and constant(call.kwargs["requires_grad"]) is True:
        make_leaf(result, True)
    return result
