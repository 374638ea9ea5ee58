"""Just enough about dtypes to tell masks from indices, and to keep a fix from promoting."""

import re
from functools import cache

from autofix.analysis.domain.frames import Kwargs
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import External, Value, usual
from autofix.analysis.execution.machine import Machine
from autofix.optable.table import Output

_WIDTH = {
    name: width
    for width, name in enumerate(
        "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
    )
}
ALIASES = {
    "float": "float32", "double": "float64", "half": "float16", "long": "int64", "int": "int32",
    "short": "int16", "byte": "uint8", "char": "int8", "bool": "bool", "bfloat16": "bfloat16",
}  # fmt: skip
# What autocast makes of a layer's result: narrower than float32, but not known exactly.
AUTOCAST = "bfloat16"
_LOW_PRECISION = re.compile(
    r"(lazy)?(linear|conv(_?transpose)?\dd)|(addb?|b|baddb)?mm|(__r?)?matmul(__)?|prelu|"
    r"scaled_dot_product_attention"
)


@cache
def of_a_tensor(name: str) -> External:
    """`x.dtype`. A cast to it follows the model, where `.float()` does not."""
    return External(f"torch.{name}")


def is_spelled_out(value: Value | None) -> bool:
    name = named(value)
    return name is not None and is_float(name) and value is not of_a_tensor(name)


def named(value: Value | None) -> str | None:
    """The dtype that `torch.float32`, `bool` and the like stand for."""
    settled = value and usual(value)
    if type(settled) is not External:
        return None
    name = settled.name.rpartition(".")[2]
    if settled.name.startswith("builtins."):
        return {"float": "float64", "int": "int64", "bool": "bool"}.get(name)
    name = ALIASES.get(name.removesuffix("Tensor").lower(), name)
    return name if name in _WIDTH else None


def of_result(
    vm: Machine,
    name: str,
    output: Output,
    operands: list[Tensor],
    kwargs: Kwargs,
    layer: Layer | None,
) -> str | None:
    if "dtype" in kwargs:
        return named(kwargs["dtype"])
    if output.dtype is not None and not (output.dtype == "float32" and operands):
        bitwise = output.dtype == "int64" and all(each.dtype == "bool" for each in operands)
        return "bool" if bitwise and operands and "arg" not in name else output.dtype
    if vm.mode.autocast and is_autocast(name):
        return AUTOCAST
    known = [each.dtype for each in operands]
    if layer is not None and layer.operation.weights:
        return known[0] if known and is_float(known[0]) else "float32"
    if not known or None in known:
        return None
    widest = max(known, key=lambda dtype: _WIDTH.get(dtype or "", 0))
    # Arithmetic on integers and masks often gives floats: `mask * 0.5`, `count / 2`.
    return widest if is_float(widest) or name in _KEEP_INTEGERS else None


_KEEP_INTEGERS = frozenset(
    "clone cat stack roll flip repeat gather triu tril zeros_like ones_like __getitem__ __and__ "
    "__or__ __xor__ bitwise_not contiguous reshape flatten".split()
)


def is_autocast(name: str) -> bool:
    """Whether autocast runs the operation in low precision, on cast copies of its inputs."""
    return _LOW_PRECISION.fullmatch(name.lower()) is not None


def is_float(dtype: str | None) -> bool:
    return dtype is not None and "float" in dtype


def would_change(target: Tensor, operands: list[Tensor]) -> bool:
    """`a += b` keeps the dtype of `a`, and `a + b` takes the wider one."""
    own = _WIDTH.get(target.dtype or "float32", 0)
    return any(_WIDTH.get(each.dtype or "bool", 0) > own for each in operands)


def may_change(vm: Machine, target: Tensor, operands: list[Tensor]) -> bool:
    """A model's own tensors share one dtype, unless the code gives a reason to doubt it."""
    if vm.built.mixes_precision:
        return bool(operands)
    if target.own_dtype and target.dtype not in (None, "float32"):
        return any(each.dtype != target.dtype for each in operands)
    return any(
        each.own_dtype and (each.dtype is None or each.dtype != target.dtype) for each in operands
    )
