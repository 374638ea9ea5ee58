"""Copied as `sitecustomize` to the front of a traced command's path. Any Python 3 can read it."""

import importlib
import importlib.util
import os
import sys


def _trace(folder: str) -> None:
    try:
        if sys.version_info < (3, 11):
            raise RuntimeError("tracing needs Python 3.11 or later, not " + sys.version.split()[0])
        # By its path, so that the rest of autofix's environment stays out of the command's.
        spec = importlib.util.spec_from_file_location("autofix", os.environ["AUTOFIX_PACKAGE"])
        if spec is not None and spec.loader is not None and "autofix" not in sys.modules:
            sys.modules["autofix"] = package = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(package)
        importlib.import_module("autofix.tracing.probe.process").start(folder)
    except Exception as error:
        with open(os.path.join(folder, "trouble"), "w", encoding="utf-8") as file:
            file.write(str(error))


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
