"""What the server and its analysts tell each other. Paths are absolute."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from autofix.findings import Severity, Verification
from autofix.hazard import Hazard

# Some clients leave this at the start of a buffer, and count it as a character.
BOM = "\ufeff"
Content = str | tuple[str | None, ...]
"""A file's text, or a notebook's cells with None for those that are not Python."""
Stamp = tuple[int, int] | None


@dataclass(frozen=True, slots=True)
class View:
    """One document, among all that are open."""

    path: str
    contents: Mapping[str, Content]
    folder: str
    """Stands for the working directory of the command line."""
    encoding: str


class EditorRange(NamedTuple):
    """A range as the client counts it. Only `cell` counts from 1."""

    path: str
    cell: int | None
    start: tuple[int, int]
    end: tuple[int, int]


class Remark(NamedTuple):
    place: EditorRange
    message: str


class Replacement(NamedTuple):
    place: EditorRange
    text: str


@dataclass(frozen=True, slots=True)
class Problem:
    """A finding, placed in the viewed document."""

    key: str
    place: EditorRange
    code: str
    severity: Severity
    message: str
    related: tuple[Remark, ...]


@dataclass(frozen=True, slots=True)
class Ruling:
    """A hazard on which the file alone and the file with its callers disagree."""

    hazard: Hazard
    stands: bool
    """Callers confirmed it or added to it. Otherwise they overruled it."""
    texts: Mapping[str, str]
    """The files that it points into, as they were then."""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    problems: tuple[Problem, ...] = ()
    stamps: Mapping[str, Stamp] = field(default_factory=dict)
    """The files that the result rests on, as they were on disk."""
    callees: frozenset[str] = frozenset()
    """Any file that mentions one of these may change the result."""
    complaint: str | None = None
    """Why the document was not analysed, where the user needs to be told."""
    rulings: tuple[Ruling, ...] = ()

    def changed_on_disk(self) -> list[str]:
        return [path for path, stamp in self.stamps.items() if stamp_of(path) != stamp]

    def depends_on(self, path: str, content: Content) -> bool:
        texts = [content] if isinstance(content, str) else [cell for cell in content if cell]
        return path in self.stamps or any(name in text for name in self.callees for text in texts)


@dataclass(frozen=True, slots=True)
class Remedy:
    title: str
    changes: tuple[Replacement, ...]
    safe: bool = True


@dataclass(frozen=True, slots=True)
class Remedies:
    fixes: tuple[Remedy, ...] = ()
    """The safe ones first, and among equals the most idiomatic."""
    suppression: Remedy | None = None
    advice: tuple[str, ...] = ()
    """For a training loop without a repair: what stands in the way, and what to do by hand."""


@dataclass(frozen=True, slots=True)
class Trial:
    """The outcome of verifying a finding's fixes in turn."""

    fix: Remedy | None
    """None if there is nothing to apply."""
    verification: Verification | None = None
    held_back: str | None = None
    other_fixes: int = 0
    """How many fixes of other findings were in place during the check."""


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_mtime_ns, status.st_size
