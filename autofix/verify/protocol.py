"""What the worker is asked, and what it answers. Both cross the pipe as JSON."""

from dataclasses import dataclass, field

from autofix.config.budget import Budget
from autofix.findings import Verification
from autofix.hazard import Call


@dataclass(frozen=True, slots=True)
class Text:
    """One version of a file."""

    code: str
    lines: list[int]
    """For each line, its number in the file as it was read. All other line numbers mean those."""


@dataclass(frozen=True, slots=True)
class Capture:
    """A function's arguments, as `captured.py` stored them in a real run."""

    path: str
    function: str
    file: str
    off_before: list[tuple[str, int, int]]
    """Where the calls end that build a layer from which another fix takes `inplace=True`."""
    off_after: list[tuple[str, int, int]]
    """The same for this fix. The captured layers were built by the code as it was read."""


@dataclass(frozen=True, slots=True)
class Job:
    root: str
    before: dict[str, Text]
    after: dict[str, Text]
    changed: list[tuple[str, int]]
    write: tuple[Call, ...]
    saves: tuple[tuple[Call, ...], ...] = ()
    backward: tuple[Call, ...] = ()
    origin: tuple[str, int] | None = None
    """Where the views were made that the write is refused on."""
    branches: tuple[tuple[str, int, bool], ...] = ()
    must_fail: bool = True
    """False for a hazard that the installed torch does not have."""
    arguments_matter: bool = True
    """Whether a caller relies on writes to the function's arguments."""
    updates_leaf: bool = False
    """The write initialises or updates a leaf, so that state is compared and gradients may lack."""
    builds_only: bool = False
    """The stacks build a `Sequential`, which the harness then has to call."""
    budget: Budget = field(default_factory=Budget)
    capture: Capture | None = None
    """If there is one, it is the only harness that is tried."""
    whole: bool = False
    """`after` is somebody's finished fix. No error may remain, and the caller checks what ran."""


@dataclass(frozen=True, slots=True)
class Verdict:
    verification: Verification
    false_alarm: bool = False
    """A faithful run reached the write, and the original code was right."""
    ran_before: list[tuple[str, int]] = field(default_factory=list)
    ran_after: list[tuple[str, int]] = field(default_factory=list)
    """The changed lines that each version ran, in examples on which the two agreed."""
    in_argument: bool = False
    """The difference that refuted the fix lay in an argument of the function."""


def shared_depth(one: tuple[Call, ...], other: tuple[Call, ...]) -> int:
    """How many functions two stacks have in common."""
    pairs = list(zip(one, other, strict=False))
    apart = (n for n, (a, b) in enumerate(pairs, 1) if (a.path, a.line) != (b.path, b.line))
    return next(apart, len(pairs))


def unverified(reason: str) -> Verdict:
    return Verdict(Verification(status="unverified", reason=reason))
