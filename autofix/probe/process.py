"""One Python process of a traced command. It starts to watch once it has imported torch."""

from __future__ import annotations

import atexit
import contextlib
import importlib
import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from autofix.guard.patching import after_import
from autofix.portable.codec import decode, encode
from autofix.probe import OLDEST_TORCH, PATIENCE_SECONDS
from autofix.probe.events import REQUEST_FILE, Event, Request
from autofix.probe.seal import Seal


class EventLog:
    """This process's file of events. A lock on its twin shows that the process is alive."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._sign_in()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._sign_in)

    def _sign_in(self) -> None:
        with contextlib.suppress(ImportError, OSError):
            import fcntl

            path = os.path.join(self.folder, f"{os.getpid()}.alive")
            fcntl.lockf(os.open(path, os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)

    def add(self, event: Event) -> None:
        path = os.path.join(self.folder, f"{os.getpid()}.events")
        with contextlib.suppress(OSError), open(path, "a", encoding="utf-8") as file:
            file.write(json.dumps(encode(event)) + "\n")

    def give_up(self, reason: str) -> NoReturn:
        """A run that cannot be watched is not worth waiting for. autofix ends the command."""
        self.add(Event("trouble", reason))
        time.sleep(PATIENCE_SECONDS)
        os._exit(1)


def start(folder: str) -> None:
    with open(os.path.join(folder, REQUEST_FILE), encoding="utf-8") as file:
        request = decode(Request, json.load(file))
    log = EventLog(folder)
    importlib.import_module("autofix.probe.watching.stacks")  # It notes the working folder.
    seal = Seal(folder, request, log.add)
    _on_failure(seal.failed)
    if request.texts:
        from autofix.probe import overlay

        overlay.install(request.texts, lambda path: log.add(Event("replaced", path)))
    if request.watched:
        from autofix.probe import coverage

        coverage.watch(request.watched, lambda path, n: log.add(Event("ran", str(n), path)))
    if request.comparable:
        import random

        random.seed(0)
        after_import("numpy.random", lambda module: module.seed(0))
    after_import("torch", lambda module: _watch(log, request, seal))


def _watch(log: EventLog, request: Request, seal: Seal) -> None:
    log.add(Event("torch", path=sys.executable))
    version = sys.modules["torch"].__version__
    try:
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_TORCH:
            needed = ".".join(map(str, OLDEST_TORCH))
            log.give_up(f"tracing needs torch {needed} or later, not {version}")
        # No backward pass marks the place of a write that autograd refused before the first.
        if request.dies_after == 0 and (obstacle := seal.pass_the_bug()):
            seal.halt(Event("cut", obstacle))
        from autofix.probe.reporter import Reporter
        from autofix.probe.training import TrainingReporter

        reporter = (TrainingReporter if request.training else Reporter)(log.add, request, seal)
        undo = contextlib.ExitStack()
        undo.enter_context(reporter.watching())
    except Exception as error:
        log.give_up(f"{type(error).__name__}: {error}")
    if threading.current_thread() is threading.main_thread():
        atexit.register(_leave, undo)
        atexit.register(reporter.finish)
    if isinstance(reporter, Reporter):
        _on_failure(reporter.watcher.failed)


def _leave(undo: contextlib.ExitStack) -> None:
    """Hooks that outlive the interpreter crash it."""
    with contextlib.suppress(RuntimeError):
        undo.close()


def _on_failure(tell: Callable[[BaseException], None]) -> None:
    """Of an exception that ends the process, or that a framework catches and prints."""

    def seen(error: BaseException | None) -> None:
        for _ in range(8):
            if isinstance(error, BaseException):
                tell(error)
                error = error.__cause__ or error.__context__

    def telling(owner: Any, name: str, error_of: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with contextlib.suppress(Exception):
                seen(error_of(*args))
            return original(*args, **kwargs)

        setattr(owner, name, wrapper)

    def in_pytest(module: Any) -> None:
        telling(module.TestReport, "from_item_and_call", lambda item, call: call.excinfo.value)

    telling(traceback.TracebackException, "__init__", lambda self, kind, error, *rest: error)
    # Whoever replaces `sys.excepthook` later, Python still leaves the exception here.
    atexit.register(lambda: seen(getattr(sys, "last_value", None)))
    after_import("_pytest.reports", in_pytest)
