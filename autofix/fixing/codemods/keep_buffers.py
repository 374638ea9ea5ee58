"""Stop `DistributedDataParallel` from broadcasting buffers at each forward pass.

torch 2.13 deprecates `broadcast_buffers` for `forward_sync_buffers`. The releases that have the
hazard refuse the new keyword, so the old one is the only one that runs on all of them.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context

_TITLE = "pass `broadcast_buffers=False`, so that each rank keeps its own buffers"


def candidates(context: Context) -> Iterator[Candidate]:
    place = context.hazard.write.configured
    syntax = context.syntax_of(place.path) if place else None
    call = syntax.find(place, ast.Call) if syntax and place else None
    if syntax is None or not isinstance(call, ast.Call):
        return
    given = [*call.args[4:5], *(k.value for k in call.keywords if k.arg == "broadcast_buffers")]
    if given:
        edit = syntax.replace(given[0], "False")
    else:
        edit = syntax.with_keyword(call, "broadcast_buffers=False")
    yield Candidate("keep-buffers", _TITLE, (edit,))
