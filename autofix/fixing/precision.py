"""Whether a project's scripts switch on a precision or a memory format for its models.

An autocast can enclose a model through code that the analysis cannot follow, such as a trainer.
"""

import ast
import os
import re
from typing import NamedTuple

from autofix.index.facts import Facts, dotted
from autofix.index.scopes import last_name
from autofix.source.errors import SourceError
from autofix.source.project import Project

# No file without one of these switches anything on.
_MIXED_WORDS = (b"autocast", b"half", b"bfloat16", b"initialize", b"precision", b"fp16", b"bf16")
_SWITCH = re.compile(r"mixed_precision|^(fp|bf)16$")


class Precision(NamedTuple):
    mixed: bool = False
    channels_last: bool = False


def precision_of(project: Project) -> Precision:
    """A package's own modules only offer these, so they do not count."""
    mixed = channels_last = False
    for path in project.files:
        in_package = project.exists(os.path.join(os.path.dirname(path), "__init__.py"))
        try:
            data = project.data(path)
        except SourceError:
            continue
        may_mix = not mixed and any(word in data for word in _MIXED_WORDS)
        may_reorder = not channels_last and b"channels_last" in data
        if (may_mix or may_reorder) and (not in_package or b"__main__" in data):
            try:
                found = _switched_on(Facts([project.read(path).parse()]), in_package)
            except SourceError:  # It may still run, on another Python.
                found = Precision(may_mix, may_reorder)
            mixed, channels_last = mixed or found.mixed, channels_last or found.channels_last
    return Precision(mixed, channels_last)


def _switched_on(code: Facts, in_package: bool) -> Precision:
    is_script = "__main__" in code.strings and any(n.endswith("backward") for n in code.called)
    if in_package and not is_script:
        return Precision()
    words = code.identifiers | code.keys
    # A variable of that name is as likely to hold a metric.
    stored = [v for t, v in code.assignments() if last_name(t).endswith("precision")]
    precisions: list[ast.expr] = [each for each in stored if type(each) is ast.Constant]
    precisions += (each.value for each in code.keywords if (each.arg or "").endswith("precision"))
    mixed = (
        any(name.endswith("autocast") for name in code.called)
        or bool(code.methods & {"half", "bfloat16"})
        or any(dotted(each.func).endswith("amp.initialize") for each in code.calls_to("initialize"))
        or any(map(_SWITCH.search, words))
        or any(map(_may_be_mixed, precisions))
    )
    return Precision(mixed, any("channels_last" in each for each in words))


def _may_be_mixed(precision: ast.expr) -> bool:
    if type(precision) is not ast.Constant:
        return True
    value = precision.value
    return "32" not in value if isinstance(value, str) else value in (16, 64)
