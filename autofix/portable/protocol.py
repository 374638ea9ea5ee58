"""What the tool and the worker say to each other, as lines of JSON.

The tool sends a `Job`. Whenever the worker wants examples it sends `Wanted`; the tool then sends
one `Draw` at a time, each answered by a `Trial`, and ends with a `Draw` that has no example. The
worker's last word on the job is an `Answer`.

The worker loads this file in the user's Python, so it uses nothing but the standard library.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Sequence

from autofix.portable.codec import decode, encode

Status = Literal["verified", "refuted", "unverified"]
Scope = Literal["run", "function", "slice"]
# The two versions of the code.
BEFORE, AFTER = 0, 1
# The worker's exit statuses when it stops itself.
OUT_OF_TIME, IDLE = 90, 91


@dataclass(frozen=True)
class Text:
    """One version of a file."""

    code: str
    lines: list[int]
    """For each line, its number in the file as it was read. All other line numbers mean those."""


@dataclass(frozen=True)
class Frame:
    """A hazard's `Call`, field for field: a function, and the line that it is running."""

    path: str
    function: str
    """The qualified name; empty for a script's top level."""
    line: int
    owner: tuple[str, str] | None = None
    """The file and name of the class of `self`."""
    constructor: str = "{}"
    """The constant arguments that `self` was built with, as a JSON object."""
    callee: str = ""
    """What the line calls, as it is written, such as `self.act`. Empty for an operator."""
    operation: str = ""
    """In the last frame of a save, the layer or function of torch that the callee stands for."""


@dataclass(frozen=True)
class Capture:
    """A function's arguments, as `captured.py` stored them in a real run."""

    path: str
    function: str
    file: str
    off_before: list[tuple[str, int, int]]
    """Where the calls end that build a layer from which another fix takes `inplace=True`."""
    off_after: list[tuple[str, int, int]]
    """The same for this fix. The captured layers were built by the code as it was read."""


@dataclass(frozen=True)
class Allowance:
    """The settings' `Budget`, field for field."""

    examples: int = 25
    seconds: float = 30.0
    """It sets the number of steps in `worker/budget.py`, and the CPU time that is the last stop."""
    seed: int = 0


@dataclass(frozen=True)
class Job:
    root: str
    before: dict[str, Text]
    after: dict[str, Text]
    changed: list[tuple[str, int]]
    write: tuple[Frame, ...]
    saves: tuple[tuple[Frame, ...], ...] = ()
    backward: tuple[Frame, ...] = ()
    origin: tuple[str, int] | None = None
    """Where the views were made that the write is refused on."""
    branches: tuple[tuple[str, int, bool], ...] = ()
    must_fail: bool = True
    """False for a hazard that the installed torch does not have."""
    deepest: int | None = None
    """Only so many frames of the write's stack may be the function that a harness calls."""
    only_as_written: bool = False
    """The script that starts the write's stack is the only harness, and gets no stubs."""
    builds_only: bool = False
    """The stacks build a `Sequential`, which the harness then has to call."""
    budget: Allowance = field(default_factory=Allowance)
    capture: Capture | None = None
    """If there is one, it is the only harness that is tried."""
    whole: bool = False
    """`after` is somebody's finished fix. No error may remain, and the caller checks what ran."""
    is_loop: bool = False
    """`after` repairs a training loop, and so may rightly change later values."""
    strategy: str | None = None
    """That of a training loop's repair, where it is known."""
    scripts: tuple[str, ...] = ()
    """Files that may run a training loop, besides those in the stacks."""
    other_writes: tuple[tuple[str, int], ...] = ()
    """Those of the other findings. Their errors are not this fix's to cure."""
    other_origins: tuple[tuple[str, int], ...] = ()
    """Where the views were made that those are refused on."""
    changed_rows: tuple[tuple[str, int], ...] = ()
    """Of somebody's fix: all that differ, where `changed` has one for each statement."""
    calls: tuple[str, ...] = ()
    """The operations on those rows that must give the same results in both versions."""
    counts_paths: bool = False
    """The losses of a training loop must reach each weight by as many ways in both versions."""


