"""A standard output that tells its own failures from those of every other file."""

import io
import sys
from typing import Any, BinaryIO


class OutputError(Exception):
    """No `OSError`, for which typer and rich would exit quietly with the status of a finding."""


class _Checked(io.RawIOBase):
    def __init__(self, stream: BinaryIO | None) -> None:
        self._stream = stream
        self._has_failed = False

    def writable(self) -> bool:
        return True

    def isatty(self) -> bool:
        return self._stream is not None and self._stream.isatty()

    def fileno(self) -> int:
        return self._stream.fileno() if self._stream else super().fileno()

    def write(self, data: Any) -> int | None:
        if self._has_failed:  # What is still buffered is dropped.
            return len(data)
        self._has_failed = True
        if self._stream is None:
            raise OutputError("it is closed")
        try:
            written = self._stream.write(data)
        except OSError as error:
            raise OutputError(error.strerror) from None
        self._has_failed = False
        return written


def install() -> None:
    old = sys.stdout
    checked = _Checked(getattr(old.buffer, "raw", old.buffer) if old else None)
    # A report must not fail on a terminal that cannot show one of its characters.
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(checked),
        old.encoding if old else "utf-8",
        "backslashreplace",
        line_buffering=bool(old and (old.line_buffering or getattr(old, "write_through", False))),
    )
