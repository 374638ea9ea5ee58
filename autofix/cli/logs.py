"""A traceback on the command line: after `--traceback`, among the paths, or piped in."""

import io
import os
import sys
from typing import TYPE_CHECKING, BinaryIO

from autofix.cli import echo, output
from autofix.source.discovery import SUFFIXES

if TYPE_CHECKING:
    from autofix.tracebacks.failure import Failure

STDIN = "-"
_LOG_SUFFIXES = (".log", ".txt", ".out", ".err")
_PEEK = 1_000_000


def is_log(path: str) -> bool:
    """A script may have any name, so one that parses is none."""
    if path.lower().endswith(SUFFIXES) or not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            start = file.read(_PEEK)
    except OSError:
        return False  # It is reported as a source that cannot be read.
    is_named_so = path.lower().endswith(_LOG_SUFFIXES) or len(start) == _PEEK
    return is_traceback(start) or (is_named_so and not _is_python(start))


def is_traceback(data: bytes) -> bool:
    text = data.replace(b"\0", b"")  # As UTF-16 has them.
    return (b"most recent call last" in text or b"RuntimeError: " in text) and not _is_python(data)


def failure_of(name: str) -> "Failure":
    if name == STDIN:
        if sys.stdin.isatty():
            end = "Ctrl-Z and Enter" if os.name == "nt" else "Enter and Ctrl-D"
            print(f"Paste the traceback, then press {end}.", file=sys.stderr)
        return _read(echo.standard_input(), "standard input")
    try:
        with open(name, "rb") as file:
            return _read(file, name)
    except OSError as error:
        output.fail(f"{name}: cannot read: {error.strerror}")


def failure_in(data: bytes) -> "Failure":
    return _read(io.BytesIO(data), "standard input")


def _read(stream: BinaryIO, name: str) -> "Failure":
    from autofix.tracebacks.failure import TracebackError
    from autofix.tracebacks.log import read_file

    try:
        return read_file(stream)
    except TracebackError as error:
        output.fail(f"{name}: {error}")


def _is_python(data: bytes) -> bool:
    from autofix.source.file import SourceError, SourceFile

    try:
        return bool(SourceFile.decode("", data).parse())
    except SourceError:
        return False
