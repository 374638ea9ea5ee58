"""What an in-place operation writes to, and which setting made it so."""

import ast

from autofix.analysis.domain.graph import History
from autofix.analysis.domain.torch_values import DENSE, SLICED, Tensor
from autofix.analysis.domain.values import ALWAYS, FOREIGN, Const, Site, Unknown, Value, usual
from autofix.analysis.pytorch.basics import dtypes
from autofix.analysis.pytorch.basics.tensors import DISCRETE, Conditional
from autofix.analysis.pytorch.basics.weights import weight_of
from autofix.analysis.pytorch.ops.application import Application
from autofix.analysis.pytorch.tracking import views
from autofix.analysis.pytorch.tracking.writes import after_write, write
from autofix.hazard import WriteForm
from autofix.optable.table import Output


def overwrite(call: Application, name: str, output: Output) -> Conditional:
    vm, results = call.vm, []
    others = [t for n, found in call.inputs.items() if n != name for _, t in found]
    # The dtype of an array is only a guess from the function that made it.
    floats = [each for each in others if each.dtype not in DISCRETE or _is_from_an_array(each)]
    operand_grad = call.grad_of(output, without=name)
    form = _write_form(call, name)
    configured = configured_at(call, "inplace") if form == "flag" else None
    for path_condition, tensor in call.inputs[name]:
        event = write(vm, tensor, path_condition, form, call.name, configured, operand_grad, others)
        event.effects.changes_dtype = dtypes.would_change(tensor, others)
        event.effects.may_change_dtype = dtypes.may_change(vm, tensor, floats)
        event.effects.mixes_tensors = bool(floats)
        event.effects.strided = tensor.layout not in (DENSE, SLICED)
        event.effects.own_flag = configured is not None and _owns(call, configured)
        call.by_write = event
        grad = call.grad_of(output)
        history = tensor.history
        if call.node is not None and grad and not history.leaf:
            history.grad, history.node = max(history.grad, grad), call.node
        result = after_write(tensor)
        if history.leaf and operand_grad:
            # Autograd refuses this write, and the repair that learns gives a new tensor.
            result.history = event.result = History(max(history.grad, operand_grad), call.node)
        if output.restrides:
            result.layout = views.layout_after(tensor, call.name.rstrip("_"), call.args)
        if not output.same_shape:
            result.shape = object() if not others else result.shape
        results.append((path_condition, result))
    return results


def _write_form(call: Application, name: str) -> WriteForm:
    if name == "out":
        return "out"
    if "inplace" in call.form.flags:
        return "flag"
    if call.name.startswith("__"):
        return "index" if call.name == "__setitem__" else "augmented"
    return "method"


def _setting(call: Application, name: str) -> Value | None:
    if call.layer is not None:
        return call.layer.slots.get(name)
    position = call.form.params.index(name) if name in call.form.params else len(call.args)
    return call.args[position] if position < len(call.args) else call.kwargs.get(name)


def configured_at(call: Application, name: str) -> Site:
    """The `True` of some `inplace=True`, or else the call that got the setting."""
    setting = _setting(call, name)
    if type(setting) is Const and setting.site is not None:
        return setting.site
    settled = setting and usual(setting)
    if type(settled) is Const and settled.site is not None and type(setting) is not Unknown:
        return settled.site
    return call.layer.site if call.layer else call.vm.site


def _owns(call: Application, configured: Site) -> bool:
    node = call.layer.site[1] if call.layer else call.vm.node
    if not isinstance(node, ast.Call):
        return False
    callee = node.func.attr if isinstance(node.func, ast.Attribute) else ast.unparse(node.func)
    given = [node, *node.args, *(keyword.value for keyword in node.keywords)]
    return callee == call.name and configured[1] in given


def renormalise(call: Application, name: str) -> None:
    if call.layer is not None:
        weight = weight_of(call.vm, call.layer, name)
        write(call.vm, weight, ALWAYS, "hidden", call.name, call.layer.site)


def _is_from_an_array(tensor: Tensor) -> bool:
    return tensor.own_dtype and tensor.storage.origin == FOREIGN
