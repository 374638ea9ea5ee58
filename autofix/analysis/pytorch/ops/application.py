"""Match a call to the table of operations, and give it its place in the graph."""

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY, MAYBE, TENSOR, Node, WriteEvent
from autofix.analysis.domain.torch_values import Layer
from autofix.analysis.domain.values import NO
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_ALTERNATIVES
from autofix.analysis.pytorch.basics import platforms
from autofix.analysis.pytorch.basics.tensors import Conditional, needs_gradient, tensors_of
from autofix.analysis.pytorch.basics.weights import weight_of
from autofix.analysis.pytorch.ops.forms import classify, flags_of, match
from autofix.analysis.pytorch.tracking.writes import check_stale_view
from autofix.optable.table import Operation, Output

_NO_FLAGS: frozenset[str] = frozenset()


class Application:
    """One call of an operation: its form in the table, its tensors, and its node."""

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
        self.inputs: dict[str, Conditional] = {}
        is_method = self.operation.name[0] == "T"
        self.kind = ARRAY if is_method else TENSOR
        for name, place, required in places:
            value = self.args[place] if isinstance(place, int) else self.kwargs[place]
            sure = (ARRAY if is_method else TENSOR) if required else MAYBE
            found = self.inputs[name] = tensors_of(vm, value, sure)
            vm.work.budget -= len(found) // MAX_ALTERNATIVES
            for _, tensor in found:
                self.kind = max(self.kind, tensor.storage.kind)
        self.grads: dict[str, int] = {}
        parents = []
        for name, found in self.inputs.items():
            for path_condition, tensor in found:
                if tensor.storage.kind == ARRAY:
                    tensor.storage.kind = self.kind
                if tensor.storage.writes and vm.mode.grad_enabled:
                    check_stale_view(vm, tensor, path_condition)
                if vm.mode.grad_enabled and tensor.history.grad:
                    self.grads[name] = max(self.grads.get(name, NO), needs_gradient(tensor))
                    node = tensor.history.node
                    parents.append(
                        Node([node], None, path_condition) if path_condition and node else node
                    )
        if self.layer is not None and vm.mode.grad_enabled:
            for name in self.operation.weights:
                history = weight_of(vm, self.layer, name).history
                if history.grad:
                    self.grads["weights"] = max(self.grads.get("weights", NO), history.grad)
                    parents.append(history.node)
        self.node = Node([each for each in parents if each]) if parents else None

    def grad_of(self, output: Output, without: str = "") -> int:
        grad = NO
        for name, level in self.grads.items():
            if name == without:
                continue
            # A tensor in a place that the table has no sample for is taken to pass a gradient.
            known = name in self.form.tensors or name == "weights"
            if level > grad and (name in output.grad or (not known and output.grad)):
                grad = level
        return grad
