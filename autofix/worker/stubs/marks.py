"""Mark the tensors that are tensors only in this run: another caller may pass something else."""

from __future__ import annotations

from typing import Any

import torch

from autofix.worker.stubs.squares import leaves

_MARK = "_autofix_may_be_no_tensor"
# What Python's operators call. They give a number for numbers.
_OPERATORS = frozenset(
    "add radd sub rsub mul rmul div rdiv truediv rtruediv floordiv rfloordiv remainder pow rpow "
    "neg abs getitem".split()
)


def marked(value: Any) -> Any:
    for each in leaves(value, 1):
        if isinstance(each, torch.Tensor):
            setattr(each, _MARK, True)
    return value


def is_marked(tensor: torch.Tensor) -> bool:
    return _MARK in vars(tensor)


def pass_on(name: str, operands: tuple[Any, ...], result: Any) -> None:
    if name.strip("_") in _OPERATORS:
        tensors = [each for each in operands if isinstance(each, torch.Tensor)]
        if all(map(is_marked, tensors[:1] if name == "__getitem__" else tensors)):
            marked(result)
