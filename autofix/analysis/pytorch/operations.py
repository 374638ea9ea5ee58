"""Apply an operation from the table: what it reads, saves, writes and returns."""

import ast
import re
from typing import Any, Literal

from autofix.analysis.domain.frames import Args, Kwargs, Operands
from autofix.analysis.domain.graph import (
    ARRAY,
    MAYBE,
    TENSOR,
    Conflict,
    History,
    Node,
    SaveEvent,
    WriteEvent,
)
from autofix.analysis.domain.values import (
    ALWAYS,
    DENSE,
    FOREIGN,
    NO,
    PERMUTED,
    SLICED,
    YES,
    Const,
    Guard,
    Layer,
    Pieces,
    Site,
    Tensor,
    Unknown,
    Value,
    constant,
    plain,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch import dtypes, platforms, views
from autofix.analysis.pytorch.forms import classify, flags_of, match
from autofix.analysis.pytorch.tensors import (
    DISCRETE,
    Guarded,
    device_named,
    make_leaf,
    needs_gradient,
    new_tensor,
    tensors_of,
)
from autofix.analysis.pytorch.weights import weight_of
from autofix.analysis.pytorch.writes import after_write, check_stale_view, event_here, write
from autofix.hazard import WriteForm
from autofix.optable.table import Operation, Output

_NO_FLAGS: frozenset[str] = frozenset()
# They save a number or a mask of their own, which no write can reach and a backward pass frees.
_SAVES_PRIVATELY = re.compile(r"(?i)(__[ri]?)?(mul|(true)?div)(_|__)?|(alpha)?dropout(\dd)?")


def apply(
    vm: Machine, operation: Operation, args: Args, kwargs: Kwargs, layer: Layer | None = None
) -> Value:
    return _Application(vm, operation, args, kwargs, layer).result()


def _is_from_an_array(tensor: Tensor) -> bool:
    return tensor.own_dtype and tensor.memory.origin == FOREIGN


class _Application:
    __slots__ = (
        "args", "by_write", "form", "grads", "inputs", "kind", "kwargs", "layer", "name", "node",
        "operation", "vm",
    )  # fmt: skip

    def __init__(
        self, vm: Machine, operation: Operation, args: Args, kwargs: Kwargs, layer: Layer | None
    ) -> None:
        self.vm, self.operation, self.layer = vm, operation, layer
        self.args, self.kwargs = args, kwargs
        self.name = operation.name.rpartition(".")[2]
        flags = _NO_FLAGS
        if layer is not None and layer.slots:
            names = ("inplace", "max_norm", "output_size")
            flags = flags_of({n: classify(layer.slots[n]) for n in names if n in layer.slots})
        keywords = tuple([(n, classify(v)) for n, v in kwargs.items() if n != "out"])
        operation = platforms.on_these_releases(vm, operation)
        matched = match(operation, tuple(map(classify, args)), keywords, flags)
        self.form = matched.form
        self.by_write: WriteEvent | None = None
        self._gather(matched.tensors)

    def _gather(self, places: tuple[tuple[str, int | str, bool], ...]) -> None:
        vm = self.vm
        self.inputs: dict[str, Guarded] = {}
        is_method = self.operation.name[0] == "T"
        self.kind = ARRAY if is_method else TENSOR
        for name, place, required in places:
            value = self.args[place] if isinstance(place, int) else self.kwargs[place]
            sure = (ARRAY if is_method else TENSOR) if required else MAYBE
            found = self.inputs[name] = tensors_of(vm, value, sure)
            for _, tensor in found:
                self.kind = max(self.kind, tensor.memory.kind)
        self.grads: dict[str, int] = {}
        parents = []
        for name, found in self.inputs.items():
            for guard, tensor in found:
                if tensor.memory.kind == ARRAY:
                    tensor.memory.kind = self.kind
                if tensor.memory.writes and vm.mode.grad_enabled:
                    check_stale_view(vm, tensor, guard)
                if vm.mode.grad_enabled and tensor.history.grad:
                    self.grads[name] = max(self.grads.get(name, NO), needs_gradient(tensor))
                    node = tensor.history.node
                    parents.append(Node([node], None, guard) if guard and node else node)
        if self.layer is not None and vm.mode.grad_enabled:
            for name in self.operation.weights:
                history = weight_of(vm, self.layer, name).history
                if history.grad:
                    self.grads["weights"] = max(self.grads.get("weights", NO), history.grad)
                    parents.append(history.node)
        self.node = Node([each for each in parents if each]) if parents else None

    def result(self) -> Value:
        form = self.form
        if form.writes and form.writes[0].startswith("self."):
            self._renormalise(form.writes[0][5:])
        self._save_inputs()
        if "out" in self.kwargs and tensors_of(self.vm, self.kwargs["out"], TENSOR):
            self.inputs["out"] = tensors_of(self.vm, self.kwargs["out"])
            outputs = [self._overwrite("out", form.outputs[0] if form.outputs else Output())]
        else:
            outputs = [self._output(each) for each in form.outputs]
        for name in form.writes:
            if name in self.inputs and not any(
                o.alias and o.alias[0] == name for o in form.outputs
            ):
                for guard, tensor in self.inputs[name]:
                    write(self.vm, tensor, guard, "hidden", self.name, self._configured("max_norm"))
        self._save_outputs(outputs)
        if form.returns == "pieces":
            return Pieces(outputs[0])
        values = [self._joined(each) for each in outputs]
        if form.returns == "tensor" or "out" in self.inputs:
            return values[0]
        packed = self._packed(form.returns, values[::-1])
        if form.fields and hasattr(packed, "fields"):
            packed.fields = {name: position for position, name in enumerate(form.fields)}
        return packed

    def _joined(self, found: Guarded) -> Value:
        if len(found) == 1 and not found[0][0]:
            return found[0][1]
        return self.vm.paths.join(found) or Unknown()

    def _packed(self, structure: Any, reversed_values: list[Value]) -> Value:
        if isinstance(structure, list):
            return self.vm.seq("tuple", [self._packed(s, reversed_values) for s in structure])
        return reversed_values.pop() if structure == "tensor" and reversed_values else plain()

    def _grad_of(self, output: Output, without: str = "") -> int:
        grad = NO
        for name, level in self.grads.items():
            if name == without:
                continue
            # A tensor in a place that the table has no sample for is taken to pass a gradient.
            known = name in self.form.tensors or name == "weights"
            if level > grad and (name in output.grad or (not known and output.grad)):
                grad = level
        return grad

    def _output(self, output: Output) -> Guarded:
        if output.alias is None or not self.inputs.get(output.alias[0]):
            return [(ALWAYS, self._fresh(output))]
        source = output.alias[0]
        if source in self.form.writes:
            return self._overwrite(source, output)
        return [
            (g, views.view(self.vm, t, self.name, output, self.args) or self._copy(output, t))
            for g, t in self.inputs[source]
        ]

    def _copy(self, output: Output, source: Tensor) -> Tensor:
        """An axis of size one can spare the copy."""
        copy = self._fresh(output)
        copy.layout, copy.memory.perhaps_of = DENSE, source
        return copy

    def _fresh(self, output: Output) -> Tensor:
        operands = [tensor for found in self.inputs.values() for _, tensor in found]
        dtype = dtypes.of_result(self.vm, self.name, output, operands, self.kwargs, self.layer)
        grad = NO if dtype in DISCRETE else self._grad_of(output)
        result = new_tensor(self.vm, dtype, grad, self.node if grad else None, self.kind)
        result.memory.inference = None if self.vm.loading else self.vm.mode.inference
        result.memory.device = device_named(self.kwargs.get("device"))
        if "device" not in self.kwargs:
            result.memory.device = operands[0].memory.device if operands else "cpu"
        for each in operands:
            result.own_dtype |= each.own_dtype and self.layer is None
            result.history.unsure |= each.history.unsure
            result.history.second_order |= each.history.second_order
        if "dtype" in self.kwargs:
            result.own_dtype = dtypes.is_spelled_out(self.kwargs["dtype"])
        if "memory_format" in self.kwargs:
            result.layout = PERMUTED
        if operands:
            first = operands[0]
            if len(operands) == 1 and self.name == "einsum":
                result.memory.perhaps_of = first  # It only permutes, unless it sums.
            if output.keeps_strides and first.layout not in (DENSE, SLICED):
                result.layout = first.layout
            elif output.restrides:
                result.layout = PERMUTED
            if output.same_shape and len(next(iter(self.inputs.values()))) == 1:
                result.shape, result.rank = first.shape, first.rank
        if "requires_grad" in self.kwargs and constant(self.kwargs["requires_grad"]) is True:
            make_leaf(result, True)
        return result

    def _overwrite(self, name: str, output: Output) -> Guarded:
        vm, results = self.vm, []
        others = [t for n, found in self.inputs.items() if n != name for _, t in found]
        # The dtype of an array is only a guess from the function that made it.
        floats = [each for each in others if each.dtype not in DISCRETE or _is_from_an_array(each)]
        operand_grad = self._grad_of(output, without=name)
        form = self._write_form(name)
        configured = self._configured("inplace") if form == "flag" else None
        for guard, tensor in self.inputs[name]:
            event = write(vm, tensor, guard, form, self.name, configured, operand_grad, others)
            event.effects.changes_dtype = dtypes.would_change(tensor, others)
            event.effects.may_change_dtype = dtypes.may_change(vm, tensor, floats)
            event.effects.mixes_tensors = bool(floats)
            event.effects.strided = tensor.layout not in (DENSE, SLICED)
            event.effects.own_flag = configured is not None and self._owns(configured)
            self.by_write = event
            grad = self._grad_of(output)
            history = tensor.history
            if self.node is not None and grad and not history.leaf:
                history.grad, history.node = max(history.grad, grad), self.node
            result = after_write(tensor)
            if history.leaf and operand_grad:
                # Autograd refuses this write, and the repair that learns gives a new tensor.
                result.history = event.result = History(max(history.grad, operand_grad), self.node)
            if output.restrides:
                result.layout = views.layout_after(tensor, self.name.rstrip("_"), self.args)
            if not output.same_shape:
                result.shape = object() if not others else result.shape
            results.append((guard, result))
        return results

    def _write_form(self, name: str) -> WriteForm:
        if name == "out":
            return "out"
        if "inplace" in self.form.flags:
            return "flag"
        if self.name.startswith("__"):
            return "index" if self.name == "__setitem__" else "augmented"
        return "method"

    def _setting(self, name: str) -> Value | None:
        if self.layer is not None:
            return self.layer.slots.get(name)
        position = self.form.params.index(name) if name in self.form.params else len(self.args)
        return self.args[position] if position < len(self.args) else self.kwargs.get(name)

    def _configured(self, name: str) -> Site:
        """The `True` of some `inplace=True`, or else the call that got the setting."""
        setting = self._setting(name)
        if type(setting) is Const and setting.site is not None:
            return setting.site
        settled = setting and usual(setting)
        if type(settled) is Const and settled.site is not None and type(setting) is not Unknown:
            return settled.site
        return self.layer.site if self.layer else self.vm.site

    def _owns(self, configured: Site) -> bool:
        call = self.layer.site[1] if self.layer else self.vm.node
        if not isinstance(call, ast.Call):
            return False
        callee = call.func.attr if isinstance(call.func, ast.Attribute) else ast.unparse(call.func)
        given = [call, *call.args, *(keyword.value for keyword in call.keywords)]
        return callee == self.name and configured[1] in given

    def _renormalise(self, name: str) -> None:
        if self.layer is not None:
            weight = weight_of(self.vm, self.layer, name)
            write(self.vm, weight, ALWAYS, "hidden", self.name, self.layer.site)

    def _save_inputs(self) -> None:
        if self.node is None:
            return
        for what, (grad, often) in self._needed(False).items():
            if what.startswith("self.") and self.layer is not None:
                weight = weight_of(self.vm, self.layer, what[5:])
                self._save(ALWAYS, weight, "weight", grad, often, what)
            for guard, tensor in self.inputs.get(what, ()):
                self._save(guard, tensor, "input", grad, often, what)
        if spared := platforms.once_saved_its_input(self.vm, self.name):
            for guard, tensor in self.inputs.get("input", ()):
                if needs_gradient(tensor):
                    event = self._save(guard, tensor, "input", tensor.history.grad, "always")
                    event.spared = spared
        if (
            not self.node.saves
            and self.vm.demand.explores
            and _SAVES_PRIVATELY.fullmatch(self.name)
        ):
            self._save_privately(max(self.grads.values()))

    def _save_privately(self, grad: int) -> None:
        vm = self.vm
        place = vm.site, vm.frame, Operands(), vm.loop.running
        event = SaveEvent(new_tensor(vm), vm.paths.guard, grad, self.name, "input", *place)
        if self.node is not None:
            self.node.saves.append(event)
            vm.graph.saves.append(event)

    def _save_outputs(self, outputs: list[Guarded]) -> None:
        if self.node is None:
            return
        for what, (grad, often) in self._needed(True).items():
            position = int(what[3:])
            for guard, tensor in outputs[position] if position < len(outputs) else ():
                self._save(guard, tensor, "output", grad, often, what).by_write = self.by_write

    def _needed(self, outputs: bool) -> dict[str, tuple[int, str]]:
        """What backward will read, given which arguments need a gradient."""
        needed: dict[str, tuple[int, str]] = {}
        for what, trigger, often in self.form.saves:
            grad = self.grads.get(trigger)
            if grad:
                old = needed.get(what)
                if old is None or (often != "sometimes", grad) > (old[1] != "sometimes", old[0]):
                    needed[what] = grad, often
        for what, argument in self.form.unless:
            if self.grads.get(argument):
                needed.pop(what, None)
        platforms.add_cuda_saves(self.vm, self.operation, needed, self.grads)
        return {w: n for w, n in needed.items() if (w[:3] == "out" and w[3:].isdigit()) == outputs}

    def _save(
        self,
        guard: Guard,
        tensor: Tensor,
        role: Literal["input", "output", "weight"],
        grad: int,
        often: str,
        what: str = "",
    ) -> SaveEvent:
        vm = self.vm
        whole = vm.paths.guard | guard if guard else vm.paths.guard
        event = SaveEvent(
            tensor, whole, grad, self.name, role, vm.site, vm.frame, vm.operands, vm.loop.running
        )
        # A slice that goes into `Linear` is mostly one step's matrix, which is not copied.
        taken = (DENSE, SLICED) if self.name.endswith("Linear") else (DENSE,)
        copies = role == "input" and tensor.layout not in taken
        if often == "sometimes" or (often == "contiguous" and copies):
            event.doubt = f"`{self.name}` keeps that tensor, as it does in only some cases"
        platforms.qualify(event, self.form, what, often, self.grads, copies)
        copied = vm.mode.copies_saves
        if vm.mode.autocast and role != "output" and dtypes.is_autocast(self.name):
            if tensor.dtype != dtypes.AUTOCAST and tensor.dtype != "float16":
                copied |= vm.mode.autocast == YES and tensor.dtype == "float32"
                event.doubt = "autocast does not cast that tensor, and so saves no copy of it"
        if self.node is not None and not copied:
            vm.graph.save(self.node, event)
            made = tensor.memory.inference
            if made and not event.spared and self.name not in ("__getitem__", "__setitem__"):
                call = event_here(vm, tensor, "call", self.name, guard)
                vm.graph.conflicts.append(
                    Conflict("inference-save", call, whole, grad, event, (made, ""))
                )
        elif vm.demand.explores:
            self._save_privately(grad)
        return event
