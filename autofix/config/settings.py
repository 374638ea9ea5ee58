"""`[tool.autofix]` of the nearest `pyproject.toml`, with the flags that override it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from autofix.config.budget import Budget
from autofix.config.values import SettingsError, parsed
from autofix.source.discovery import EXCLUDED_FOLDERS, is_within, project_root, shown
from autofix.source.globs import Glob

__all__ = ["Settings", "SettingsError", "SettingsFinder", "load_settings"]

FILE = "pyproject.toml"
_ADDED_TO = ("ignore", "extend_exclude", "per_file_ignores")
_OF_THE_BUDGET = ("examples", "seconds", "seed")


@dataclass(frozen=True, slots=True, kw_only=True)
class Settings:
    folder: str = ""
    """Where they apply: the folder of their file, or else the project's."""
    select: tuple[str, ...] = ("",)
    """Prefixes of codes. The empty one is `ALL`."""
    ignore: tuple[str, ...] = ()
    per_file_ignores: tuple[tuple[Glob, tuple[str, ...]], ...] = ()
    exclude: tuple[Glob, ...] | None = None
    """None for the usual folders."""
    extend_exclude: tuple[Glob, ...] = ()
    force_exclude: bool = False
    respect_gitignore: bool = True
    target_torch: tuple[int, int] | None = None
    baseline: str | None = None
    python: str | None = None
    budget: Budget = field(default_factory=Budget)

    def excludes(self, path: str) -> bool:
        """Whether the file, or a folder that it is in, is excluded."""
        return any(map(self.excludes_entry, self._with_parents(path)))

    def excludes_entry(self, path: str) -> bool:
        """For a walk, which has already asked about the folders above."""
        if self.exclude is None and path.rpartition(os.sep)[2] in EXCLUDED_FOLDERS:
            return True
        return any(glob.matches(path) for glob in (*(self.exclude or ()), *self.extend_exclude))

    def reports(self, code: str, path: str) -> bool:
        """As in ruff, the longer prefix decides between `select` and `ignore`."""

        def longest(prefixes: tuple[str, ...]) -> int:
            return max((len(each) for each in prefixes if code.startswith(each)), default=-1)

        return longest(self.select) > longest(self.ignore) and not any(
            code.startswith(prefixes) and any(map(glob.matches, self._with_parents(path)))
            for glob, prefixes in self.per_file_ignores
        )

    def _with_parents(self, path: str) -> list[str]:
        paths = [os.path.abspath(path)]
        while (parent := os.path.dirname(paths[-1])) not in (self.folder, paths[-1]):
            if not is_within(parent, self.folder):
                break
            paths.append(parent)
        return paths


class SettingsFinder:
    """Reads each file once. `overrides` has the table's keys, and paths from the working folder."""

    def __init__(self, overrides: Mapping[str, object] | None = None) -> None:
        self._overrides = parsed(overrides or {}, os.getcwd())
        self._found: dict[str, Settings | None] = {}
        self._defaults: dict[str, Settings] = {}

    def of(self, folder: str, root: str) -> Settings:
        found = self._nearest(folder)
        if found is None and root not in self._defaults:
            self._defaults[root] = self._overridden(Settings(folder=root))
        return found or self._defaults[root]

    def _nearest(self, folder: str) -> Settings | None:
        if folder not in self._found:
            own, parent = _read(folder), os.path.dirname(folder)
            if own is not None:
                self._found[folder] = self._overridden(own)
            else:
                self._found[folder] = None if parent == folder else self._nearest(parent)
        return self._found[folder]

    def _overridden(self, settings: Settings) -> Settings:
        if "select" in self._overrides:
            settings = replace(settings, ignore=())
        return _updated(settings, self._overrides)


def load_settings(folder: str, overrides: Mapping[str, object] | None = None) -> Settings:
    """Those in force in a folder. Raises `SettingsError`, whose message is one line."""
    folder = os.path.abspath(folder)
    return SettingsFinder(overrides).of(folder, project_root(folder))


def _updated(settings: Settings, values: dict[str, Any]) -> Settings:
    own = {key: value for key, value in values.items() if key not in _OF_THE_BUDGET}
    own |= {key: getattr(settings, key) + values[key] for key in _ADDED_TO if key in values}
    budget = {key: values[key] for key in _OF_THE_BUDGET if key in values}
    return replace(settings, **own, budget=replace(settings.budget, **budget))


def _read(folder: str) -> Settings | None:
    path = os.path.join(folder, FILE)
    if not os.path.isfile(path):
        return None
    try:
        with open(path, "rb") as file:
            data = file.read()
        # What is wrong with a file that says nothing to us is not ours to report.
        if b"autofix" not in data.replace(b"\0", b""):
            return None
        import tomllib

        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool")
        table = tools.get("autofix") if isinstance(tools, dict) else None
        if table is None:
            return None
        if not isinstance(table, dict):
            raise SettingsError("`tool.autofix` must be a table")
        return _updated(Settings(folder=folder), parsed(table, folder))
    except OSError as error:
        raise SettingsError(f"{shown(path)}: cannot read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{shown(path)}: TOML must be saved as UTF-8") from None
    except RecursionError:
        raise SettingsError(f"{shown(path)}: nested too deeply to parse") from None
    except ValueError as error:
        raise SettingsError(f"{shown(path)}: {error}") from None
