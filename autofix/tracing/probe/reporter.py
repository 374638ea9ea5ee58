"""Turn what the watcher sees into events, and halt the process after enough steps."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

from autofix.tracing.probe import stacks
from autofix.tracing.probe.capture import Capturer
from autofix.tracing.probe.events import Event, Request, Sighting
from autofix.tracing.probe.watcher import Listener, Watcher

COMPARED_PASSES = 3
# How long a halted process waits to be ended, in case autofix itself was killed.
_PATIENCE_SECONDS = 60


class Reporter(Listener):
    def __init__(self, tell: Callable[[Event], None], request: Request) -> None:
        self._tell, self._request = tell, request
        self.watcher = Watcher(self)
        self._capturer = Capturer(request.targets, request.root)
        if request.targets:
            self._capturer.start()
        if request.comparable:
            torch.default_generator.manual_seed(0)
        compile_model = torch.compile

        @functools.wraps(compile_model)
        def noted(*args: Any, **kwargs: Any) -> Any:
            tell(Event("compiled"))
            return compile_model(*args, **kwargs)

        torch.compile = noted

    def sighted(self, sighting: Sighting) -> None:
        self._tell(Event("sighting", sighting=sighting))

    def overwritten(self, stack: stacks.Raw) -> None:
        self._capturer.reached(stack)

    def before_backward(self, repeats: int, outputs: tuple[Any, ...]) -> None:
        if repeats >= self._request.steps:
            self._halt()
        compared = self._request.comparable and self.watcher.passes < COMPARED_PASSES
        self._tell(Event("backward", loss=_total(outputs) if compared else None))

    def _halt(self) -> None:
        """Exiting would let a shell go on to its next command, and raising would run handlers."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        self._tell(Event("stopped"))
        time.sleep(_PATIENCE_SECONDS)
        os._exit(1)


def _total(outputs: tuple[Any, ...]) -> float | None:
    try:
        return sum(float(each.detach().abs().sum()) for each in outputs)
    except (AttributeError, RuntimeError):
        return None
