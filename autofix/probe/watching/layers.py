"""Remember where each layer that writes was built, since that is where its fix goes."""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from autofix.probe.watching import stacks

_built: weakref.WeakKeyDictionary[Any, stacks.Raw] = weakref.WeakKeyDictionary()
# From a layer's `forward` to the watcher there are a functional, a handler and little else.
_NEARBY_FRAMES = 8
_DISTRIBUTED = torch.nn.parallel.DistributedDataParallel


def recording_constructors() -> Iterator[tuple[type, Callable[..., None]]]:
    """Each class of layer that has the flag, with an `__init__` to stand in for its own."""
    kinds = {
        base
        for kind in vars(torch.nn).values()
        if isinstance(kind, type) and "inplace" in getattr(kind, "__constants__", ())
        for base in kind.__mro__
        if "inplace" in vars(base).get("__constants__", ()) and "__init__" in vars(base)
    }
    for kind in (*kinds, _DISTRIBUTED):
        yield kind, _recording(vars(kind)["__init__"])


def _recording(construct: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(construct)
    def recorded(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        if (isinstance(self, _DISTRIBUTED) or self.inplace) and type(self).__hash__ is not None:
            _built[self] = stacks.here()

    return recorded


def origin_of(value: object) -> stacks.Raw:
    is_layer = isinstance(value, torch.nn.Module) and type(value).__hash__ is not None
    return _built.get(value, []) if is_layer else []


def origin_of_running() -> stacks.Raw:
    frame: FrameType | None = sys._getframe(1)
    for _ in range(_NEARBY_FRAMES):
        if frame is None:
            break
        if found := origin_of_frame(frame):
            return found
        frame = frame.f_back
    return []


def origin_of_frame(frame: FrameType) -> stacks.Raw:
    in_torch = str(frame.f_globals.get("__name__")).startswith("torch.nn.")
    if not in_torch or frame.f_code.co_name not in ("forward", "_distributed_broadcast_coalesced"):
        return []
    layer = frame.f_locals.get("self")
    wraps = isinstance(layer, _DISTRIBUTED) and frame.f_code.co_name == "forward"
    return [] if wraps else origin_of(layer)
