"""Report which of a few lines a traced command runs."""

from __future__ import annotations

import functools
import os
import sys
import threading
from types import FrameType
from typing import Any, Callable, Mapping, Sequence

from autofix.guard.patching import after_import

# Under a trace function, these take 70% longer to import.
_UNTRACED = ("torch", "torch._dynamo")


def watch(lines: Mapping[str, Sequence[int]], ran: Callable[[str, int], None]) -> None:
    """`lines` go by real path. Each is reported once, and a file is left alone after its last."""
    waiting = {path: set(own) for path, own in lines.items()}
    real = functools.lru_cache(maxsize=None)(os.path.realpath)

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") in _UNTRACED:
            sys.settrace(None)
        return on_line if waiting.get(real(frame.f_code.co_filename)) else None

    def on_line(frame: FrameType, event: str, argument: Any) -> Any:
        path = real(frame.f_code.co_filename)
        if event == "line" and frame.f_lineno in waiting[path]:
            waiting[path].remove(frame.f_lineno)
            ran(path, frame.f_lineno)
        return on_line

    for name in _UNTRACED:
        after_import(name, lambda module: sys.settrace(on_call))
    sys.settrace(on_call)
    threading.settrace(on_call)
