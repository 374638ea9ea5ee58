"""From a command's arguments to its targets: paths or standard input, under the flags' settings."""

import contextlib
import sys
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from autofix.cli import logs, output
from autofix.cli.logs import STDIN as STDIN
from autofix.config import targets
from autofix.config.values import KEYS, SettingsError
from autofix.report.concise import printable
from autofix.source.limits import max_bytes

if TYPE_CHECKING:
    from autofix.tracebacks.failure import Failure


@contextlib.contextmanager
def failing_on_bad_settings() -> Iterator[None]:
    try:
        yield
    except SettingsError as error:
        output.fail(str(error))


def overrides(parameters: Mapping[str, Any]) -> dict[str, object]:
    """The settings among a command's parameters, as `pyproject.toml` would spell them."""
    given: dict[str, Any] = {}
    for key in KEYS:
        value = parameters.get(key.replace("-", "_"))
        if isinstance(value, (list, tuple)):
            items = [part.strip() for each in value for part in each.split(",") if part.strip()]
            value = items if value else None
        if value is not None:
            given[key] = _by_glob(value) if key == "per-file-ignores" else value
    return given


def _by_glob(pairs: list[str]) -> dict[str, list[str]]:
    codes: dict[str, list[str]] = {}
    for pair in pairs:
        glob, _, code = pair.rpartition(":")
        if not glob:
            output.fail(f"--per-file-ignores takes pairs such as tests/*:AF101, not {pair}")
        codes.setdefault(glob, []).append(code)
    return codes


def read(parameters: dict[str, Any]) -> tuple[bytes | None, "Failure | None"]:
    """The source on standard input, and the error of a traceback. A log moves out of `paths`."""
    paths, filename, named = (parameters[key] for key in ("paths", "stdin_filename", "traceback"))
    if named == STDIN and (filename is not None or STDIN in (paths or ())):
        output.fail("standard input cannot hold both the traceback and a source file")
    found = [*filter(None, [named]), *filter(logs.is_log, paths or ())]
    if len(found) > 1:
        output.fail(f"give one traceback at a time, not {' and '.join(found)}")
    parameters["paths"] = paths = [
        each for each in paths or () if each not in found or each == STDIN
    ]
    data = _piped(paths, filename)
    if found:
        parameters["traceback"] = found[0]
        return data, logs.failure_of(found[0])
    if data is not None and filename is None and logs.is_traceback(data):
        parameters["paths"], parameters["traceback"] = [], STDIN
        return None, logs.failure_in(data + sys.stdin.buffer.read())
    return data, None


def to_repeat(parameters: Mapping[str, Any]) -> tuple[str, ...]:
    """The arguments that a suggested command needs, if it is to find the same again."""
    arguments: list[str] = []
    for name in ("traceback", "run", "python", "target_torch"):
        if parameters.get(name):
            arguments += [f"--{name.replace('_', '-')}", parameters[name]]
    paths = parameters["paths"] if parameters["traceback"] else ()
    return *arguments, *paths


def _piped(paths: list[str] | None, stdin_filename: str | None) -> bytes | None:
    """Standard input, if that is what the arguments ask for."""
    if stdin_filename is None and STDIN not in (paths or ()):
        return None
    if set(paths or ()) - {STDIN}:
        output.fail("standard input cannot be combined with other paths")
    return sys.stdin.buffer.read(max_bytes(stdin_filename or STDIN) + 1)


def find(parameters: Mapping[str, Any], data: bytes | None) -> targets.Targets:
    settings = overrides(parameters)
    if data is not None:
        return targets.in_memory(parameters["stdin_filename"] or STDIN, data, settings)
    paths = parameters["paths"] or ["."]
    found = targets.on_disk(paths, settings)
    if not found.found and not found.errors:
        warning = f"warning: no Python files or notebooks to read in {', '.join(paths)}"
        print(printable(warning), file=sys.stderr)
    return found
