"""Tell which calls of torch write to a tensor, and to which memory."""

from __future__ import annotations

from typing import Any, Callable

import torch

_OPERATORS = frozenset(
    f"__{name}__"
    for name in "setitem iadd isub imul idiv itruediv ifloordiv imod ipow iand ior ixor".split()
)
_CHANGE_NO_VALUE = frozenset({"requires_grad_", "share_memory_", "detach_", "rename_"})


def target_of(
    function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> torch.Tensor | None:
    """The tensor that the call writes to."""
    target = kwargs.get("out")
    is_method = name.endswith("_") and not name.endswith("__") and name not in _CHANGE_NO_VALUE
    if is_method or name in _OPERATORS or _has_flag(function, args, kwargs):
        target = args[0] if args else next(iter(kwargs.values()), None)
    return target if isinstance(target, torch.Tensor) else None


def _has_flag(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    code = getattr(function, "__code__", None)
    given = dict(zip(code.co_varnames[: code.co_argcount], args)) if code else {}
    return bool(kwargs.get("inplace") or given.get("inplace"))


def rectifies_twice(name: str, target: torch.Tensor) -> bool:
    """Whether it rectifies the result of a ReLU."""
    if name.rstrip("_") not in ("relu", "leaky_relu") or target._base is not None:
        return False
    return type(target.grad_fn).__name__.startswith("ReluBackward")


def memory_of(tensor: torch.Tensor) -> int | None:
    """The address of its storage, which all its views and aliases share."""
    try:
        if tensor.is_sparse:
            tensor = tensor._values()
        return tensor.data_ptr() - int(tensor.storage_offset()) * tensor.element_size() or None
    except RuntimeError:  # It has no storage of its own.
        return None


def tensors_in(*values: Any) -> list[torch.Tensor]:
    """Those of a call's arguments or results, which may come in sequences."""
    found = []
    for each in values:
        if isinstance(each, torch.Tensor):
            found.append(each)
        elif isinstance(each, (list, tuple)) and each and not isinstance(each[0], float):
            found += tensors_in(*each)
    return found
