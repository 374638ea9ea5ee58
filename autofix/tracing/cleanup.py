"""End a traced command, with every process that it has started."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_PATIENCE_SECONDS = 5.0


def end(process: "subprocess.Popen[bytes]", folder: Path) -> None:
    """With no warning, on which a trainer might save a checkpoint over a good one."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(process.pid)], capture_output=True)
    else:
        # A child may have a session of its own, as `torchrun` gives each rank, or be an orphan.
        left = [*_signed_in(folder), *(_descendants(process.pid) if process.poll() is None else ())]
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while left and time.monotonic() < deadline:
            for pid in left:
                with contextlib.suppress(OSError):
                    (os.killpg if os.getpgid(pid) == pid else os.kill)(pid, signal.SIGKILL)
            time.sleep(0.01)
            left = list(_signed_in(folder))
    process.wait()


def _signed_in(folder: Path) -> Iterator[int]:
    """A process holds its lock until it ends, so a number that was reused is never among these."""
    import fcntl

    for path in folder.glob("*.alive"):
        with path.open("w") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                yield int(path.stem)


def _descendants(pid: int) -> list[int]:
    parents, found = dict(_parents()), [pid]
    for ancestor in found:
        found += [child for child, parent in parents.items() if parent == ancestor]
    return found[1:]


def _parents() -> Iterator[tuple[int, int]]:
    if os.path.isdir("/proc/self"):
        for name in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(OSError, IndexError):
                fields = Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()
                yield int(name), int(fields[1])
        return
    with contextlib.suppress(OSError):
        listing = subprocess.run(["ps", "-A", "-o", "pid=", "-o", "ppid="], capture_output=True)
        for child, parent in map(bytes.split, listing.stdout.splitlines()):
            yield int(child), int(parent)
