"""Record call stacks cheaply, and work out their positions only when one is reported."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, TracebackType
from typing import List, Tuple

from autofix.probe.events import Stack, TracedFrame
from autofix.probe.watching import positions

Raw = List[Tuple[CodeType, int]]
"""Each frame's code and instruction, innermost first."""
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Before Python 3.9 a script's name stays relative, and the script may change folder.
_FIRST_FOLDER = os.getcwd()
_HAS_POSITIONS = hasattr(CodeType, "co_positions")


def here() -> Raw:
    frame: FrameType | None = sys._getframe(2)
    raw = []
    while frame is not None:
        raw.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return raw


def of_traceback(traceback: TracebackType | None) -> Raw:
    raw = []
    while traceback is not None:
        raw.append((traceback.tb_frame.f_code, traceback.tb_lasti))
        traceback = traceback.tb_next
    return raw[::-1]


def identity(raw: Raw) -> tuple[tuple[int, int], ...]:
    """Faster to hash than code objects, and valid while `raw` is kept."""
    return tuple((id(code), instruction) for code, instruction in raw)


def resolved(raw: Raw) -> Stack:
    theirs = (each for each in reversed(raw) if not each[0].co_filename.startswith(_OWN_FOLDER))
    return tuple(_frame(path_of(code), code, instruction) for code, instruction in theirs)


def path_of(code: CodeType) -> str:
    name = code.co_filename
    if name.startswith("<"):
        return name
    if os.path.isabs(name) or sys.version_info >= (3, 9):
        return os.path.abspath(name)
    first = os.path.normpath(os.path.join(_FIRST_FOLDER, name))
    return first if os.path.exists(first) else os.path.abspath(name)


def name_of(code: CodeType) -> str:
    """Qualified, and empty at a file's top level."""
    if code.co_name == "<module>":
        return ""
    return code.co_qualname if _HAS_POSITIONS else positions.qualified_name(code, path_of(code))


@lru_cache(maxsize=4096)
def _frame(path: str, code: CodeType, instruction: int) -> TracedFrame:
    """The path is an argument because code from two files can compare equal."""
    if _HAS_POSITIONS:
        position = next(islice(code.co_positions(), max(instruction, 0) // 2, None), None)
    else:
        position = positions.position(code, path, instruction)
    line, end_line, column, end_column = position or (None,) * 4
    return TracedFrame(
        path,
        name_of(code),
        line or code.co_firstlineno,
        -1 if column is None else column,
        end_line or line or code.co_firstlineno,
        -1 if end_column is None else end_column,
    )
