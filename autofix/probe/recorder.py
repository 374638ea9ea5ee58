"""Record a command's first backward passes and its final state, to compare it with another run."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Callable, Iterator, Sequence

import torch

from autofix.portable.comparing.differences import FLOOR
from autofix.portable.comparing.record import Record
from autofix.portable.comparing.sketches import Sketch
from autofix.portable.recording.graphs import leaves_of
from autofix.portable.recording.interception import BackwardCall, seeing_passes
from autofix.portable.recording.recorder import Recorder
from autofix.portable.recording.sketching import sketch
from autofix.portable.recording.state import Walk

MAX_PASSES = 32
MAX_TENSORS = 2000


class _Variables(Walk):
    """In the user's own process, where any module may be theirs and a mapping may load data."""

    most_items, containers = MAX_TENSORS, (list, tuple, deque, dict)
    opaque = (*Walk.opaque, type, FunctionType, torch.optim.Optimizer)

    @staticmethod
    def is_users(definition: Any) -> bool:
        return True


class CommandRecorder(Recorder[Sketch]):
    """It sends the record in parts, since the process may be killed or leave by `os._exit`."""

    def __init__(self, send: Callable[[Record[Sketch]], None]) -> None:
        super().__init__(sketch)
        self._send = send
        self._passes = 0
        self._noisy: set[str] = set()

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Only the weights that a pass reaches are held, so that no other is kept alive."""
        with seeing_passes(self._on_pass):
            yield

    def _differentiate(self, call: BackwardCall, cuts: Sequence[Any] = ()) -> Any:
        if self._passes >= MAX_PASSES:
            return call.run()
        self._passes += 1
        record = self.record = Record()
        reached = [*map(self.weights.add, leaves_of(call.losses) if call.accumulate_grad else ())]
        record.weights = {w.key: sketch(w.tensor) for w in reached if not w.was_looked_up}
        self._name(reached)
        try:
            returned = super()._differentiate(call)
            gradients = record.passes[0].gradients = self._gradients(reached)
        finally:
            self._send(record)
        largest = max((each.norm for each in gradients.values()), default=0.0)
        # Adam turns their rounding errors into full steps.
        self._noisy |= {key for key, each in gradients.items() if 0 < each.norm < FLOOR * largest}
        for each in reached:
            if not isinstance(each.tensor, torch.nn.Parameter):  # A batch, as likely as not.
                self.weights.drop(each)
        return returned

    def send_state(self, was_overwritten: Callable[[torch.Tensor], bool]) -> None:
        """The trained parameters, and the tensors that the script's variables lead to.

        A variable that names overwritten memory is left out: a fix may stop a write that no code
        reads afterwards.
        """
        noisy = {id(each.tensor) for each in self.weights if each.key in self._noisy}
        found: list[tuple[str, Any]] = []
        walk = _Variables()
        for name, value in sorted(vars(sys.modules["__main__"]).items()):
            is_spent = issubclass(type(value), torch.Tensor) and was_overwritten(value)
            if not name.startswith("_") and not is_spent:
                found += itertools.islice(walk.within(f"`{name}`", value), 50 * MAX_TENSORS)
        tensors = [(n, v) for n, v in found if isinstance(v, torch.Tensor) and id(v) not in noisy]
        self._send(
            Record(
                final={w.key: sketch(w.tensor) for w in self.weights if w.key not in self._noisy},
                reads={f"the final value of {n}": sketch(v) for n, v in tensors[:MAX_TENSORS]},
                has_ended=True,
            )
        )
