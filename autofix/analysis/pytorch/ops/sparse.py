"""Sparse tensors, which the table has no samples of. fixtures/programs runs these facts."""

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import TENSOR
from autofix.analysis.domain.torch_values import SLICED
from autofix.analysis.domain.values import Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import derived_result, promote
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.ops.subscripts import table_entry

# These save what their dense namesakes save.
_LIKE_DENSE = ("mm", "addmm", "softmax", "log_softmax")


def call(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name in _LIKE_DENSE:
        return apply(vm, table_entry(f"torch.{name}"), args, kwargs)
    given = [*args, *kwargs.values()]
    result = promote(vm, derived_result(vm, given), TENSOR)
    result.layout = SLICED  # It is not dense, so PyTorch accepts `m += m.t()`.
    if name == "sparse_coo_tensor" or name.endswith("Tensor"):
        if (node := result.history.node) is not None and not vm.mode.copies_saves:
            vm.graph.save(node, vm.save_event(result, result.history.grad, name, "output"))
    return result
