"""Keep a training run's output on the terminal while it is piped into autofix."""

import io
import os
import stat
import sys
from typing import Any, BinaryIO


class _Echoing(io.RawIOBase):
    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = os.read(sys.stdin.fileno(), len(buffer))
        sys.stderr.buffer.write(data)
        sys.stderr.buffer.flush()
        buffer[: len(data)] = data
        return len(data)


def standard_input() -> BinaryIO:
    """What is read from a pipe is copied to standard error, if that is a terminal."""
    if sys.stderr.isatty() and stat.S_ISFIFO(os.fstat(sys.stdin.fileno()).st_mode):
        return io.BufferedReader(_Echoing())
    return sys.stdin.buffer
