"""Copied as `sitecustomize` to the front of a traced command's path. Any Python 3 can read it."""

import importlib
import importlib.util
import os
import sys
import time
import types
from typing import Any


class _Refusal:
    """Stops a process that cannot be traced when it imports torch, and not after its training."""

    def __init__(self, folder: str, reason: str) -> None:
        self._folder, self._reason = folder, reason

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "torch":
            partial = os.path.join(self._folder, str(os.getpid()))
            with open(partial, "w", encoding="utf-8") as file:
                file.write(self._reason)
            os.replace(partial, os.path.join(self._folder, "trouble"))
            time.sleep(60)  # autofix ends the whole command meanwhile.
            os._exit(1)


def _package(folder: str) -> types.ModuleType:
    """autofix by its path. Its `__init__.py` needs Python 3.11, so it runs only if it is used."""
    path = os.path.join(folder, "__init__.py")
    spec: Any = importlib.util.spec_from_file_location("autofix", path)
    package = importlib.util.module_from_spec(spec)

    def public(name: str) -> object:
        if name.startswith("_") and name not in ("__all__", "__version__"):
            raise AttributeError(name)
        del vars(package)["__getattr__"]
        spec.loader.exec_module(package)
        return getattr(package, name)

    if sys.version_info >= (3, 11):
        vars(package)["__getattr__"] = public
    return package


def _trace(folder: str) -> None:
    try:
        if sys.version_info < (3, 8):  # noqa: UP036 - this is the command's Python, not ours.
            raise RuntimeError("tracing needs Python 3.8 or later, not " + sys.version.split()[0])
        sys.modules.setdefault("autofix", _package(os.environ["AUTOFIX_PACKAGE"]))
        importlib.import_module("autofix.probe.process").start(folder)
    except Exception as error:
        sys.meta_path.insert(0, _Refusal(folder, str(error)))


def _run_the_users_own(folder: str) -> None:
    """The import system returns whichever module holds the name afterwards."""
    sys.path[:] = [each for each in sys.path if each != folder]
    ours = sys.modules.pop("sitecustomize")
    try:
        if importlib.util.find_spec("sitecustomize") is not None:
            importlib.import_module("sitecustomize")
    finally:
        sys.modules.setdefault("sitecustomize", ours)


if __name__ == "sitecustomize":
    _trace(os.path.dirname(__file__))
    _run_the_users_own(os.path.dirname(__file__))
