"""What the running code calls its optimizers and weights, for messages."""

from __future__ import annotations

import os
import sys
from types import FrameType
from typing import Any, Iterator

import torch

from autofix.portable.recording.state import attributes

_NOT_THE_USERS = (
    os.path.dirname(torch.__file__) + os.sep,
    os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))) + os.sep,
)


def stack() -> Iterator[FrameType]:
    """Innermost first."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frames() -> list[FrameType]:
    return [each for each in stack() if not each.f_code.co_filename.startswith(_NOT_THE_USERS)]


def place() -> str:
    """The user's line that is running."""
    for frame in user_frames():
        return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
    return "a library"


def variables(frames: list[FrameType]) -> dict[int, str]:
    """By `id`, a name for each optimizer, weight and leaf. A caller's beats a helper's."""
    names: dict[int, str] = {}
    for frame in reversed(frames):
        for name, value in [*frame.f_locals.items(), *frame.f_globals.items()]:
            for label, held in _within(name, value, 2) if name[0] not in "._" else ():
                known = names.get(id(held))
                if known is None or label.count("[") < known.count("["):
                    names[id(held)] = label
    return names


def _within(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    """To ask a proxy for its class can run code."""
    kind = type(value)
    if issubclass(kind, (torch.Tensor, torch.optim.Optimizer)):
        yield name, value
        return
    if issubclass(kind, torch.nn.Module) and "_parameters" in vars(value):
        weights = torch.nn.Module.named_parameters(value)
        yield from ((f"{name}.{own}", weight) for own, weight in weights)
    if depth and kind in (list, tuple):
        for position, each in enumerate(value[:16]):
            yield from _within(f"{name}[{position}]", each, depth - 1)
    elif depth and not issubclass(kind, (type, type(sys))):
        for own, each in attributes(value, is_users=False):
            yield from _within(f"{name}.{own}", each, depth - 1)
