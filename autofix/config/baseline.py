"""The findings that a project has accepted, so that only new ones are reported.

An entry names its write by file, function and text, and never by line, so code may move.
"""

import json
import os
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from autofix.config.settings import SettingsError
from autofix.identity import Identity
from autofix.source import atomic
from autofix.source.discovery import shown

VERSION = 1
Found = tuple[str, Identity]
"""A finding, with the absolute path of its write."""


class Entry(NamedTuple):
    path: str
    """From the baseline's folder, with forward slashes."""
    function: str
    code: str
    write: str


class Baseline:
    def __init__(self, path: str, entries: Iterable[Entry] = ()) -> None:
        self.path = path
        self.entries = list(entries)

    @classmethod
    def load(cls, path: str, missing_ok: bool = False) -> "Baseline":
        try:
            with open(path, "rb") as file:
                document = json.load(file)
            version = document["version"]
            entries = [] if version != VERSION else list(map(_entry, document["findings"]))
        except FileNotFoundError:
            if missing_ok:
                return cls(path)
            problem = "no such baseline; `autofix check --update-baseline` writes it"
        except OSError as error:
            problem = f"cannot read: {error.strerror}"
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            problem = f"not a baseline ({type(error).__name__}: {error})"
        else:
            if version == VERSION:
                return cls(path, entries)
            problem = f"this autofix reads baselines of version {VERSION}, not {version!r:.20}"
        raise SettingsError(f"{shown(path)}: {problem}")

    def excuses(self, findings: list[Found]) -> list[bool]:
        """One entry excuses one finding, so a second copy of an accepted write is new."""
        unused, excused = Counter(map(_unformatted, self.entries)), []
        for found in findings:
            entry = _unformatted(self._entry_for(*found))
            unused[entry] -= 1
            excused.append(unused[entry] >= 0)
        return excused

    def accept(self, files: list[str], findings: list[Found]) -> None:
        """Replace the entries of these files, and drop those of files that are gone."""
        names, folder = set(map(self._name, files)), os.path.dirname(self.path)
        self.entries = [
            each
            for each in self.entries
            if each.path not in names and os.path.exists(os.path.join(folder, each.path))
        ]
        # A write in another file is found here too if its flag is set here.
        fresh = Counter(self._entry_for(*found) for found in findings)
        self.entries += (fresh - Counter(self.entries)).elements()

    def save(self) -> None:
        findings = [each._asdict() for each in sorted(self.entries)]
        text = json.dumps({"version": VERSION, "findings": findings}, indent=2) + "\n"
        atomic.replace([atomic.FileUpdate(self.path, None, text.encode())])

    def _name(self, path: str) -> str:
        try:
            return os.path.relpath(path, os.path.dirname(self.path)).replace(os.sep, "/")
        except ValueError:  # Another drive.
            return path

    def _entry_for(self, path: str, identity: Identity) -> Entry:
        return Entry(*identity.baseline_key(self._name(path)))


def _entry(fields: dict[str, object]) -> Entry:
    return Entry(*(str(fields[name]) for name in Entry._fields))


def _unformatted(entry: Entry) -> Entry:
    """Without what a formatter changes."""
    write = "".join(entry.write.split()).replace("'", '"').replace(",)", ")").replace(",]", "]")
    return entry._replace(write=write)
