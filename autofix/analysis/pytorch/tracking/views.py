"""When an operation returns the same memory, and how that memory is then laid out."""

from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.graph import History
from autofix.analysis.domain.torch_values import DENSE, PERMUTED, SLICED, Layout, Tensor
from autofix.analysis.domain.values import NO, External, constant
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_VIA
from autofix.analysis.pytorch.tracking import refusals
from autofix.optable.table import Output


def alias(vm: Machine, tensor: Tensor, differentiable: bool = True) -> Tensor:
    result = tensor.alias()
    result.via = (*tensor.via[-MAX_VIA + 1 :], vm.site)
    if not differentiable or not vm.mode.grad_enabled:
        result.history, result.refusal = History(NO, None), None
        if differentiable and not tensor.storage.inference:
            earlier = tensor.history.untracked
            result.history.untracked = vm.site, earlier[1] if earlier else tensor.history.grad
    return result


def view(vm: Machine, tensor: Tensor, name: str, output: Output, args: Args) -> Tensor | None:
    """None where the layout forces a copy."""
    often = output.alias[1] if output.alias else "always"
    reshapes = name != "contiguous"
    if name in ("view", "view_as") and tensor.layout not in (DENSE, SLICED):
        # This works only on strides that the code does not show, so a fix has to keep them.
        for event in tensor.storage.writes:
            event.effects.strided = True
    if often == "contiguous" and tensor.layout != DENSE:
        if tensor.layout != SLICED or not reshapes:
            return None
        often = "sometimes"
    result = alias(vm, tensor, bool(output.grad))
    result.expansion = refusals.expansion_of(vm, tensor, name, args)
    if name == "contiguous":
        result.history.untracked = tensor.history.untracked
    if name in ("t", "transpose") and tensor.layout == DENSE:
        result.part = tensor.shape, None
    if name == "contiguous" and any(type(each) is External for each in args):
        result.layout = PERMUTED
    if often == "sometimes":
        result.doubt = f"`{name}` returns the same memory, as it does when it need not copy"
    if not output.same_shape:
        result.shape, result.rank = object(), None
    if output.refuses:
        result.refusal = vm.site, name, len(tensor.storage.writes)
        result.layout = SLICED if tensor.layout == DENSE else tensor.layout
    elif output.restrides:
        result.layout = layout_after(tensor, name, args)
    return result


def layout_after(tensor: Tensor, name: str, args: Args) -> Layout:
    """Swapping the same two axes twice gives the layout back."""
    if name not in ("transpose", "swapaxes", "swapdims", "t", "permute", "movedim", "moveaxis"):
        return SLICED if tensor.layout == DENSE else tensor.layout
    if name == "permute" or tensor.layout in (PERMUTED, SLICED):
        return PERMUTED
    swap = frozenset(constant(each) for each in args[1:])
    earlier = tensor.layout if isinstance(tensor.layout, tuple) else ()
    if earlier[-1:] == (swap,) and None not in swap:
        return earlier[:-1] or DENSE
    return (*earlier, swap) if len(earlier) < 3 else PERMUTED
