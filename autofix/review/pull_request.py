"""One pull request on GitHub: its diff, what was said on it, and a new review."""

import contextlib
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any
from urllib.parse import quote

from autofix.review.changes import Diff, FileDiff, Tree, hunks_of, is_read, out_of_reach, unpatched
from autofix.review.client import GitHubClient, Refusal
from autofix.review.comments import Review, fingerprints_in
from autofix.review.errors import ReviewError
from autofix.review.git import Repository
from autofix.source.discovery import is_config

_EARLIER_COMMIT = re.compile(r"^-Subproject commit ([0-9a-f]+)", re.MULTILINE)


class ReadOnly(ReviewError):
    """The token may not write, as with a pull request from a fork or from Dependabot."""


class PullRequest:
    def __init__(self, client: GitHubClient, checkout: Repository, repo: str, number: int) -> None:
        self._client = client
        self._checkout = checkout
        self._repo = f"repos/{repo}"
        self._path = f"repos/{repo}/pulls/{number}"
        self._read = f"read pull request {number} of {repo}"
        with _expecting_github():
            details = client.get(self._read, self._path)
            self.head: str = details["head"]["sha"]
            self._base: str = details["base"]["sha"]
            self._file_count = int(details.get("changed_files") or 0)
            source = (details["head"].get("repo") or {}).get("full_name", "")
            self._from_fork = source.lower() != repo.lower()
            self._author = _login(details)

    def diff(self) -> Diff:
        """The head comes from git's objects, so what is checked out does not matter."""
        if self._checkout.commit(self.head) != self.head:
            raise ReviewError(
                f"this checkout lacks the pull request's head, {self.head}; check that commit out"
                " (in a workflow, `ref: ${{ github.event.pull_request.head.sha }}`)"
            )
        head, notes = self._checkout.tree(self.head), list[str]()
        with _expecting_github():
            files = list(self._client.pages("list the changed files", f"{self._path}/files"))
            if self._client.get(self._read, self._path)["head"]["sha"] != self.head:
                raise ReviewError("the pull request got a new commit while it was being read")
            changes = {
                file["filename"]: self._change(file, head, notes)
                for file in files
                if is_read(file["filename"]) or is_read(file.get("previous_filename") or "")
            }
        if len(files) < self._file_count:
            if self._local_base is None:
                raise ReviewError(
                    f"GitHub lists only {len(files)} of the {self._file_count} changed files;"
                    " fetch the base branch's history (in a workflow, `fetch-depth: 0`)"
                )
            for path, change in self._checkout.changes(self._local_base, self.head).items():
                changes.setdefault(path, FileDiff(path, change.previous_path, change.before))
        diff = Diff(head, changes, tuple(notes))
        return self._checkout.with_submodules(diff, self._submodules_before(files), self.head)

    def posted(self) -> set[str]:
        """The fingerprints of the findings that earlier reviews hold.

        An outsider could hide a finding in their own change by posting its marker.
        """
        outsider = self._author if self._from_fork else None
        with _expecting_github():
            return {
                fingerprint
                for kind in ("reviews", "comments")
                for each in self._client.pages(f"list earlier {kind}", f"{self._path}/{kind}")
                if outsider is None or _login(each) != outsider
                for fingerprint in fingerprints_in(each.get("body") or "")
            }

    def submit(self, review: Review) -> None:
        comments = [
            {"path": each.path, "body": each.body, "line": each.last, "side": "RIGHT"}
            | ({"start_line": each.first, "start_side": "RIGHT"} if each.first < each.last else {})
            for each in review.comments
        ]
        body = {"commit_id": self.head, "event": "COMMENT", "body": review.body}
        try:
            self._client.post(
                "post the review",
                f"{self._path}/reviews",
                body | {"comments": comments},
                arrived=lambda: not self.posted().isdisjoint(review.fingerprints),
            )
        except Refusal as refusal:
            lacks_permission = self._from_fork or "not accessible by integration" in str(refusal)
            if refusal.status in (403, 404) and lacks_permission:
                raise ReadOnly(str(refusal)) from None
            raise

    def _change(self, file: Any, head: Tree, notes: list[str]) -> FileDiff:
        path, status = file["filename"], file["status"]
        previous = file.get("previous_filename") or path
        patch = (file.get("patch") or "").encode(errors="replace")
        is_data = is_config(path) and path not in head and status != "removed"
        if status in ("added", "copied") or not is_read(previous) or is_data:
            return FileDiff(path, path, None, hunks_of(patch))
        before = unpatched(head.get(path, b""), patch)
        if before is None:
            before = self._before(previous)
        if before is None and status == "renamed" and not patch and not file.get("changes"):
            before = head.get(path)
        if before is None and path in head:
            notes.append(out_of_reach(path))
        return FileDiff(path, previous, before, hunks_of(patch))

    def _submodules_before(self, files: list[Any]) -> dict[str, str]:
        """A submodule's patch names its earlier commit."""
        commits = self._checkout.submodules(self.head)
        for file in (each for each in files if each["filename"] in commits):
            if earlier := _EARLIER_COMMIT.search(file.get("patch") or ""):
                commits[file["filename"]] = earlier[1]
            elif file["status"] == "added":
                del commits[file["filename"]]
        return commits

    def _before(self, path: str) -> bytes | None:
        """For a file whose diff GitHub finds too large to give."""
        if self._local_base is not None:
            return self._local_tree.get(path)
        try:
            address = f"{self._repo}/contents/{quote(path)}?ref={self._remote_base}"
            return self._client.raw(f"read {path}", address)
        except Refusal:
            return None

    @cached_property
    def _local_base(self) -> str | None:
        return self._checkout.merge_base(self._base, self.head)

    @cached_property
    def _local_tree(self) -> Tree:
        return self._checkout.tree(self._local_base) if self._local_base else {}

    @cached_property
    def _remote_base(self) -> str:
        address = f"{self._repo}/compare/{self._base}...{self.head}?per_page=1"
        return str(self._client.get("find the merge base", address)["merge_base_commit"]["sha"])


def _login(item: Any) -> str | None:
    login: str | None = (item.get("user") or {}).get("login")
    return login


@contextlib.contextmanager
def _expecting_github() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise ReviewError(f"the API's reply is not what GitHub sends ({error!r})") from None
