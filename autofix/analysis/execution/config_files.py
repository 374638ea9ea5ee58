"""A YAML or JSON file as the Python display that it stands for, which the interpreter can read."""

import itertools
import json
from collections.abc import Iterator
from typing import Any

from autofix.analysis.limits import MAX_CONFIG_BYTES, MAX_CONFIG_DEPTH, MAX_CONFIG_VALUES
from autofix.source.file import SourceError, SourceFile

# The variable that holds the file's contents, and one that stands for anything.
CONTENTS, UNKNOWN = "contents", "unknown"


def as_python(path: str, data: bytes) -> SourceFile:
    if len(data) > MAX_CONFIG_BYTES:
        raise SourceError("too large for a config file")
    return SourceFile(path, f"{CONTENTS} = {_display(_loaded(path, data), itertools.count(), 0)}\n")


def _loaded(path: str, data: bytes) -> Any:
    import yaml  # Few runs need it.

    class Loader(yaml.SafeLoader):
        """A tag of the project's own, such as `!include`, gives an unknown value."""

    Loader.add_multi_constructor("", lambda loader, suffix, node: ...)  # type: ignore[no-untyped-call,unused-ignore]
    try:
        return json.loads(data) if path.endswith(".json") else yaml.load(data, Loader)
    except (yaml.YAMLError, ValueError, RecursionError):
        raise SourceError("not a config file that can be read") from None


def _display(value: Any, count: Iterator[int], depth: int) -> str:
    """Anchors can make a small file stand for a huge or an endless value."""
    if next(count) > MAX_CONFIG_VALUES or depth > MAX_CONFIG_DEPTH:
        return UNKNOWN
    if isinstance(value, list):
        return f"[{', '.join(_display(each, count, depth + 1) for each in value)}]"
    if isinstance(value, dict):
        pairs = (f"{str(key)!a}: {_display(each, count, depth + 1)}" for key, each in value.items())
        return f"{{{', '.join(pairs)}}}"
    is_interpolated = isinstance(value, str) and "${" in value
    is_scalar = value is None or isinstance(value, (str, int, float))
    return ascii(value) if is_scalar and not is_interpolated else UNKNOWN
