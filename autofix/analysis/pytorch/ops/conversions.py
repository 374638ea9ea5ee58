"""`to`, `cuda`, `float` and the like, which copy only when something changes."""

import ast

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import History
from autofix.analysis.domain.torch_values import PERMUTED, Tensor
from autofix.analysis.domain.values import NO, Unknown, Value, constant, plain
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import dtypes
from autofix.analysis.pytorch.basics.tensors import DISCRETE, OF_TORCH, device_named
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.ops.subscripts import table_entry
from autofix.analysis.pytorch.tracking import views

MOVES = frozenset({"to", "cuda", "cpu"})
METHODS = MOVES | {"type", "type_as", *dtypes.ALIASES}


def convert(vm: Machine, tensor: Tensor, name: str, args: Args, kwargs: Kwargs) -> Value:
    given = [*args, *kwargs.values()]
    if name == "type" and not given:
        return plain()
    like = next((each for each in given if type(each) is Tensor), None)
    named = dtypes.ALIASES.get(name) or next(filter(None, map(dtypes.named, given)), None)
    wanted = named or (like.dtype if like else None)
    casts = wanted is not None and wanted != (tensor.dtype or "float32")
    devices = filter(None, map(device_named, given))
    device = name if name in ("cpu", "cuda") else next(devices, None)
    here = tensor.storage.device
    if here is None and device == "cuda" and tensor.history.leaf and not tensor.storage.parameter:
        here = "cpu"
    moves = device is not None and here is not None and device != here
    if casts or moves or constant(kwargs.get("copy")):
        result = _copy(vm, tensor, wanted, surely=casts and _changes_kind(tensor.dtype, wanted))
    else:
        result = views.alias(vm, tensor)
        result.history = tensor.history
        stays = device is not None and device == here and len(given) <= (name == "to")
        if name == "cpu" and not stays:
            result.doubt = "the tensor is on the CPU, where `cpu` returns the same memory"
        elif not stays and (wanted is None or tensor.dtype is None):
            result.doubt = f"`{name}` returns the same memory, as it does when nothing changes"
        only_moves = name in ("cpu", "cuda") or (name == "to" and not _mentions_dtype(vm, kwargs))
        result.dtype = wanted or (tensor.dtype if only_moves else None)
    if type(result) is Tensor:
        if moves:
            result.storage.device = device
        if named is not None or like is not None or _mentions_dtype(vm, kwargs):
            is_named = dtypes.is_float(dtypes.ALIASES.get(name))
            result.own_dtype = is_named or any(map(dtypes.is_spelled_out, given))
        if any(type(each) is Unknown and OF_TORCH in (each.derived or ()) for each in given):
            result.dtype, result.own_dtype = None, True  # As in `getattr(torch, precision)`.
        if "memory_format" in kwargs:
            result.layout = PERMUTED
    return result


def _copy(vm: Machine, tensor: Tensor, dtype: str | None, surely: bool) -> Value:
    copy = apply(vm, table_entry("Tensor.clone"), [tensor], {})
    if type(copy) is Tensor:
        copy.dtype = dtype or tensor.dtype
        if dtype in DISCRETE:
            copy.history = History(NO, None)
        # `model.half()` and the like change what the code seems to say.
        copy.storage.perhaps_of = None if surely else tensor
    return copy


def _changes_kind(old: str | None, new: str | None) -> bool:
    return old is not None and bool({old, new} & DISCRETE)


def _mentions_dtype(vm: Machine, kwargs: Kwargs) -> bool:
    return "dtype" in kwargs or any("dtype" in ast.unparse(node) for node, _ in vm.operands[1:])
