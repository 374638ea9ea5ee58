"""A small process between autofix and the user's code, which outlives autofix by a moment.

It starts a command under the kernel's rules. However autofix ends, even by SIGKILL, the warden ends
the command with all its children, and removes its folder.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import psutil

from autofix.guard import PID_FILE, cleanup, landlock

# Isolated, so that it runs nothing of the user's and hands their environment on as it is.
_START = "import sys; sys.path += sys.argv[1:3]; from autofix.guard.warden import main; main()"
_OUTCOME_FILE = "outcome.json"
_POLL_SECONDS = 0.1
_PR_SET_CHILD_SUBREAPER = 36
_Started = subprocess.Popen[bytes] | OSError


class Warden:
    """autofix's side. `options` are those of `Popen`, and the command inherits their effect.

    With `writable`, the kernel lets the command write only there and to shared memory.
    """

    def __init__(
        self,
        command: Sequence[str],
        folder: str,
        writable: Sequence[str] | None,
        offline: bool = False,
        **options: Any,
    ) -> None:
        self._folder = Path(folder)
        paths = [str(Path(__file__).parents[2]), str(Path(psutil.__file__).parents[1])]
        order = json.dumps([os.getpid(), folder, writable, offline])
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _START, *paths, order, *command],
            start_new_session=True,  # A signal to our group must leave it to do its work.
            **options,
        )

    def poll(self) -> int | None:
        """The command's exit status. Raises OSError if it could not be started."""
        is_gone = self.process.poll() is not None
        path = self._folder / _OUTCOME_FILE
        if not path.exists():
            return self.process.returncode if is_gone else None
        outcome = json.loads(path.read_text(encoding="utf-8"))
        if not isinstance(outcome, int):
            raise OSError(*outcome)
        return outcome

    def wait(self) -> int:
        while (status := self.poll()) is None:
            time.sleep(0.01)
        return status

    def end(self) -> None:
        deadline = time.monotonic() + cleanup.PATIENCE_SECONDS
        with contextlib.suppress(OSError):
            # It may not have started the command yet.
            while self.poll() is None and time.monotonic() < deadline:
                cleanup.end_all_below(self.process.pid, self._folder)
                time.sleep(0.005)
        self.process.kill()
        self.process.wait()


def main() -> None:
    owner, name, writable, offline = json.loads(sys.argv[3])
    folder = Path(name)
    (folder / PID_FILE).write_text(str(os.getpid()), encoding="utf-8")
    if sys.platform == "linux":
        landlock.prctl(_PR_SET_CHILD_SUBREAPER, 1)  # Orphans become our children.
    with contextlib.suppress(psutil.NoSuchProcess):
        autofix = psutil.Process(owner)
        started = _start(sys.argv[4:], writable, offline)
        # Whoever reads the command's output must see it end.
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        reporter = threading.Thread(target=_report, args=(started, folder), daemon=True)
        reporter.start()
        while cleanup.is_alive(autofix):
            time.sleep(_POLL_SECONDS)
        cleanup.end_all_below(os.getpid(), folder)
        reporter.join(cleanup.PATIENCE_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


def _start(command: list[str], writable: list[str] | None, offline: bool) -> _Started:
    """In a thread of its own, since the rules hold for a thread and for what that starts."""
    results: list[_Started] = []

    def start() -> None:
        try:
            if writable is not None:
                landlock.restrict([*writable, landlock.SHARED_MEMORY], offline)
            results.append(subprocess.Popen(command, start_new_session=True))
        except OSError as error:
            results.append(error)

    thread = threading.Thread(target=start)
    thread.start()
    thread.join()
    return results[0]


def _report(started: _Started, folder: Path) -> None:
    outcome: object
    if isinstance(started, OSError):
        outcome = started.errno, started.strerror
    else:
        outcome = started.wait()
        cleanup.end_all_below(os.getpid(), folder)
        if hasattr(os, "killpg"):
            with contextlib.suppress(OSError):
                os.killpg(started.pid, signal.SIGKILL)
    partial = folder / f"{_OUTCOME_FILE}.partial"
    partial.write_text(json.dumps(outcome), encoding="utf-8")
    partial.replace(folder / _OUTCOME_FILE)
