"""Running with and without the kernel's help, and seeing whether any file has changed."""

from pathlib import Path

import pytest

from autofix.guard import landlock

NEEDS_LANDLOCK = pytest.mark.skipif(not landlock.is_available(), reason="needs Linux 6.2")
both_ways = pytest.mark.parametrize(
    "has_kernel", [pytest.param(True, marks=NEEDS_LANDLOCK), False], ids=["landlock", "without"]
)


def files(folder):
    """Everything but code and caches."""
    paths = (p for p in Path(folder).rglob("*") if p.suffix not in (".py", ".pyc"))
    return {
        str(p): (p.read_bytes(), p.stat().st_mode, p.stat().st_mtime_ns) if p.is_file() else None
        for p in paths
        if not {".autofix_cache", "__pycache__"} & set(p.parts)
    }
