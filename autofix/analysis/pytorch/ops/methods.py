"""Attributes, methods and operators of tensors."""

import ast
from functools import cache

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import ARRAY, TENSOR, History
from autofix.analysis.domain.torch_values import DENSE, PERMUTED, Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    FALSE,
    NO,
    TRUE,
    YES,
    Const,
    Method,
    Unknown,
    Value,
    constant,
    plain,
)
from autofix.analysis.execution.branches import as_value, decide
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import dtypes
from autofix.analysis.pytorch.basics.tensors import (
    held,
    make_leaf,
    new_tensor,
    opaque_result,
    sureness,
)
from autofix.analysis.pytorch.ops import conversions
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.ops.subscripts import table_entry
from autofix.analysis.pytorch.tracking import autograd, views
from autofix.analysis.pytorch.tracking.writes import write
from autofix.optable.table import operation, shared_methods

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.Div: "truediv", ast.Pow: "pow",
    ast.MatMult: "matmul", ast.FloorDiv: "floordiv", ast.Mod: "mod", ast.BitAnd: "and",
    ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "lshift", ast.RShift: "rshift",
}  # fmt: skip
_TO_PYTHON = frozenset({"item", "tolist", "numpy"})
DESCRIPTIONS = frozenset(
    "size dim numel nelement ndimension stride is_contiguous is_floating_point element_size "
    "get_device".split()
)
_PLAIN_ATTRIBUTES = frozenset({"shape", "ndim", "device", "is_cuda", "is_leaf", "layout"})
# Modules and other objects have these too, so that they do not show a value to be a tensor.
_AMBIGUOUS = frozenset(
    "to type cuda cpu float double half bfloat16 size values indices items keys split index "
    "count sort copy apply get update add select step train eval where range equal norm log "
    "real imag data grad backward dim sample t".split()
)


@cache
def evidence(name: str) -> int | None:
    """How sure a call of this method makes it that the receiver is a tensor."""
    if name in _AMBIGUOUS or name.startswith("_") or operation("Tensor." + name) is None:
        return None
    return ARRAY if name in shared_methods() else TENSOR


def attribute(vm: Machine, tensor: Tensor, name: str) -> Value:
    if name in _PLAIN_ATTRIBUTES:
        return plain()
    if name == "dtype":
        return dtypes.of_a_tensor(tensor.dtype) if tensor.dtype else plain()
    if name == "data":
        data = views.alias(vm, tensor, differentiable=False)
        data.through_data = True
        return data
    if name in ("T", "mT", "H", "mH", "real", "imag"):
        view = views.alias(vm, tensor)
        view.layout, view.shape = PERMUTED, object()
        view.part = (
            (tensor.shape, None)
            if name not in ("real", "imag") and tensor.layout == DENSE
            else None
        )
        return view
    if name == "requires_grad":
        return {NO: FALSE, YES: TRUE}.get(tensor.history.grad, TRUE)
    if name == "grad":
        return autograd.gradient_of(vm, tensor)
    return Method(tensor, name)


def set_attribute(vm: Machine, tensor: Tensor, name: str, value: Value) -> None:
    if name == "requires_grad":
        make_leaf(tensor, constant(value) is True)


def call(vm: Machine, tensor: Tensor, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name in DESCRIPTIONS:
        return plain()
    if name in ("retain_grad", "register_hook"):
        return plain()
    if name in _TO_PYTHON:
        result = plain()
        result.dtype = tensor.dtype if name == "numpy" else None
        return result
    if name in conversions.METHODS:
        return conversions.convert(vm, tensor, name, args, kwargs)
    if name == "backward":
        return autograd.backward(vm, [tensor, *args], kwargs)
    if name == "requires_grad_":
        flag = args[0] if args else kwargs.get("requires_grad", TRUE)
        return make_leaf(tensor, constant(flag) is True)
    if name in ("resize_", "resize_as_", "set_"):
        return tensor
    if name == "detach_":
        tensor.history = History(NO, None)
        return tensor
    entry = operation("Tensor." + name)
    if entry is not None:
        if evidence(name) == TENSOR:
            tensor.storage.kind = TENSOR
        return apply(vm, entry, [tensor, *args], kwargs)
    if name in ("new", "new_tensor"):
        return make_leaf(new_tensor(vm), constant(kwargs.get("requires_grad")) is True)
    return opaque_result(vm, [tensor, *args, *kwargs.values()])


def binary(vm: Machine, name: str, left: Value, right: Value) -> Value:
    """At least one side is a tensor."""
    reflected = sureness(left) < 0
    entry = operation(f"Tensor.__{'r' * reflected}{name}__")
    if entry is None:
        return opaque_result(vm, [left, right])
    result = apply(vm, entry, [right, left] if reflected else [left, right], {})
    if type(result) is Tensor and type(left) is type(right) is Tensor and left.shape is right.shape:
        result.shape, result.rank = left.shape, left.rank
    return result


def augmented(vm: Machine, name: str, target: Value, operand: Value) -> Value:
    entry = operation(f"Tensor.__i{name}__")
    return apply(vm, entry, [target, operand], {}) if entry else binary(vm, name, target, operand)


def comparison(vm: Machine, left: Value, right: Value) -> Value:
    tensor, other = (left, right) if sureness(left) >= sureness(right) else (right, left)
    result = apply(vm, table_entry("Tensor.eq"), [tensor, other], {})
    if type(result) is Tensor and type(tensor) is Tensor:
        same = type(other) is Tensor and other.shape is tensor.shape
        if same or type(other) is Const or (type(other) is Unknown and other.plain):
            result.shape, result.rank = tensor.shape, tensor.rank
    return result


def initialise(vm: Machine, tensor: Tensor, name: str) -> None:
    """`nn.init` writes without recording a gradient."""
    enabled, vm.mode.grad_enabled = vm.mode.grad_enabled, False
    write(vm, tensor, ALWAYS, "method", name)
    vm.mode.grad_enabled = enabled


def is_a_tensor(vm: Machine, value: Value) -> Value:
    """What `torch.is_tensor` says."""
    if sureness(value) == TENSOR:
        return TRUE
    answer = value.derive("is_tensor", plain) if type(value) is Unknown else plain()
    for _, each in held(value, 0):
        if type(each) is Tensor and each.storage.kind == ARRAY:
            outcome = each.storage.tested or decide(vm, answer)
            if type(outcome) is not bool:
                each.storage.tested = outcome
                answer = as_value(outcome)
    return answer
