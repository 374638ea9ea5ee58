"""Turn what the watcher sees into events, and halt the process after enough steps."""

from __future__ import annotations

import functools
import linecache
import multiprocessing
import os
import sys
from collections.abc import Callable
from typing import Any

import torch

from autofix.probe.capture import Capturer
from autofix.probe.events import Event, Readings, Request, RuntimeEvent
from autofix.probe.readings import MAX_PASSES, Meter
from autofix.probe.seal import Seal
from autofix.probe.watching import stacks
from autofix.probe.watching.watcher import Listener, Watcher


class Reporter(Listener):
    def __init__(self, tell: Callable[[Event], None], request: Request, seal: Seal) -> None:
        self._tell, self._request, self._seal = tell, request, seal
        self.watcher = Watcher(self, restores=request.comparable)
        self._meter = Meter() if request.comparable else None
        self._cells: set[str] = set()
        self._capturer = Capturer(request.targets, request.root)
        if request.targets:
            self._capturer.start()
        if request.comparable:
            torch.default_generator.manual_seed(0)
            torch.cuda.manual_seed_all(0)  # It waits until CUDA is first used.
        if hasattr(torch, "compile"):
            self._note_compilation()

    def _note_compilation(self) -> None:
        compile_model = torch.compile

        @functools.wraps(compile_model)
        def noted(*args: Any, **kwargs: Any) -> Any:
            self._tell(Event("compiled"))
            return compile_model(*args, **kwargs)

        torch.compile = noted

    def observed(self, runtime_event: RuntimeEvent) -> None:
        for frame in (
            *runtime_event.write,
            *runtime_event.save,
            *runtime_event.backward,
            *runtime_event.configured,
        ):
            self._tell_of_cell(frame.path)
        self._tell(Event("runtime_event", runtime_event=runtime_event))

    def _tell_of_cell(self, path: str) -> None:
        """IPython keeps a cell's code in `linecache`, under the name of no real file."""
        entry = linecache.cache.get(path, ())
        is_cell = len(entry) == 4 and entry[1] is None and "IPython" in sys.modules
        if (
            is_cell
            and path not in self._cells
            and os.path.realpath(path) not in self._request.texts
        ):
            self._cells.add(path)
            self._tell(Event("cell", "".join(linecache.getlines(path)), path))

    def overwritten(self, stack: stacks.Raw) -> None:
        self._capturer.reached(stack)

    def before_backward(self, repeats: int, outputs: tuple[Any, ...]) -> None:
        if repeats >= self._request.steps:
            self._seal.halt(Event("stopped"), self.finish)
        self._tell(Event("backward"))
        if self._meter is not None and self.watcher.passes < MAX_PASSES:
            self._record(self._meter.loss(outputs))

    def after_backward(self, returned: Any) -> None:
        if self._meter is not None and self.watcher.passes <= MAX_PASSES:
            self._record(self._meter.gradients(returned))
        if self.watcher.passes == self._request.dies_after:
            self.would_raise()

    def would_raise(self) -> None:
        if obstacle := self._seal.pass_the_bug():
            self._seal.halt(Event("cut", obstacle), self.finish)

    def finish(self) -> None:
        """After an exception, the state is not one that another run would reach."""
        if self._meter is not None and self.watcher.passes and not hasattr(sys, "last_value"):
            self._record(self._meter.state(self.watcher.was_overwritten))

    def _record(self, readings: Readings) -> None:
        self._tell(Event("readings", _process_name(), readings=readings))


def _process_name() -> str:
    """The same in each run of a command, and different for each of its ranks."""
    return f"{os.environ.get('RANK', '')} {multiprocessing.current_process().name}"
