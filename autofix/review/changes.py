"""What a pull request does to each file, and the hunks that comments may sit in."""

import posixpath
import re
from dataclasses import dataclass

from autofix.source.discovery import SUFFIXES

# Contents by path from the repository's root, for the files that the analysis reads.
Tree = dict[str, bytes]
_HUNK = re.compile(rb"^@@ -\d+(?:,\d+)? \+(\d+)(?:,(\d+))? @@.*\n?", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class FileDiff:
    path: str
    previous_path: str
    before: bytes | None
    """None for a file that is new."""
    hunks: tuple[range, ...] = ()
    """The lines of the new file that the diff shows."""


@dataclass(frozen=True, slots=True)
class Diff:
    head: Tree
    changes: dict[str, FileDiff]
    notes: tuple[str, ...] = ()
    """What is not known about the change, for the review to say."""

    def base(self) -> Tree:
        tree = {path: data for path, data in self.head.items() if path not in self.changes}
        old = ((change.previous_path, change.before) for change in self.changes.values())
        return tree | {path: data for path, data in old if data is not None and is_read(path)}

    def previous_path(self, path: str) -> str:
        return self.changes[path].previous_path if path in self.changes else path

    def shows(self, path: str, first: int, last: int) -> bool:
        hunks = self.changes[path].hunks if path in self.changes else ()
        return any(first in hunk and last in hunk for hunk in hunks)


def is_read(path: str) -> bool:
    """Whether the analysis has a use for the file. A crafted tree can hold `..` as a name."""
    if {"", ".", "..", ".git"} & set(re.split(r"[/\\:]", path.lower())):
        return False
    return path.endswith(SUFFIXES) or posixpath.basename(path) == "pyproject.toml"


def hunks_of(patch: bytes) -> tuple[range, ...]:
    headers = _HUNK.finditer(patch)
    return tuple(range(int(each[1]), int(each[1]) + int(each[2] or 1)) for each in headers)


def unpatched(after: bytes, patch: bytes) -> bytes | None:
    """The file before the patch, which needs no history. None if the patch does not fit."""
    lines, before, done = _lines(after), [], 0
    parts = _HUNK.split(patch)
    for start, count, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        length = int(count or 1)
        first = int(start) - 1 if length else int(start)
        rows = _lines(body)
        shown = [row[1:].rstrip(b"\r") for row in rows if row[:1] in b" +"]
        if shown != [line.rstrip(b"\r") for line in lines[first : first + length]]:
            return None
        before += [*lines[done:first], *(row[1:] for row in rows if row[:1] in b" -")]
        done = first + length
    return b"".join(line + b"\n" for line in [*before, *lines[done:]]) if parts[1:] else None


def _lines(data: bytes) -> list[bytes]:
    return data.removesuffix(b"\n").split(b"\n") if data else []
