"""Calls of `torch.*` by name, and of the libraries whose operations have no Python source."""

import ast
import re
from dataclasses import replace
from functools import cache

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY, MAYBE, TENSOR
from autofix.analysis.domain.torch_values import (
    DENSE,
    PERMUTED,
    SLICED,
    Expansion,
    Mode,
    Optimizer,
    Tensor,
)
from autofix.analysis.domain.values import (
    ASSUMED,
    FALSE,
    FOREIGN,
    FRESH,
    NO,
    NONE,
    TRUE,
    YES,
    Const,
    External,
    Partial,
    Seq,
    Unknown,
    Value,
    constant,
    plain,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import SAMPLE
from autofix.analysis.pytorch.basics import dtypes
from autofix.analysis.pytorch.basics.tensors import (
    derived_result,
    device_named,
    held,
    make_leaf,
    new_tensor,
    opaque_result,
    promote,
    sureness,
    tensors_of,
)
from autofix.analysis.pytorch.models import layers, replicas
from autofix.analysis.pytorch.ops import methods, sparse
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.ops.subscripts import table_entry
from autofix.analysis.pytorch.tracking import autograd, views
from autofix.optable.table import DISTRIBUTION_METHODS, Operation, operation

_ALWAYS_FALSE = re.compile(
    r"torch\..*is_(scripting|tracing|\w*compiling|in_onnx_export|exporting)$"
)
_RETURN_THEIR_ARGUMENT = frozenset(
    "compile script DataParallel FullyShardedDataParallel weight_norm spectral_norm "
    "script_if_tracing unused export disable wrap convert_sync_batchnorm".split()
)
# These modes of `F.pad` save their input, as the layers of the same names do.
_SAVING_PADS = ("reflect", "replicate")
_FROM_DATA = re.compile(r"torch\.(tensor|as_tensor|from_numpy|(cuda\.)?[A-Za-z]*Tensor)$")


def call(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    family, _, last = name.rpartition(".")
    if _FROM_DATA.match(name):
        return _from_data(vm, last, args, kwargs)
    entry = operation("F." + last if family == "torch.nn.functional" else name)
    if entry is None and family == "torch.Tensor" and args:
        return vm.call(vm.attribute(args[0], last), args[1:], kwargs)
    if last == "einsum" and len(args) == 2 and type(args[1]) is Seq:
        args = [args[0], *args[1].slots]
    if last == "pad" and constant(args[2] if args[2:] else kwargs.get("mode")) in _SAVING_PADS:
        entry, args, kwargs = _saving_pad(), args[:1], {}
    if entry is not None:
        if "dropout" in last and family != "torch":
            return layers.dropout(vm, entry, args, kwargs, None)
        result = apply(vm, entry, args, kwargs)
        if last in ("arange", "randperm") and type(result) is Tensor:
            result.rank = 1
            whole = all(type(constant(a)) is not float and sureness(a) < ARRAY for a in args)
            result.dtype = result.dtype if "dtype" in kwargs or not whole else "int64"
        return result
    if family.startswith("torch.nn") and last[:1].isupper():
        built = _nn_class(vm, last, args, kwargs)
        if built is not None:
            return built
    if family.startswith("torch.distributions") and last[:1].isupper():
        return _distribution(vm, last, args, kwargs)
    return _by_name(vm, name, family, last, args, kwargs)


@cache
def _saving_pad() -> Operation:
    return replace(table_entry("nn.ReplicationPad2d"), name="F.pad")


def _distribution(vm: Machine, kind: str, args: Args, kwargs: Kwargs) -> Value:
    """Unknown, apart from the methods that the table has, which take its parameters by name."""
    made = opaque_result(vm, [*args, *kwargs.values()])
    made.derived = {}
    for method in DISTRIBUTION_METHODS:
        if entry := operation(f"torch.distributions.{kind}.{method}"):
            given = dict(zip(entry.constructor, args, strict=False)) | kwargs
            made.derived[method] = Partial(External(entry.name), [], given)
    return made


def _nn_class(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value | None:
    if name == "Parameter":
        return layers.parameter(vm, args, kwargs)
    if name == "Buffer" and args:
        return args[0]
    return layers.construct(vm, name, args, kwargs)


def _by_name(vm: Machine, name: str, family: str, last: str, args: Args, kwargs: Kwargs) -> Value:
    first = args[0] if args else None
    if last == "DistributedDataParallel" and (args or "module" in kwargs):
        return replicas.replicate(vm, args, kwargs)
    if last == "convert_sync_batchnorm" and first is not None:
        replicas.synchronise(vm, first)
    if last in ("no_grad", "inference_mode", "enable_grad", "set_grad_enabled", "autocast"):
        return _mode(vm, last, args, kwargs)
    if family == "torch.nn.init" and first is not None:
        for _, tensor in tensors_of(vm, first, TENSOR):
            methods.initialise(vm, tensor, last)
        return first
    if family.startswith("torch.optim") and "scheduler" not in family and last[:1].isupper():
        found = list(held(first or kwargs.get("params", NONE), objects=False))
        vm.demand.behind_updates.update(*(v.pending for _, v in found if type(v) is Unknown))
        trained = list(dict.fromkeys(t for _, t in found if type(t) is Tensor))
        for each in trained:
            each.storage.gradient_wanted = True
        return Optimizer(trained)
    if last == "saved_tensors_hooks" and first is not None:
        return autograd.saved_tensors_hooks(vm, first)
    if last == "device":
        device = plain()
        device.device = device_named(first)
        return device
    if name == "torch.autograd.backward":
        return autograd.backward(vm, args, kwargs)
    if name == "torch.autograd.grad":
        return autograd.gradients(vm, args, kwargs)
    if last == "checkpoint":
        return autograd.checkpoint(vm, args, kwargs)
    if last == "Variable" and first is not None:
        detached = vm.call(vm.attribute(first, "detach"), [], {})
        wanted = constant(kwargs.get("requires_grad")) is True
        return make_leaf(detached, wanted) if type(detached) is Tensor else detached
    if last in _RETURN_THEIR_ARGUMENT and first is not None:
        return first
    if last == "is_grad_enabled":
        return TRUE if vm.mode.grad_enabled else FALSE
    if last == "is_tensor" and first is not None:
        return methods.is_a_tensor(vm, first)
    if _ALWAYS_FALSE.match(name):
        return FALSE
    if last in ("Size", "finfo", "iinfo", "manual_seed") or last.startswith("is_"):
        return plain()
    if last.startswith("_foreach_") and last.endswith("_") and type(first) is Seq:
        for position, item in enumerate(first.slots):
            rest = [_item(each, position) for each in args[1:]]
            vm.call(vm.attribute(item, last.removeprefix("_foreach_")), rest, kwargs)
        return NONE
    if last == "pad_packed_sequence":
        padded = promote(vm, derived_result(vm, args[:1]), TENSOR)
        if constant(args[1] if args[1:] else kwargs.get("batch_first")):
            padded.layout = PERMUTED
        return vm.seq("tuple", [padded, new_tensor(vm, "int64")])
    if family == "torch.sparse" or last.startswith("sparse_"):
        return sparse.call(vm, last, args, kwargs)
    return opaque_result(vm, [*args, *kwargs.values()])


def _item(value: Value, position: int) -> Value:
    if type(value) is not Seq:
        return value
    return value.slots[position] if position < len(value.slots) else Unknown()


def _mode(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name == "autocast":
        return _autocast(vm, args, kwargs)
    flag = args[0] if args else kwargs.get("mode")
    if name == "set_grad_enabled":
        return Mode(grad=constant(flag) is not False)
    mode = Mode(grad=name == "enable_grad" or constant(flag) is False)
    if name == "inference_mode" and (flag is None or type(flag) is Const):
        mode.inference = vm.site
    return mode


def _autocast(vm: Machine, args: Args, kwargs: Kwargs) -> Mode:
    enabled = kwargs.get("enabled", TRUE)
    if type(enabled) is Const and not enabled.value:
        return Mode(autocast=NO)
    vm.built.mixes_precision = True
    # For a device that the code may not be on, it does nothing.
    kind = args[0] if args else kwargs.get("device_type", Const("cuda"))
    code = vm.frame.scope.module.facts.around(vm.node)
    on_a_gpu = "is_available" not in code.called and bool(code.methods & {"cuda", "to"})
    applies = device_named(kind) == "cpu" or (device_named(kind) == "cuda" and on_a_gpu)
    return Mode(autocast=YES if applies and type(enabled) is Const else ASSUMED)


def _from_data(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    data = args[0] if args else NONE
    if name == "as_tensor" and type(data) is Tensor:
        return methods.call(vm, data, "to", [], kwargs)
    made = new_tensor(vm)
    made.storage.inference = None if vm.loading else vm.mode.inference
    made.storage.device = device_named(kwargs["device"]) if "device" in kwargs else None
    if "device" not in kwargs and "cuda" not in ast.unparse(vm.node) and name != "as_tensor":
        made.storage.device = "cpu"
    innermost, rank = data, 0
    while type(innermost) is Seq and innermost.slots:
        innermost, rank = innermost.slots[0], rank + 1
    if type(innermost) is Const and (rank or name == "tensor"):
        made.rank = rank
        kinds = {type(constant(each)) for each in (data.slots if type(data) is Seq else [data])}
        kind = float if float in kinds else type(innermost.value)
        made.dtype = {bool: "bool", int: "int64", float: "float32"}.get(kind)
    if type(data) is Unknown:
        made.dtype, made.own_dtype = data.dtype, not name.endswith("Tensor")
        made.storage.origin = FOREIGN if name != "tensor" else made.storage.origin
    if name.endswith("Tensor"):
        # Given sizes it allocates, and given a tensor it shares the memory.
        made.storage.origin = FOREIGN if sureness(data) >= MAYBE else FRESH
        made.dtype = dtypes.ALIASES.get(name.removesuffix("Tensor").lower(), "float32")
    if "dtype" in kwargs:
        made.dtype = dtypes.named(kwargs["dtype"])
    return make_leaf(made, constant(kwargs.get("requires_grad")) is True)


def call_numpy(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    """An array is no tensor, but its dtype carries over to one made from it."""
    result = plain()
    last = name.rpartition(".")[2]
    if last == "randint" and not args[2:] and "size" not in kwargs:
        return result
    inherited = next((a.dtype for a in args if type(a) is Unknown and a.dtype), None)
    for position in range(SAMPLE if last == "arange" else 0):
        result.derive(("item", position), plain)  # Its items are numbers, and no arrays.
    if "dtype" in kwargs or last in ("float32", "float16", "int64"):
        result.dtype = dtypes.named(kwargs.get("dtype")) or (last if last[-1].isdigit() else None)
    elif last in ("arange", "argsort", "randint", "permutation", "choice", "where", "nonzero"):
        result.dtype = "int64"
    elif last in ("array", "asarray", "load", "stack", "concatenate"):
        result.dtype = inherited
    else:
        result.dtype = inherited if dtypes.is_float(inherited) else "float64"
    return result


def call_einops(vm: Machine, name: str, args: Args, kwargs: Kwargs) -> Value:
    last = name.rpartition(".")[2]
    pattern = constant(args[1]) if args[1:] else None
    if last == "einsum" and len(args) > 1:
        return apply(vm, table_entry("torch.einsum"), [args[-1], *args[:-1]], {})
    if last == "pack" and args:
        return vm.seq("tuple", [apply(vm, table_entry("torch.cat"), args[:1], {}), plain()])
    if last == "unpack" and args:
        found = [(g, _rearranged(vm, t, "->")) for g, t in tensors_of(vm, args[0], ARRAY)]
        return vm.seq("list", [vm.paths.join(found) or Unknown()] * (vm.unpacking or 1), True)
    if last == "Rearrange" and args:
        return Partial(External("einops.rearrange"), [], {"pattern": args[0]})
    pattern = pattern or constant(kwargs.get("pattern"))
    if last not in ("rearrange", "repeat", "reduce") or not args or not isinstance(pattern, str):
        return opaque_result(vm, args)
    source = args[0]
    if type(source) is Seq:
        return apply(vm, table_entry("torch.stack"), [source], {})
    if last != "rearrange":
        result = apply(vm, table_entry("Tensor.sum"), [source], {})
        if type(result) is Tensor and type(source) is Tensor and last == "repeat":
            result.storage.perhaps_of = source  # A new axis is only expanded.
            if "(" not in pattern:
                result.expansion = Expansion(vm.site, (), False)
        return result
    found = [(g, _rearranged(vm, t, pattern)) for g, t in tensors_of(vm, source, ARRAY)]
    return vm.paths.join(found) or Unknown()


def _rearranged(vm: Machine, tensor: Tensor, pattern: str) -> Value:
    """Splitting and reordering axes gives a view. Merging axes that were apart gives a copy."""
    left, _, right = pattern.partition("->")
    before, after = (re.findall(r"[\w.]+", side) for side in (left, right))
    order = f" {' '.join(before)} "
    merged = [" ".join(group.split()) for group in re.findall(r"\((.*?)\)", right)]
    is_sliced = tensor.layout == SLICED
    if any(f" {g} " not in order for g in merged) or (
        merged and tensor.layout != DENSE and not is_sliced
    ):
        return apply(vm, table_entry("Tensor.reshape"), [_strided(tensor), plain()], {})
    view = views.alias(vm, tensor)
    view.shape, view.rank = object(), None
    if merged and is_sliced:
        view.doubt = "`rearrange` returns the same memory, as it does when it need not copy"
    view.layout = tensor.layout if before == after else PERMUTED
    return view


def _strided(tensor: Tensor) -> Tensor:
    strided = tensor.alias()
    strided.layout = PERMUTED
    return strided
