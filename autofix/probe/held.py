"""The files that this process has open for writing, which no rule about paths can protect."""

from __future__ import annotations

import contextlib
import gc
import io
import os
import re
import stat
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from autofix.guard.files import FileGuard
from autofix.guard.redirect import path_of

# Each writes an index or a trailer as it closes, and leaves a broken file if it does not.
_CONTAINERS = {
    "h5py": "File",
    "shelve": "Shelf",
    "tarfile": "TarFile",
    "zipfile": "ZipFile",
    "gzip": "GzipFile",
    "bz2": "BZ2File",
    "lzma": "LZMAFile",
}
_SHARED_MAPPING = re.compile(r"\S+ .w.s \S+ \S+ \S+ +(/.*)")
# What torch, `multiprocessing`, OpenMP and NCCL keep in shared memory, and what has no name left.
_NOT_THE_USERS = re.compile(r"^/dev/shm/(torch_|sem\.|psm_|pym-|__KMP|nccl|cuda)| \(deleted\)$")


class HeldFiles:
    """Its methods need the real file system."""

    def __init__(self, guard: FileGuard) -> None:
        self._guard = guard
        # Such as a log that the shell sends the output to.
        self._inherited = {_identity(status) for _, status in _writable_descriptors()}

    def obstacle(self) -> str | None:
        """The name of one that `detach` cannot deal with."""
        texts = {file.fileno() for file in self._texts()}
        names = [
            path_of(descriptor)
            for descriptor, status in _writable_descriptors()
            if descriptor not in texts and _identity(status) not in self._inherited
        ]
        names += [str(file.name) for file in self._opened() if file.fileno() not in texts]
        names += [*self._guard.libraries.mapped, *_mapped()]
        return next((os.path.basename(name) for name in names if self._is_the_users(name)), None)

    def detach(self) -> None:
        """What was written to a log so far is kept, and the rest goes nowhere."""
        for file in self._texts():
            with contextlib.suppress(OSError):
                file.flush()
            with tempfile.TemporaryFile() as nowhere:
                os.dup2(nowhere.fileno(), file.fileno(), inheritable=False)

    def close(self) -> None:
        """As the end of the interpreter would, before the process is killed."""
        kinds = tuple(
            getattr(sys.modules[m], n) for m, n in _CONTAINERS.items() if m in sys.modules
        )
        for each in gc.get_objects():
            if issubclass(type(each), kinds):
                with contextlib.suppress(Exception):
                    each.close()
        for file in self._opened():
            with contextlib.suppress(OSError):
                file.flush()

    def _opened(self) -> list[Any]:
        found = []
        for file in list(self._guard.redirect.opened):
            with contextlib.suppress(OSError, ValueError):  # It is closed.
                status = os.fstat(file.fileno())
                if _is_file(status) and _identity(status) not in self._inherited:
                    found += [file] * (isinstance(file.name, int) or self._is_the_users(file.name))
        return found

    def _texts(self) -> list[Any]:
        """A text that is cut short is still whole as far as it goes."""
        return [f for f in self._opened() if isinstance(f, io.TextIOWrapper) and not f.readable()]

    def _is_the_users(self, name: Any) -> bool:
        path = os.path.realpath(os.fsdecode(name))
        return not (self._guard.redirect.layer.is_writable(path) or _NOT_THE_USERS.search(path))


def _writable_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    """None on Windows, where only the files of `open` are known."""
    if sys.platform == "win32":
        return
    import fcntl

    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            status = os.fstat(descriptor)
            if _is_file(status) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE:
                yield descriptor, status


def _mapped() -> list[str]:
    with contextlib.suppress(OSError), open("/proc/self/maps", errors="replace") as maps:
        return [found[1] for found in map(_SHARED_MAPPING.match, maps) if found]
    return []


def _is_file(status: os.stat_result) -> bool:
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 0


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
