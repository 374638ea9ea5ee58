"""Store the arguments of the call that reaches a write, for verification to run it again."""

from __future__ import annotations

import contextlib
import os
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType

import torch

from autofix.portable import captured
from autofix.probe.events import CaptureTarget
from autofix.probe.watching import layers, stacks

# Until the write is reached, each call replaces the one before.
MAX_CALLS = 24


class Capturer:
    def __init__(self, targets: Sequence[CaptureTarget], root: str) -> None:
        self._waiting, self._root = list(targets), root
        self._names = {target.function.rpartition(".")[2] for target in targets}
        self._calls: Counter[CaptureTarget] = Counter()

    def start(self) -> None:
        if sys.gettrace() is None:  # A debugger or a coverage tool was here first.
            sys.settrace(self._called)

    def reached(self, stack: stacks.Raw) -> None:
        if self._waiting:
            lines = {(frame.path, frame.line) for frame in stacks.resolved(stack)}
            self._keep([each for each in self._waiting if each.write not in lines])

    def _keep(self, waiting: list[CaptureTarget]) -> None:
        self._waiting = waiting
        if not waiting and sys.gettrace() == self._called:
            sys.settrace(None)

    def _called(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if code.co_name not in self._names or not torch.is_grad_enabled():
            return
        place = stacks.path_of(code), stacks.name_of(code)
        for target in self._waiting:
            if (target.path, target.function) == place:
                self._calls[target] += 1
                # Whatever goes wrong costs the capture, never the user's run.
                with contextlib.suppress(Exception):
                    self._store(frame, target.file)
        self._keep([each for each in self._waiting if self._calls[each] < MAX_CALLS])

    def _store(self, frame: FrameType, file: str) -> None:
        used = {name: frame.f_globals.get(name) for name in _names_in(frame.f_code)}
        data = {
            name: value
            for name, value in used.items()
            if value is not None and not isinstance(value, (ModuleType, FunctionType, type))
        }
        partial = f"{file}.{os.getpid()}"
        captured.dump(partial, dict(frame.f_locals), data, self._root, self._built_at)
        os.replace(partial, file)

    def _built_at(self, layer: object) -> list[captured.CallEnd]:
        frames = stacks.resolved(layers.origin_of(layer))
        return [(frame.path, frame.end_line, frame.end_column) for frame in frames]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
