"""What a traced process is asked, and what it reports. Both cross a temporary folder as JSON."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from autofix.hazard import Kind
from autofix.tracing import DEFAULT_STEPS

REQUEST_FILE = "request.json"


class TracedFrame(NamedTuple):
    """What a function is running. Columns count UTF-8 bytes from 0, and are -1 if unknown."""

    path: str
    function: str
    line: int
    column: int
    end_line: int
    end_column: int


Stack = tuple[TracedFrame, ...]
"""Outermost first."""


@dataclass(frozen=True, slots=True)
class Sighting:
    """One write, with one save that it spoiled or with autograd's refusal."""

    kind: Kind
    write: Stack
    """Empty if a version moved without a write that the watcher could see."""
    operation: str = ""
    save: Stack = ()
    saver: str = ""
    """The graph node that read the save, or that made the views."""
    role: Literal["input", "output", "weight"] = "input"
    backward: Stack = ()
    configured: Stack = ()
    """Where the `inplace=True` layer that wrote was built."""
    silent: bool = False
    carried: bool = False
    without_grad: bool = False
    parameter: bool = False


@dataclass(frozen=True, slots=True)
class CaptureTarget:
    """A function whose arguments are wanted, from the call that reaches a write."""

    path: str
    function: str
    write: tuple[str, int]
    file: str


@dataclass(frozen=True, slots=True)
class Request:
    steps: int = DEFAULT_STEPS
    targets: tuple[CaptureTarget, ...] = ()
    root: str = ""
    texts: dict[str, str] = field(default_factory=dict)
    """By real path, code to run in place of what is on disk."""
    comparable: bool = False
    """Seed the generators and report the losses, so that two runs can be compared."""


@dataclass(frozen=True, slots=True)
class Event:
    name: Literal["torch", "backward", "stopped", "sighting", "replaced", "compiled", "trouble"]
    text: str = ""
    sighting: Sighting | None = None
    loss: float | None = None
