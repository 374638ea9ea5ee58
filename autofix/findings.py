"""What `check` and `apply` return. Positions count characters from 1, and ends are exclusive."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from autofix.identity import Identity

Severity = Literal["error", "warning"]
Role = Literal["saved", "alias", "write", "configured", "backward", "stale"]
Status = Literal["verified", "refuted", "unverified"]
VerifiedScope = Literal["run", "function", "slice"]
Texts = Mapping[tuple[str, int | None], str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Location:
    path: str
    cell: int | None = None
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Related(Location):
    """Another place that takes part in a finding."""

    role: Role
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit(Location):
    """Replaces a range of the text, as it was read, with `text`."""

    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Verification:
    """`verified` means that the original failed and the fix passed in the same harness."""

    status: Status
    scope: VerifiedScope | None = None
    examples: int = 0
    reproduced: bool = False
    reason: str | None = None
    loops_cut_at: int | None = None
    """If the code's loops did not run to their ends: after how many rounds they were left."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Fix:
    strategy: str
    title: str
    safe: bool = True
    edits: tuple[Edit, ...]
    training: str | None = None
    """For the repair of a training loop: how the loop then trains."""
    assumption: str | None = None
    """For an unsafe fix: what could not be proved, as a clause that follows "assumes that"."""
    verification: Verification | None = None
    """From `apply`, for an alternative. That of the fix itself is the finding's."""


@dataclass(frozen=True, slots=True, kw_only=True)
class PackageBug:
    """The line of an installed package that makes a finding's write."""

    name: str
    version: str | None = None
    folder: str | None = None
    """Where it is installed. None if the environment lacks the release that failed."""
    path: str
    """From that folder."""
    line: int
    patch: str = ""
    """For `patch -p1` in the folder. autofix never applies it."""
    assumption: str | None = None
    """What could not be proved of the patch."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding(Location):
    """A write that breaks `backward()`. Its location is that of the write."""

    code: str
    rule: str
    severity: Severity
    message: str
    related: tuple[Related, ...] = ()
    notes: tuple[str, ...] = ()
    fix: Fix | None = None
    alternatives: tuple[Fix, ...] = ()
    """The other repairs of a training loop, or an unsafe fix that reads better than this one."""
    applied: bool = False
    verification: Verification | None = None
    held_back: str | None = None
    """From `apply`: why the fix was not applied. `notes` has it as a sentence."""
    explains: bool = False
    """With a traceback: this write accounts for its error."""
    suspect: bool = False
    """With a traceback that no one write clearly accounts for: this is among the likeliest."""
    package: PackageBug | None = None
    """With a traceback: the write is inside a package, and the finding at the call of it."""
    identity: Identity | None = field(default=None, repr=False, compare=False)
    """For baselines and fingerprints. Its contents are not part of the interface."""


def held_back_note(reason: str) -> str:
    return f"not applied: {reason}"


@dataclass(frozen=True, slots=True, kw_only=True)
class FileError:
    """A file that could not be analysed or written."""

    path: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Omission:
    """Code that the analysis left out, so that its silence there proves nothing."""

    path: str
    kind: Literal["cell", "function", "caller", "submodule"]
    message: str

    @property
    def note(self) -> str:
        return f"{self.path}: {self.message}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    findings: tuple[Finding, ...] = ()
    errors: tuple[FileError, ...] = ()
    files: int = 0
    notes: tuple[str, ...] = ()
    """What was left out: by a bound on work, a cell that does not parse, or the baseline."""
    omissions: tuple[Omission, ...] = ()
    """The notes about code that was left out, as data."""
    explained: bool | None = None
    """With a traceback: whether a finding accounts for its error."""
    traceable: bool = True
    """With a traceback: whether watching a real run could find the cause of such an error."""
    arguments: tuple[str, ...] = field(default=(), compare=False)
    """From the command: the arguments with which `autofix apply` would find the same again."""
    patch: str = ""
    """From `apply`: its edits as a patch that `git apply` takes."""
    texts: Texts = field(default_factory=dict, repr=False)
    """By path and cell, the text that the findings' positions refer to, as it was read."""
