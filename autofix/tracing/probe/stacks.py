"""Record call stacks cheaply, and work out their positions only when one is reported."""

import os
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, TracebackType

from autofix.tracing.probe.events import Stack, TracedFrame

Raw = list[tuple[CodeType, int]]
"""Each frame's code and instruction, innermost first."""
_OWN_FOLDER = os.path.dirname(__file__) + os.sep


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
    frames = (_frame(code.co_filename, code, instruction) for code, instruction in reversed(raw))
    return tuple(each for each in frames if not each.path.startswith(_OWN_FOLDER))


@lru_cache(maxsize=4096)
def _frame(path: str, code: CodeType, instruction: int) -> TracedFrame:
    """The path is an argument because code from two files can compare equal."""
    position = next(islice(code.co_positions(), max(instruction, 0) // 2, None), None)
    line, end_line, column, end_column = position or (None,) * 4
    return TracedFrame(
        path if path.startswith("<") else os.path.abspath(path),
        "" if code.co_name == "<module>" else code.co_qualname,
        line or code.co_firstlineno,
        -1 if column is None else column,
        end_line or line or code.co_firstlineno,
        -1 if end_column is None else end_column,
    )
