"""Run edited code in place of what is on disk, so that a fix is tried before it is written."""

from __future__ import annotations

import linecache
import os
import re
import runpy
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

_LINE_END = re.compile(r"\r\n|\r|\n")


def install(texts: Mapping[str, str], replaced: Callable[[str], None]) -> None:
    def code_of(path: Any) -> CodeType | None:
        real = os.path.realpath(path) if isinstance(path, str) else ""
        if real not in texts:
            return None
        replaced(real)
        lines = [f"{line}\n" for line in _LINE_END.split(texts[real])]
        for name in (path, os.path.abspath(path)):
            linecache.cache[name] = len(texts[real]), None, lines, name
        return compile(texts[real], path, "exec", dont_inherit=True)

    from_module, from_file = SourceFileLoader.get_code, runpy._get_code_from_file  # type: ignore[attr-defined]

    def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
        return code_of(loader.path) or from_module(loader, name)

    def get_code_from_file(*args: Any) -> Any:
        """Spawned children load the script so. What this returns differs by Python release."""
        found, code = from_file(*args), code_of(args[-1])
        return found if code is None else (code, found[1]) if isinstance(found, tuple) else code

    def run_script(event: str, args: tuple[Any, ...]) -> None:
        """Python reads the script itself without the import system, just after this event."""
        if event == "cpython.run_file" and (code := code_of(args[0])) is not None:
            variables = vars(sys.modules["__main__"])
            variables.update(__file__=args[0], __cached__=None)
            exec(code, variables)
            raise SystemExit(0)

    run_script.__cantrace__ = True  # type: ignore[attr-defined]
    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]
    runpy._get_code_from_file = get_code_from_file  # type: ignore[attr-defined]
    sys.addaudithook(run_script)
