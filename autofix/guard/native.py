"""Tell when code is loaded whose writes only the kernel could stop."""

from __future__ import annotations

import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

EVENTS = frozenset({"import", "ctypes.dlopen", "ctypes.dlsym"})
# Their native code writes only through Python, or through the functions in `libraries`.
_KNOWN = ("torch", "functorch", "numpy")
_STANDARD_WRITERS = ("_dbm", "_gdbm", "_tkinter")
_LOADERS = ("ctypes", "numpy.ctypeslib", "numpy._ctypeslib", "torch._ops")


def loading(event: str, args: tuple[Any, ...]) -> str | None:
    """For the audit `EVENTS`: the name of such code, if that is what is being loaded."""
    if event == "import":
        return _foreign(args[0], args[1])
    frame: Any = sys._getframe()
    while frame and _module_of(frame).startswith(("autofix.", *_LOADERS)):
        if _module_of(frame) == "autofix.guard.landlock" or frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    is_known = frame and _module_of(frame).partition(".")[0] in ("torch", "numpy", "uuid")
    return None if is_known else "ctypes"


def loaded() -> str | None:
    for name, module in list(sys.modules.items()):
        if isinstance(module, type(sys)):
            # A lazy module would load itself for `vars`.
            path = object.__getattribute__(module, "__dict__").get("__file__")
            if found := _foreign(name, path):
                return found
    return None


def _foreign(name: str, path: object) -> str | None:
    if not isinstance(path, str) or not path.endswith(tuple(EXTENSION_SUFFIXES)):
        return None
    package = name.partition(".")[0]
    is_standard = os.path.basename(os.path.dirname(path)) in ("lib-dynload", "DLLs")
    if package in _KNOWN or (is_standard and name not in _STANDARD_WRITERS):
        return None
    return package


def _module_of(frame: Any) -> str:
    return str(frame.f_globals.get("__name__"))