@dataclass(frozen=True)
class Drawn:
    """What Hypothesis chooses. It is small, so that a failing one shrinks well."""

    seed: int = 0
    """For weights, dropout, and all elements that are not drawn one by one."""
    scale: float = 1.0
    leading: tuple[tuple[float, ...], ...] = ()
    """The first elements of the first tensors."""


@dataclass(frozen=True)
class Greeting:
    missing: str | None = None
    """What the worker needs and its Python lacks."""


@dataclass(frozen=True)
class Wanted:
    examples: int
    seed: int


@dataclass(frozen=True)
class Draw:
    example: Drawn | None


@dataclass(frozen=True)
class Trial:
    outcome: Literal["passed", "failed", "unfit", "stop"]


@dataclass(frozen=True)
class Argument:
    path: str
    function: str
    name: str


@dataclass(frozen=True)
class InvalidatedSave:
    """A save that is still overwritten in the fixed code. The positions are that code's."""

    path: str
    line: int
    end: tuple[int, int] | None
    """The line and UTF-8 column at which the saving expression ends. Python 3.11 tells them."""
    role: Literal["input", "output"]


@dataclass
class Coverage:
    """How far the runs went on which the versions agreed."""

    loops_cut_at: int | None = None
    """The most rounds that a loop ran, unless in some run none was cut short."""
    is_the_script: bool = False
    """The user's script ran as it is written, on its own data."""
    has_stubs: bool = False
    has_same_graph: bool = False
    """The losses reached each leaf by as many ways. It is counted only for somebody's fix."""
    differs_inside: bool = False
    """A value on the way differed, though no result did."""
    may_hide_a_save: bool = False
    """A stub stood for code that may save what the fix still overwrites."""
    refused: list[tuple[str, int]] = field(default_factory=list)
    """The original's writes to leaves."""


@dataclass(frozen=True)
class Answer:
    status: Status
    reason: str | None = None
    scope: Scope | None = None
    examples: int = 0
    reproduced: bool = False
    false_alarm: bool = False
    """A faithful run reached the write, and the original code was right."""
    ran_before: list[tuple[str, int]] = field(default_factory=list)
    ran_after: list[tuple[str, int]] = field(default_factory=list)
    """The changed lines that each version ran, in examples on which the two agreed."""
    in_argument: str | None = None
    """A difference in an argument of the harness's function, if nothing else is in the way."""
    entry: tuple[str, str] | None = None
    """The file and name of that function."""
    stopped: list[Argument] = field(default_factory=list)
    """The arguments that only the original wrote to."""
    ran_real_layers: bool = False
    """Every layer that ran was the code's own, and none a guess."""
    ran_real_changes: bool = False
    """No stub stood for what the changed lines call or copy."""
    may_copy_no_tensor: bool = False
    """They clone an input where the code would also run on a number or the like."""
    coverage: Coverage = field(default_factory=Coverage)
    uncured: bool = False
    """It is refuted only because an in-place error remains: the values are right."""
    invalidated_saves: list[InvalidatedSave] = field(default_factory=list)
    """If so, one for each time that the backward pass met an overwritten tensor."""


_MESSAGES = {kind.__name__: kind for kind in (Job, Greeting, Wanted, Draw, Trial, Answer)}
# Starts every line, since a start-up script of the user's Python may print lines of its own.
MARK = "autofix "
# An argument of the worker, which says that the kernel refuses its writes.
CONFINED = "--confined"


def to_line(message: object) -> str:
    return f"{MARK}{json.dumps([type(message).__name__, encode(message)])}\n"


def from_line(line: str) -> Any:
    name, fields = json.loads(line[len(MARK) :])
    return decode(_MESSAGES[name], fields)


class _OnALine(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def line(self) -> int: ...


def shared_depth(one: Sequence[_OnALine], other: Sequence[_OnALine]) -> int:
    """How many functions two stacks have in common."""
    pairs = list(zip(one, other))
    apart = (n for n, (a, b) in enumerate(pairs, 1) if (a.path, a.line) != (b.path, b.line))
    return next(apart, len(pairs))
