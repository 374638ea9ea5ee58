"""Record the first steps of a command's training loop, in place of watching it for hazards."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import zlib
from collections import Counter
from typing import Any, Callable, Iterator

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from autofix.portable.recording.training import LoopRecorder
from autofix.probe.events import Event, Request, process_name
from autofix.probe.seal import Seal

# The command is halted after this many updates of one kind, or this many backward passes.
MAX_UPDATES, MAX_PASSES = 11, 100
# Only the first updates are compared: at the halt, one version may be an update ahead.
COMPARED_UPDATES = 4


class _SameNoise(TorchDispatchMode):
    """Once training has started, a forward pass that is repeated draws what it drew before."""

    def __init__(self, recorder: LoopRecorder) -> None:
        super().__init__()
        self._recorder, self._process = recorder, os.getpid()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if self._recorder.has_started and torch.Tag.nondeterministic_seeded in op.tags:
            if os.getpid() == self._process:
                _seed()
        return op(*args, **(kwargs or {}))


def _seed() -> None:
    torch.default_generator.manual_seed(0)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(0)


class TrainingReporter:
    def __init__(self, tell: Callable[[Event], None], request: Request, seal: Seal) -> None:
        training = request.training
        assert training is not None
        self._seal, self._dies_after = seal, request.dies_after
        self._tell, self._same_noise = tell, training.same_noise
        self._recorder = LoopRecorder(training.setup, COMPARED_UPDATES)
        self._recorder.before_backward = self._before_backward
        self._recorder.before_forward = self._recorder.settle
        self._has_reported = False
        torch.manual_seed(0)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        noise = _SameNoise(self._recorder) if self._same_noise else contextlib.nullcontext()
        with self._recorder.recording(), noise:
            yield

    def _before_backward(self) -> None:
        updates = Counter(map(id, self._recorder.updated))
        passes = len(self._recorder.record.passes)
        if max(updates.values(), default=0) >= MAX_UPDATES or passes >= MAX_PASSES:
            self.finish()
            self._seal.halt(Event("stopped"))
        if passes + 1 == self._dies_after and (obstacle := self._seal.pass_the_bug()):
            self._seal.halt(Event("cut", obstacle))
        self._tell(Event("backward"))

    def finish(self) -> None:
        if self._has_reported or not self._recorder.record.passes:
            return
        self._has_reported = True
        record = self._recorder.finish()
        numpy = sys.modules.get("numpy.random")
        _, words, position, *_ = numpy.get_state() if numpy else (None, (), 0)
        others = random.getstate(), list(words), position
        states = [torch.get_rng_state()]
        states += torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        record.torch_draws = zlib.crc32(bytes(torch.cat(states).tolist()))
        record.other_draws = zlib.crc32(repr(others).encode())
        self._tell(Event("record", process_name(), record=record))
