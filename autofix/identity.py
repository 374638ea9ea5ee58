"""What makes a finding the same finding after its lines have moved.

Baselines store these keys, and forges keep the fingerprints, so none of them may change.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple


class Identity(NamedTuple):
    """A finding without its position. Each user adds the path, from its own root."""

    code: str
    function: str
    """The innermost function in the write's file."""
    writer: str
    """The innermost function of all, which may be an installed package's."""
    write: str
    """The write's source text."""
    statement: str
    """The same on one line, without comments."""
    line: str
    """The text of the line that the finding marks."""
    saver: str
    """The operation that saved the tensor, or else the kind of refusal."""

    def baseline_key(self, path: str) -> tuple[str, str, str, str]:
        return path, self.function, self.code, self.statement

    def review_key(self, path: str) -> tuple[str, str, str, str]:
        return path, self.writer, _squeezed(self.write), self.saver

    def ci_key(self, path: str) -> tuple[str, str, str]:
        return path, self.code, _squeezed(self.line)


def fingerprints(keys: Iterable[tuple[str, ...]]) -> list[str]:
    """A hash for each key. Equal keys are told apart by their order."""
    seen: Counter[tuple[str, ...]] = Counter()
    found = []
    for key in keys:
        seen[key] += 1
        found.append(hashlib.sha256(json.dumps([key, seen[key]]).encode()).hexdigest()[:20])
    return found


def _squeezed(text: str) -> str:
    return "".join(text.split())
