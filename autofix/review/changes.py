"""What a pull request does to each file, and the hunks that comments may sit in."""

import posixpath
import re
from dataclasses import dataclass

from autofix.analysis.limits import MAX_CONFIG_BYTES
from autofix.source.discovery import LITTER, SUFFIXES, is_config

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
    absent_submodules: tuple[str, ...] = ()
    """Those whose files the checkout lacks."""

    def with_submodule(self, folder: str, inner: "Diff") -> "Diff":
        """Its lines are no part of this diff, so they get no hunks."""
        changes = {
            f"{folder}/{path}": FileDiff(
                f"{folder}/{path}", f"{folder}/{change.previous_path}", change.before
            )
            for path, change in inner.changes.items()
        }
        return Diff(
            self.head | {f"{folder}/{path}": data for path, data in inner.head.items()},
            self.changes | changes,
            self.notes + inner.notes,
            (*self.absent_submodules, *(f"{folder}/{each}" for each in inner.absent_submodules)),
        )

    def base(self) -> Tree:
        tree = {path: data for path, data in self.head.items() if path not in self.changes}
        old = ((change.previous_path, change.before) for change in self.changes.values())
        return tree | {path: data for path, data in old if data is not None and is_read(path)}

    def previous_path(self, path: str) -> str:
        return self.changes[path].previous_path if path in self.changes else path

    def shows(self, path: str, first: int, last: int) -> bool:
        hunks = self.changes[path].hunks if path in self.changes else ()
        return any(first in hunk and last in hunk for hunk in hunks)


def out_of_reach(path: str) -> str:
    return f"The earlier version of `{path}` is out of reach, so it counts as new."


def stays_inside(path: str) -> bool:
    """A crafted tree can hold `..` as a name."""
    return {"", ".", "..", ".git"}.isdisjoint(re.split(r"[/\\:]", path.lower()))


def is_read(path: str) -> bool:
    """Whether the analysis has a use for the file."""
    name = posixpath.basename(path)
    is_wanted = name == "pyproject.toml" or name.endswith(SUFFIXES) or is_config(name)
    return stays_inside(path) and is_wanted and not name.startswith(LITTER)


def is_data(path: str, size: int) -> bool:
    """A large YAML or JSON file is no config, and is not worth copying."""
    return is_config(path) and size > MAX_CONFIG_BYTES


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
