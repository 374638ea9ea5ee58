"""Turn what the watcher sees into events, and halt the process after enough steps."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch

from autofix.portable.comparing.record import Record
from autofix.portable.comparing.sketches import Sketch
from autofix.probe.capture import Capturer
from autofix.probe.events import Event, Request, RuntimeEvent, process_name
from autofix.probe.recorder import CommandRecorder
from autofix.probe.seal import Seal
from autofix.probe.watching import stacks
from autofix.probe.watching.watcher import Listener, Watcher


class Reporter(Listener):
    def __init__(self, tell: Callable[[Event], None], request: Request, seal: Seal) -> None:
        self._tell, self._request, self._seal = tell, request, seal
        self.watcher = Watcher(self, restores=request.comparable)
        self._recorder = CommandRecorder(self._send) if request.comparable else None
        self._cells: set[str] = set()
        self._capturer = Capturer(request.targets, request.root)
        if request.targets:
            self._capturer.start()
        if request.comparable:
            torch.default_generator.manual_seed(0)
            torch.cuda.manual_seed_all(0)  # It waits until CUDA is first used.
        if hasattr(torch, "compile"):
            self._note_compilation()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The watcher comes first to each pass, so that one which it halts is not recorded."""
        recording = self._recorder.recording() if self._recorder else contextlib.nullcontext()
        with recording, self.watcher.watching():
            yield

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

    def before_backward(self, repeats: int) -> None:
        if repeats >= self._request.steps:
            self._seal.halt(Event("stopped"), self.finish)
        self._tell(Event("backward"))

    def after_backward(self) -> None:
        if self.watcher.passes == self._request.dies_after:
            self.would_raise()

    def would_raise(self) -> None:
        if obstacle := self._seal.pass_the_bug():
            self._seal.halt(Event("cut", obstacle), self.finish)

    def finish(self) -> None:
        """After an exception, the state is not one that another run would reach."""
        if self._recorder and self.watcher.passes and not hasattr(sys, "last_value"):
            self._recorder.send_state(self.watcher.was_overwritten)

    def _send(self, record: Record[Sketch]) -> None:
        self._tell(Event("record", process_name(), record=record))
