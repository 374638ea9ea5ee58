"""Whether a project's scripts switch on a precision or a memory format for its models.

An autocast can enclose a model through code that the analysis cannot follow, such as a trainer.
"""

import contextlib
import os
from typing import NamedTuple

from autofix.analysis import guesses
from autofix.source.errors import SourceError
from autofix.source.project import Project


class Precision(NamedTuple):
    mixed: bool = False
    channels_last: bool = False


def precision_of(project: Project) -> Precision:
    """A package's own modules only offer these, so they do not count."""
    mixed = channels_last = False
    for path in project.files:
        in_package = project.exists(os.path.join(os.path.dirname(path), "__init__.py"))
        with contextlib.suppress(SourceError):
            data = project.data(path)
            if not in_package or (b"__main__" in data and b"backward(" in data):
                mixed = mixed or guesses.MIXED_PRECISION.search(data) is not None
                channels_last = channels_last or b"channels_last" in data
    return Precision(mixed, channels_last)
