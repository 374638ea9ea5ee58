"""The worker's end of the pipe, and the threads that stop a worker which nobody waits for."""

from __future__ import annotations

import faulthandler
import os
import queue
import threading
import time
from contextlib import contextmanager
from typing import Any, Iterator

from autofix.portable.protocol import IDLE, OUT_OF_TIME, from_line, to_line

# A job keeps to its budget itself, unless one call into torch or an import outlasts it.
OVERRUN, GRACE_SECONDS = 1.5, 10.0
_BEAT_SECONDS = 0.25
# Less than this share of a core is waiting, however busy the machine is.
_IDLE_SHARE = 0.005


class Pipe:
    def __init__(self) -> None:
        # The user's code gets no part in the conversation.
        self._incoming = os.fdopen(os.dup(0), encoding="utf-8")
        self._outgoing = os.fdopen(os.dup(1), "w", buffering=1, encoding="utf-8")
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 1)
        self._lines: queue.Queue[str] = queue.Queue()
        self._is_listening = False
        threading.Thread(target=self._read, daemon=True).start()

    def send(self, message: object) -> None:
        try:
            self._outgoing.write(f"\n{to_line(message)}")
        except OSError:
            os._exit(0)

    def receive(self) -> Any:
        self._is_listening = True
        line = self._lines.get()
        self._is_listening = False
        return from_line(line)

    @contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        """Ends the process if it computes, or waits, for much longer than `seconds`."""
        done = threading.Event()
        limit = seconds * OVERRUN + GRACE_SECONDS
        watcher = threading.Thread(target=self._watch, args=(done, limit), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()
            faulthandler.cancel_dump_traceback_later()

    def _watch(self, done: threading.Event, limit: float) -> None:
        def spent() -> float:
            return time.process_time() - time.thread_time()

        started = last = spent()
        idle = 0.0
        while True:
            # A deadlock in torch can keep the GIL. This timer needs none, and each beat resets it.
            faulthandler.dump_traceback_later(limit, exit=True, file=2)
            if done.wait(_BEAT_SECONDS):
                return
            now = spent()
            is_idle = now - last < _BEAT_SECONDS * _IDLE_SHARE and not self._is_listening
            idle, last = idle + _BEAT_SECONDS * is_idle, now
            if now - started > limit or idle > limit:
                os._exit(IDLE if idle > limit else OUT_OF_TIME)

    def _read(self) -> None:
        """The pipe closes however the tool ends, even by SIGKILL."""
        for line in self._incoming:
            self._lines.put(line)
        os._exit(0)
