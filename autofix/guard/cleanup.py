"""End every process that a warden's command has started."""

import contextlib
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

PATIENCE_SECONDS = 5.0


def end_all_below(warden: int, folder: Path) -> None:
    """With no warning, on which a trainer might save a checkpoint over a good one.

    Parents go first, so that a shell cannot go on to its next command.
    """
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        # Off Linux an orphan leaves the family. A traced Python is then found by its lock.
        strays = [member for pid in _signed_in(folder) for member in _family(pid)]
        left = [each for each in (*_family(warden)[1:], *strays) if is_alive(each)]
        if not left:
            return
        for each in left:
            with contextlib.suppress(psutil.Error):
                each.kill()
        time.sleep(0.01)


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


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
