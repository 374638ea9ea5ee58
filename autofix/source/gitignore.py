"""What git is told to ignore."""

import os
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Within a folder, the later ones have the last word.
IGNORE_FILES = (os.path.join(".git", "info", "exclude"), ".gitignore", ".ignore")
MARKERS = frozenset({".git", ".gitignore", ".ignore"})


@dataclass(frozen=True, slots=True)
class Ignored:
    """The rules in force in one folder: for each folder above it that has some, innermost first."""

    rules: tuple[tuple[str, "GitIgnoreSpec"], ...] = ()

    @classmethod
    def above(cls, folder: str, root: str) -> "Ignored":
        """The rules of the parents, up to the top of the repository, or else of the project.

        A folder that they ignore is wanted all the same, since it was named, so they are dropped.
        """
        chain = [folder]
        while not os.path.exists(os.path.join(chain[-1], ".git")):
            parent = os.path.dirname(chain[-1])
            if parent == chain[-1]:
                chain = [each for each in chain if len(each) >= len(root)] or [folder]
                break
            chain.append(parent)
        ignored = cls()
        for parent in reversed(chain[1:]):
            ignored = ignored.entering(parent)
        return cls() if ignored.covers(folder, is_folder=True) else ignored

    def entering(self, folder: str) -> "Ignored":
        text = "\n".join(_read(os.path.join(folder, name)) for name in IGNORE_FILES).strip("\n")
        if not text:
            return self
        return Ignored(((os.path.join(folder, ""), _parsed(text)), *self.rules))

    def covers(self, path: str, is_folder: bool = False) -> bool:
        for folder, spec in self.rules:
            decision = spec.check_file(path[len(folder) :] + "/" * is_folder).include
            if decision is not None:
                return decision
        return False


def _read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    try:
        with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


@lru_cache(maxsize=64)
def _parsed(text: str) -> "GitIgnoreSpec":
    import re
    import warnings

    from pathspec import GitIgnoreSpec

    def parse(lines: list[str]) -> GitIgnoreSpec | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error):
            return None

    lines = text.split("\n")
    # Git passes over a pattern that it cannot read.
    return parse(lines) or GitIgnoreSpec.from_lines([each for each in lines if parse([each])])
