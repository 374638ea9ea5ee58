"""End a traced command, with every process that it has started."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

_PATIENCE_SECONDS = 5.0


def end(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    """With no warning, on which a trainer might save a checkpoint over a good one."""
    # A child may have a session of its own, as `torchrun` gives each rank, or be an orphan.
    left = [*[process.pid] * (process.poll() is None), *_signed_in(folder)]
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while left and time.monotonic() < deadline:
        for each in [member for pid in left for member in _family(pid)]:
            with contextlib.suppress(psutil.Error):
                each.kill()
        time.sleep(0.01)
        left = list(_signed_in(folder))
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def _family(pid: int) -> list[psutil.Process]:
    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def _signed_in(folder: Path) -> Iterator[int]:
    """A process holds its lock until it ends, so a number that was reused is never among these."""
    if sys.platform == "win32":
        return
    import fcntl

    for path in folder.glob("*.alive"):
        with path.open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                yield int(path.stem)
