"""Read revisions from a git repository, without changing anything in it."""

import os
import subprocess
from pathlib import Path

from autofix.review.changes import Diff, FileDiff, Tree, hunks_of, is_read
from autofix.review.errors import ReviewError

_DIFF = ("diff", "--no-ext-diff", "--no-textconv", "--no-color", "--find-renames")


class Repository:
    """The one around the working directory. Symbolic links are left out: they can lead anywhere."""

    def __init__(self) -> None:
        self.root = os.getcwd()
        self.root = os.fsdecode(self._git("rev-parse", "--show-toplevel").rstrip(b"\r\n"))

    def commit(self, revision: str) -> str | None:
        return self._name("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")

    def merge_base(self, first: str, second: str) -> str | None:
        return self._name("merge-base", "--end-of-options", first, second)

    def tree(self, commit: str, wanted: set[str] | None = None) -> Tree:
        blobs = {}
        for entry in _fields(self._git("ls-tree", "-r", "-z", commit)):
            details, _, path = entry.partition("\t")
            if details.startswith("100") and is_read(path) and (wanted is None or path in wanted):
                blobs[path] = details.split()[2]
        request = "".join(f"{blob}\n" for blob in blobs.values()).encode()
        output, position, tree = self._git("cat-file", "--batch", given=request), 0, {}
        for path in blobs:
            start = output.index(b"\n", position) + 1
            size = output[position:start].split()[-1]
            if not size.isdigit():
                raise ReviewError(f"the checkout lacks the content of {path}")
            tree[path], position = output[start : start + int(size)], start + int(size) + 1
        return tree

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
            patch = self._git(*_DIFF, "--unified=3", *revisions, "--", previous, path)
            changes[path] = FileDiff(path, previous, before.get(previous), hunks_of(patch))
        return changes

    def since(self, revision: str) -> Diff:
        """What a pull request against `revision` would hold, if all work were committed."""
        commit = self.commit(revision)
        if commit is None:
            raise ReviewError(f"git knows no commit called {revision}")
        base = self.merge_base(commit, "HEAD")
        if base is None:
            raise ReviewError(f"{revision} and HEAD share no history; is the clone shallow?")
        untracked = self._files("--others", "--exclude-standard")
        added = {
            path: FileDiff(path, path, None, (range(1, data.count(b"\n") + 2),))
            for path, data in untracked.items()
        }
        return Diff(self._files("--cached") | untracked, added | self.changes(base))

    def _files(self, *kinds: str) -> Tree:
        paths = filter(is_read, _fields(self._git("ls-files", "-z", *kinds)))
        files = {path: Path(self.root, path) for path in paths}
        try:
            return {
                path: file.read_bytes()
                for path, file in files.items()
                if file.is_file() and not file.is_symlink()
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


def _fields(output: bytes) -> list[str]:
    return [os.fsdecode(field) for field in output.split(b"\0")[:-1]]
