"""Find, fix and verify the in-place write that breaks PyTorch's `backward()`.

The names here, and those of `autofix.rule`, are the public interface. The rest may change.
"""

import importlib
from typing import TYPE_CHECKING, Any

from autofix.version import VERSION as __version__

if TYPE_CHECKING:
    from autofix.api import apply, check
    from autofix.config.settings import SettingsError
    from autofix.findings import Edit, FileError, Finding, Fix, Related, Report, Verification
    from autofix.inprocess.watch import watch

__all__ = [
    "Edit",
    "FileError",
    "Finding",
    "Fix",
    "Related",
    "Report",
    "SettingsError",
    "Verification",
    "__version__",
    "apply",
    "check",
    "watch",
]
# pytest imports this package in every run, for its plugin. So each name loads on first use.
_MODULES = {
    "apply": "api",
    "check": "api",
    "SettingsError": "config.settings",
    "watch": "inprocess.watch",
    "load_ipython_extension": "inprocess.extension",
    "unload_ipython_extension": "inprocess.extension",
}


def __getattr__(name: str) -> Any:
    if name not in __all__ and name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'findings')}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
