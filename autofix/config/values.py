"""What each setting may be, and what to say when it is something else."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from autofix.source.globs import Glob

MAX_SECONDS = 86_400


class SettingsError(ValueError):
    """A setting is wrong. The message says which and how, on one line."""


def suggestion(word: str, known: Iterable[str], otherwise: str) -> str:
    import difflib

    spellings = {each.lower(): each for each in known}
    nearest = difflib.get_close_matches(word.lower(), spellings, 1, cutoff=0.5)
    return f"did you mean `{spellings[nearest[0]]}`?" if nearest else otherwise


def parsed(table: Mapping[str, object], folder: str) -> dict[str, Any]:
    """By the names of the fields of `Settings`. Relative paths start at `folder`."""
    values = {}
    for key, value in table.items():
        if key not in KEYS:
            hint = suggestion(key, KEYS, f"the settings are {', '.join(KEYS)}")
            raise SettingsError(f"unknown setting `{key}`; {hint}")
        try:
            values[key.replace("-", "_")] = KEYS[key](value, folder)
        except SettingsError as error:
            raise SettingsError(f"`{key}`: {error}") from None
    return values


def _expected(what: str, value: object) -> SettingsError:
    return SettingsError(f"expected {what}, not {value!r:.60}")


def _strings(value: object) -> list[str]:
    if not isinstance(value, (list, tuple)) or not all(isinstance(each, str) for each in value):
        raise _expected("a list of strings", value)
    return list(value)


def _prefix(selector: str) -> str:
    from autofix.config.registry import all_rules, rule_named

    if selector.upper() == "ALL":
        return ""
    if selector and any(rule.code.startswith(selector.upper()) for rule in all_rules()):
        return selector.upper()
    if rule := rule_named(selector):
        return rule.code
    known = [name for rule in all_rules() for name in (rule.code, rule.name)]
    hint = suggestion(selector, known, "`autofix explain` lists the rules")
    raise SettingsError(f"unknown rule `{selector}`; {hint}")


def _codes(value: object, folder: str) -> tuple[str, ...]:
    return tuple(map(_prefix, _strings(value)))


def _globs(value: object, folder: str) -> tuple[Glob, ...]:
    return tuple(Glob(pattern, folder) for pattern in _strings(value))


def _codes_by_glob(value: object, folder: str) -> tuple[tuple[Glob, tuple[str, ...]], ...]:
    if not isinstance(value, Mapping):
        raise _expected("a table from globs to lists of codes", value)
    return tuple((Glob(pattern, folder), _codes(codes, folder)) for pattern, codes in value.items())


def _switch(value: object, folder: str) -> bool:
    if not isinstance(value, bool):
        raise _expected("true or false", value)
    return value


def _release(value: object, folder: str) -> tuple[int, int]:
    # As a number, 1.10 would be 1.1.
    found = re.fullmatch(r"(\d+)\.(\d+)([.+a-z]\S*)?", value) if isinstance(value, str) else None
    if found is None:
        raise _expected('a release in quotes, such as "1.10" or "2.4"', value)
    return int(found[1]), int(found[2])


def _path(value: object, folder: str) -> str | None:
    """An empty one switches off what a file has set."""
    if not isinstance(value, (str, os.PathLike)) or "\0" in str(value):
        raise _expected("a path", value)
    return os.path.normpath(os.path.join(folder, os.path.expanduser(value))) if value else None


def _python(value: object, folder: str) -> str | None:
    path = _path(value, folder)
    is_command = isinstance(value, str) and os.path.basename(value) == value
    return str(value) if path and is_command and not os.path.exists(path) else path


def _examples(value: object, folder: str) -> int:
    if type(value) is not int or value < 1:
        raise _expected("a whole number from 1", value)
    return value


def _seconds(value: object, folder: str) -> float:
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise _expected("a number", value)
    if not 0 < value <= MAX_SECONDS:
        raise _expected(f"a number above 0 and up to {MAX_SECONDS}", value)
    return float(value)


def _seed(value: object, folder: str) -> int:
    if type(value) is not int:
        raise _expected("a whole number", value)
    return value


KEYS: dict[str, Callable[[object, str], object]] = {
    "select": _codes,
    "ignore": _codes,
    "per-file-ignores": _codes_by_glob,
    "exclude": _globs,
    "extend-exclude": _globs,
    "force-exclude": _switch,
    "respect-gitignore": _switch,
    "target-torch": _release,
    "baseline": _path,
    "python": _python,
    "examples": _examples,
    "seconds": _seconds,
    "seed": _seed,
}
