"""Record the code around a write, with whole tensors and with a plain step for each optimizer's.

Adam turns the rounding error of a gradient that should be zero into a full step, after which two
equivalent programs part ways. Plain descent moves the weights without that.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from autofix.portable.comparing.record import Record
from autofix.portable.recording.recorder import Recorder
from autofix.worker.session.devices import inherit_device
from autofix.worker.session.exact import Exact
from autofix.worker.session.interception import unseen

_LARGEST_RATE = 0.01


class WriteRecorder(Recorder[Exact]):
    def __init__(self, counts_paths: bool) -> None:
        super().__init__(Exact.copy, counts_paths)

    def note_weight(self, weight: torch.Tensor, data: object) -> None:
        inherit_device(weight, data)
        super().note_weight(weight, data)

    def finish(self) -> Record[Exact]:
        for each in self.weights:
            if not each.tensor.is_leaf:  # A value with a graph was written to it.
                self.weights.drop(each)
        record = super().finish()
        record.final = record.weights
        return record

    def _update(self, optimizer: torch.optim.Optimizer, call: partial[Any]) -> Any:
        if not call.func.__module__.startswith("torch.optim"):
            return call()  # The write may be in it.
        closure = next(iter((*call.args[1:], *call.keywords.values())), None)
        with torch.enable_grad():
            loss = closure and closure()
        with unseen(), torch.no_grad():
            for group in optimizer.param_groups:
                for weight in group["params"]:
                    if weight.grad is not None:
                        weight.add_(weight.grad, alpha=-min(float(group["lr"]), _LARGEST_RATE))
        return loss
