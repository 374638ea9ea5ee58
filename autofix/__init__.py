"""Find, fix and verify the in-place write that breaks PyTorch's `backward()`.

The names here, and those of `autofix.rule`, are the public interface. The rest may change.
"""

from autofix.api import apply, check
from autofix.config.settings import SettingsError
from autofix.findings import Edit, FileError, Finding, Fix, Related, Report, Verification
from autofix.inprocess.watch import watch
from autofix.version import VERSION as __version__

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
