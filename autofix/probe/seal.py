"""Keep a traced process from changing files that the user's own run would have left alone.

That run dies at the bug, and this one goes on. From there, or from the start if the request says
so, the process is sealed: its writes go to a throwaway layer, and the kernel refuses any that do
not. A process that cannot be sealed is halted instead.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NoReturn

from autofix.guard import PID_FILE, landlock, native
from autofix.guard.files import FileGuard, Listener
from autofix.guard.layer import Layer
from autofix.guard.patching import wrap
from autofix.probe import PATIENCE_SECONDS
from autofix.probe.events import Event, Request
from autofix.probe.held import HeldFiles

# It exists once any process of the command is past the bug.
_PAST_FILE = "past-the-bug"
_STARTS = ("subprocess.Popen", "os.system", "os.exec", "os.spawn", "os.posix_spawn", "os.startfile")
# By these a process learns what another has done, and may act on it.
_HEARS = ("pickle.find_class",)
_REFUSAL = re.compile(r"permission denied|read-?only (database|file)|errno.{1,3}13\b", re.I)
_ABSENCE = re.compile(r"no such file|does not exist|not found", re.I)
_HARMLESS_THREADS = ("tqdm", "multiprocessing", "torch.utils.data")


class Seal:
    def __init__(self, folder: str, request: Request, tell: Callable[[Event], None]) -> None:
        self._folder, self._request, self._tell = folder, request, tell
        self._is_on = request.sealed
        self._is_confined = request.sealed and request.confined
        self._exit_code: object = None
        self._writable = request.writable(folder)
        layer = Layer(os.path.join(folder, "layer"), self._writable)
        self._guard = FileGuard(layer, self._is_due)
        with self._guard.redirect.direct():
            self._held = HeldFiles(self._guard)
        listeners: dict[str, Listener] = dict.fromkeys((*native.EVENTS, *_STARTS), self._escaping)
        listeners.update(dict.fromkeys(_HEARS, lambda *details: self._look()))
        self._guard.listen(listeners)
        wrap(os, "waitpid", self._waiting)
        wrap(os, "system", self._waiting)
        wrap(sys, "exit", self._exiting)
        atexit.register(self._at_exit)

    def pass_the_bug(self) -> str | None:
        """Returns why this process must go no further, if it must not."""
        with self._guard.redirect.direct():
            with contextlib.suppress(OSError):
                open(os.path.join(self._folder, _PAST_FILE), "ab").close()
            return None if self._is_on else self._close()

    def failed(self, error: BaseException) -> None:
        """A failure that comes of the seal says nothing about the code."""
        text = str(error)
        is_refusal = isinstance(error, subprocess.CalledProcessError) or _REFUSAL.search(text)
        # Native code does not find what is only in the layer.
        is_unseen = _ABSENCE.search(text) and self._guard.redirect.layer.is_used()
        if self._is_on and (is_refusal or is_unseen):
            self._tell(Event("refused", "a write that cannot be sent to a scratch folder"))

    def halt(self, event: Event, finish: Callable[[], None] = lambda: None) -> NoReturn:
        """Exiting would let a shell go on to its next command, and raising would run handlers."""
        with self._guard.redirect.direct():
            finish()
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if not self._is_on:
                self._held.close()
            self._tell(event)
        time.sleep(PATIENCE_SECONDS)  # Until autofix ends the command.
        os._exit(1)

    def _is_past(self) -> bool:
        return os.path.exists(os.path.join(self._folder, _PAST_FILE))

    def _is_due(self) -> bool:
        if not self._is_on and self._is_past() and (obstacle := self._close()):
            self.halt(Event("cut", obstacle))
        return self._is_on

    def _look(self) -> None:
        self._guard.redirect.is_on()

    def _close(self) -> str | None:
        if name := self._held.obstacle():
            return f"it holds {name} open for writing"
        is_confined = self._request.confined and (landlock.covers_running_threads() or _is_alone())
        if not is_confined and (name := native.loaded()):
            return _unstoppable(f"`{name}`")
        self._held.detach()
        if self._request.confined:
            folders = [*self._writable, landlock.SHARED_MEMORY]
            landlock.restrict(folders, offline=False, all_threads=True)
        self._is_on, self._is_confined = True, is_confined
        return None

    def _escaping(self, event: str, args: tuple[Any, ...]) -> None:
        """Only the kernel can stop the writes of another program, or of unknown native code."""
        if not self._guard.redirect.is_on() or self._is_confined:
            return
        if event in native.EVENTS:
            name = native.loading(event, args)
            writer = name and f"`{name}`"
        else:
            writer = None if _starts_traced_python(event, args) else "another program"
        if writer:
            self.halt(Event("cut", _unstoppable(writer)))

    def _waiting(self, wait: Any, *args: Any) -> Any:
        result = wait(*args)
        self._look()
        return result

    def _exiting(self, leave: Any, code: object = None) -> None:
        self._exit_code = code
        leave(code)

    def _at_exit(self) -> None:
        """Whatever started this process would take its success for that of the training."""
        with self._guard.redirect.direct():
            parent = os.getppid()
            if not self._is_past() or os.path.exists(os.path.join(self._folder, f"{parent}.alive")):
                return
            with open(os.path.join(self._folder, PID_FILE), encoding="utf-8") as file:
                if file.read() == str(parent):
                    return
        code = self._exit_code or hasattr(sys, "last_value")
        self.halt(Event("ended", str(int(code) if isinstance(code, int) else 1)))


def _unstoppable(writer: str) -> str:
    return f"this system cannot stop the writes of {writer}"


def _is_alone() -> bool:
    """Whether no other thread runs code that could write."""
    others = (each for each in threading.enumerate() if each is not threading.current_thread())
    codes = (getattr(each, "_target", None) or type(each) for each in others)
    return all(str(getattr(each, "__module__", "")).startswith(_HARMLESS_THREADS) for each in codes)


def _starts_traced_python(event: str, args: tuple[Any, ...]) -> bool:
    if event not in ("subprocess.Popen", "os.posix_spawn") or args[0] != sys.executable:
        return False
    path = (args[-1] or os.environ).get("PYTHONPATH")
    return path == os.environ.get("PYTHONPATH") and not {"-E", "-I", "-S"} & set(map(str, args[1]))
