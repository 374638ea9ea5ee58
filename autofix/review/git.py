"""Read revisions from a git repository, without changing anything in it."""

import os
import subprocess
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from autofix.review.changes import (
    Diff,
    FileDiff,
    Tree,
    hunks_of,
    is_data,
    is_read,
    out_of_reach,
    stays_inside,
)
from autofix.review.errors import ReviewError
from autofix.source.discovery import is_config

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")
_SUBMODULE = "160000"


class _Entry(NamedTuple):
    path: str
    mode: str
    name: str
    """Of its object."""
    is_sparse: bool
    """It lies outside a sparse checkout."""


class Repository:
    """The one around the working directory. Symbolic links are left out: they can lead anywhere."""

    def __init__(self, folder: str | None = None) -> None:
        self.root = folder or os.getcwd()
        self.root = os.fsdecode(self._git("rev-parse", "--show-toplevel").rstrip(b"\r\n"))

    def commit(self, revision: str) -> str | None:
        return self._name("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def merge_base(self, first: str, *others: str) -> str | None:
        """With several others, that of `first` and a merge of them."""
        return self._name("merge-base", "--end-of-options", first, *others)

    def tracks(self, path: str) -> bool:
        """Whether the index has this file, or one in this folder."""
        return bool(self._git("ls-files", "--", path))

    def tree(self, commit: str, wanted: set[str] | None = None) -> Tree:
        entries = (each for each in self._entries(commit) if wanted is None or each.path in wanted)
        return self._contents(entries)

    def submodules(self, commit: str | None) -> dict[str, str]:
        """The commit of each, by its folder. Without `commit`, those of the index."""
        links = (each for each in self._entries(commit) if each.mode == _SUBMODULE)
        return {each.path: each.name for each in links if stays_inside(each.path)}

    def with_submodules(self, diff: Diff, before: dict[str, str], head: str | None) -> Diff:
        """Add their files, and what changed in them since the commits in `before`."""
        for path, commit in self.submodules(head).items():
            folder = Path(self.root, path)
            is_there = (folder / ".git").exists() and not folder.is_symlink()
            inner = Repository(str(folder)) if is_there else None
            if inner is None or (head and inner.commit(commit) is None):
                if diff.changes or before.get(path) != commit:
                    diff = replace(diff, absent_submodules=(*diff.absent_submodules, path))
                continue
            base = inner.commit(before[path]) if path in before else None
            if base is None and path in before:
                diff = replace(diff, notes=(*diff.notes, out_of_reach(path)))
            base = base or inner._git("hash-object", "-t", "tree", "--stdin").decode().strip()
            diff = diff.with_submodule(path, inner._diff(base, head and commit))
        return diff

    def changes(self, base: str, head: str | None = None) -> dict[str, FileDiff]:
        """Without `head`, up to the working tree."""
        revisions = [base, head] if head else [base]
        fields = iter(_fields(self._git(*_DIFF, "--name-status", "-z", *revisions, "--")))
        origins = {}
        for status in fields:
            previous = next(fields)
            path = next(fields) if status[0] in "RC" else previous
            if is_read(path) or is_read(previous):
                origins[path] = previous
        before, changes = self.tree(base, set(origins.values())), {}
        for path, previous in origins.items():
            # No comment is ever placed in a config.
            unified = (*_DIFF, "--unified=3", *revisions, "--", previous, path)
            patch = b"" if is_config(path) else self._git(*unified)
            changes[path] = FileDiff(path, previous, before.get(previous), hunks_of(patch))
        return changes

    def since(self, revision: str) -> Diff:
        """What a pull request against `revision` would hold, if all work were committed."""
        commit = self.commit(revision)
        if commit is None:
            raise ReviewError(f"git knows no commit called {revision}")
        # What a merge under way brings in is not the branch's own work.
        merged = filter(None, [self.commit("MERGE_HEAD")])
        base = self.merge_base(commit, "HEAD", *merged)
        if base is None:
            raise ReviewError(f"{revision} and HEAD share no history; is the clone shallow?")
        return self._diff(base, None)

    def _diff(self, base: str, head: str | None) -> Diff:
        """Without `head`, up to the working tree."""
        if head is not None:
            diff = Diff(self.tree(head), self.changes(base, head))
        else:
            untracked = self._files("--others", "--exclude-standard")
            added = {
                path: FileDiff(path, path, None, (range(1, data.count(b"\n") + 2),))
                for path, data in untracked.items()
            }
            sparse = self._contents(each for each in self._entries(None) if each.is_sparse)
            diff = Diff(sparse | self._files("--cached") | untracked, added | self.changes(base))
        return self.with_submodules(diff, self.submodules(base), head)

    def _entries(self, commit: str | None) -> Iterator[_Entry]:
        """Without `commit`, those of the index."""
        listing = ("ls-tree", "-r", "-z", commit) if commit else ("ls-files", "-z", "-t", "--stage")
        for entry in _fields(self._git(*listing)):
            details, _, path = entry.partition("\t")
            first, second, name = details.split()[:3]
            yield _Entry(path, first if commit else second, name, first == "S")

    def _contents(self, entries: Iterable[_Entry]) -> Tree:
        blobs = {e.path: e.name for e in entries if e.mode.startswith("100") and is_read(e.path)}
        sizes = self._git("cat-file", "--batch-check", given=_lines(blobs.values())).splitlines()
        for path, row in zip(list(blobs), sizes, strict=True):
            if (size := row.split()[-1]).isdigit() and is_data(path, int(size)):
                del blobs[path]
        output = self._git("cat-file", "--batch", given=_lines(blobs.values()))
        position, tree = 0, {}
        for path in blobs:
            start = output.index(b"\n", position) + 1
            size = output[position:start].split()[-1]
            if not size.isdigit():
                raise ReviewError(f"the checkout lacks the content of {path}")
            tree[path], position = output[start : start + int(size)], start + int(size) + 1
        return tree

    def _files(self, *kinds: str) -> Tree:
        paths = filter(is_read, _fields(self._git("ls-files", "-z", *kinds)))
        files = {path: Path(self.root, path) for path in paths}
        try:
            return {
                path: file.read_bytes()
                for path, file in files.items()
                if file.is_file()
                and not file.is_symlink()
                and not is_data(path, file.stat().st_size)
            }
        except OSError as error:
            raise ReviewError(f"{error.filename}: cannot read: {error.strerror}") from None

    def _name(self, *arguments: str) -> str | None:
        try:
            return self._git(*arguments).decode().strip()
        except ReviewError:
            return None

    def _git(self, *arguments: str, given: bytes = b"") -> bytes:
        command = ["git", "--literal-pathspecs", *arguments]
        try:
            done = subprocess.run(command, cwd=self.root, input=given, capture_output=True)
        except OSError as error:
            raise ReviewError(f"cannot run git: {error.strerror}") from None
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip().partition("\n")[0]
            raise ReviewError(f"git {arguments[0]}: {reason.removeprefix('fatal: ')}")
        return done.stdout


def _lines(names: Iterable[str]) -> bytes:
    return "".join(f"{name}\n" for name in names).encode()


def _fields(output: bytes) -> list[str]:
    return [os.fsdecode(field) for field in output.split(b"\0")[:-1]]
