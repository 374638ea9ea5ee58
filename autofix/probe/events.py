"""What a traced process is asked, and what it reports. Both cross a temporary folder as JSON."""

from __future__ import annotations

import multiprocessing
import os
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Tuple

from autofix.portable.comparing.record import Record, Setup
from autofix.portable.comparing.sketches import Sketch
from autofix.probe import DEFAULT_STEPS

REQUEST_FILE = "request.json"
RuntimeEventKind = Literal[
    "saved", "freed", "leaf", "multi-view", "stale-view", "no-grad-view", "expanded", "overlap",
    "inference-write", "inference-save",
]  # fmt: skip


class TracedFrame(NamedTuple):
    """What a function is running. Columns count UTF-8 bytes from 0, and are -1 if unknown."""

    path: str
    function: str
    line: int
    column: int
    end_line: int
    end_column: int


Stack = Tuple[TracedFrame, ...]
"""Outermost first."""


@dataclass(frozen=True)
class RuntimeEvent:
    """One write, with one save that it invalidated or with autograd's refusal."""

    kind: RuntimeEventKind
    write: Stack
    """Empty if a version moved without a write that the watcher could see."""
    operation: str = ""
    save: Stack = ()
    saver: str = ""
    """The graph node that read the save, or that made the views. On torch 1.13, the operator."""
    role: Literal["input", "output", "weight"] = "input"
    backward: Stack = ()
    configured: Stack = ()
    """Where the `inplace=True` layer or the distributed wrapper that wrote was built."""
    silent: bool = False
    carried: bool = False
    without_grad: bool = False
    parameter: bool = False


@dataclass(frozen=True)
class CaptureTarget:
    """A function whose arguments are wanted, from the call that reaches a write."""

    path: str
    function: str
    write: tuple[str, int]
    file: str


@dataclass(frozen=True)
class Training:
    """How to run a training loop whose steps are to be recorded."""

    setup: Setup
    same_noise: bool = False


@dataclass(frozen=True)
class Request:
    steps: int = DEFAULT_STEPS
    targets: tuple[CaptureTarget, ...] = ()
    root: str = ""
    texts: dict[str, str] = field(default_factory=dict)
    """By real path, code to run in place of what is on disk."""
    comparable: bool = False
    """Seed the generators and record the run, so that two runs can be compared."""
    watched: dict[str, list[int]] = field(default_factory=dict)
    """By real path, the lines of which to report that they ran."""
    training: Training | None = None
    """If given, the steps are recorded, and no hazard is looked for."""
    sealed: bool = False
    """It may change no file from its start, and not only once it is past the bug."""
    dies_after: int | None = None
    """The number of the backward pass in or after which the code as it is would raise."""
    confined: bool = False
    """The kernel can refuse its writes."""

    def writable(self, folder: str) -> list[str]:
        """Where a sealed process still writes, given the folder of its run."""
        return [folder, *{os.path.dirname(target.file) for target in self.targets}]


@dataclass(frozen=True)
class Event:
    name: Literal[
        "torch",
        "backward",
        "stopped",
        "runtime_event",
        "cell",
        "replaced",
        "compiled",
        "trouble",
        "ran",
        "record",
        "cut",
        "refused",
        "ended",
    ]
    text: str = ""
    path: str = ""
    runtime_event: RuntimeEvent | None = None
    record: Record[Sketch] | None = None
    """The next part of the record of the process that `text` names."""


def process_name() -> str:
    """The same in each run of a command, and different for each of its ranks."""
    return f"{os.environ.get('RANK', '')} {multiprocessing.current_process().name}"
