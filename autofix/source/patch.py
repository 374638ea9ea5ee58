"""Patches that `git apply` takes."""

import difflib
import os
import re

from autofix.source.atomic import FileUpdate
from autofix.source.discovery import shown

_NEEDS_QUOTES = re.compile(r'["\\\x00-\x1f\x7f]')


def unified_diff(change: FileUpdate, name: str | None = None) -> str:
    """Bytes that are not UTF-8 come out as surrogate escapes, to be written back as they were."""
    # Git would take a patch of a link for a change of where it points.
    path = os.path.realpath(change.path) if os.path.islink(change.path) else change.path
    name = name or shown(path)
    old, new = _lines(change.old or b""), _lines(change.new)
    lines = difflib.unified_diff(old, new, _header(f"a/{name}"), _header(f"b/{name}"))
    return "".join(n if n.endswith("\n") else n + "\n\\ No newline at end of file\n" for n in lines)


def _header(name: str) -> str:
    escaped = _NEEDS_QUOTES.sub(lambda found: f"\\{ord(found[0]):03o}", name)
    return f'"{escaped}"' if escaped != name else name + "\t" * (" " in name)


def _lines(data: bytes) -> list[str]:
    """As git sees them: only a line feed ends a line."""
    *whole, last = data.decode(errors="surrogateescape").split("\n")
    return [line + "\n" for line in whole] + [last] * bool(last)
