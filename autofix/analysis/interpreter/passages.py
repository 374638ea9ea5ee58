"""The calls through whose arguments written memory came, and whose callers may share it."""

from typing import NamedTuple

from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.graph import WriteEvent, shares_storage
from autofix.analysis.pytorch.basics.tensors import held
from autofix.hazard import Span


class Passage(NamedTuple):
    path: str
    function: str
    """The qualified name."""
    call: Span | None
    """None if the analysis made the call up."""


def passages_of(event: WriteEvent) -> list[Passage]:
    storage = event.tensor.storage
    source = storage.perhaps_of.storage if storage.perhaps_of else storage
    found: list[Passage] = []
    frame: Frame | None = event.frame
    while frame is not None and frame.function is not None and frame.parent is not None:
        values = (each for value in frame.given for _, each in held(value, 2, False))
        if any(shares_storage(each, storage) or shares_storage(each, source) for each in values):
            is_real = frame.parent.function is not None or frame.parent.is_script
            call = frame.call[0].source.span(frame.call[1]) if frame.call and is_real else None
            found.append(Passage(frame.scope.module.path, frame.function.name, call))
        frame = frame.parent
    return found
