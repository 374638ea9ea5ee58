"""The `ctx` for a custom `backward`, with generated tensors that autograd has really saved."""

from __future__ import annotations

import ast
from typing import Any

import torch

from autofix.worker.stubs.fresh import Fresh
from autofix.worker.stubs.guesses import Inputs
from autofix.worker.stubs.objects import LENGTH
from autofix.worker.stubs.stub import Stub, facts

MAX_INPUTS = 16


class _Saver(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *tensors: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(*tensors)
        return torch.zeros(())


class SavedContext(Stub):
    needs_input_grad = (True,) * MAX_INPUTS

    def __init__(self, backward: ast.AST, inputs: Inputs) -> None:
        super().__init__(Fresh(inputs.argument), "ctx", 0)
        tensors = [inputs.tensor(inputs.shape) for _ in range(_saved_count(backward))]
        facts(self).made_from = [_Saver.apply(*tensors)]

    @property
    def saved_tensors(self) -> Any:
        """Raises as in a backward pass, once one of them has been overwritten."""
        return facts(self).made_from[0].grad_fn.saved_tensors


def _saved_count(backward: ast.AST) -> int:
    for node in ast.walk(backward):
        if isinstance(node, ast.Assign) and getattr(node.value, "attr", "") == "saved_tensors":
            return len(getattr(node.targets[0], "elts", range(LENGTH)))
    return LENGTH
