"""The `ctx` for a custom `backward`, with generated tensors that autograd has really saved."""

from __future__ import annotations

import ast
from typing import Any

import torch

from autofix.worker.stubs.guesses import Inputs
from autofix.worker.stubs.objects import LENGTH, Record

MAX_INPUTS = 16


class _Saver(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return torch.zeros(())


class SavedContext(Record):
    needs_input_grad = (True,) * MAX_INPUTS

    def __init__(self, backward: ast.AST, inputs: Inputs) -> None:
        super().__init__(inputs.argument)
        tensors = [inputs.tensor(inputs.shape) for _ in range(_saved_count(backward))]
        vars(self)["_result"] = _Saver.apply(*tensors)

    @property
    def saved_tensors(self) -> Any:
        """Raises as in a backward pass, once one of them has been overwritten."""
        return vars(self)["_result"].grad_fn.saved_tensors


def _saved_count(backward: ast.AST) -> int:
    for node in ast.walk(backward):
        if isinstance(node, ast.Assign) and getattr(node.value, "attr", "") == "saved_tensors":
            return len(getattr(node.targets[0], "elts", range(LENGTH)))
    return LENGTH
