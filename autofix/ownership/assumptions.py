"""Say what a patch would have to assume where its proof fails."""

import ast
import os

from autofix.hazard import Span
from autofix.ownership.aliases.trials import Refusal
from autofix.rule import quoted

# Each completes "this assumes that".
_SENTENCES = {
    "unresolved": "{code} ({place}) neither keeps nor returns a tensor that something else holds",
    "kept": "what {code} ({place}) holds on to does not need the write",
    "hook": "no hook on {code} ({place}) keeps the tensor",
    "captured": "no other function reads {code} ({place})",
    "held": "nothing else holds {code} ({place})",
    "read": "{code} ({place}) does not need the write",
    "callers": "no caller of {code} reads the tensor that it passed in after the call",
    "layer": "no code that calls {code} ({place}) reads that layer's input afterwards",
    "flag": "{code} ({place}) only switches `inplace` on, for layers whose write nobody needs",
    "model": "no layer of {code} ({place}) needs its write",
    "original": "what takes {code} ({place}) neither returns it nor needs that very tensor",
    "written": "{code} ({place}) does not write to the tensor that is copied",
    "unreached": "{code} ({place}) runs as part of its function",
}


def sentence(refusal: Refusal) -> str:
    node, source = refusal.node, refusal.file.source
    code = getattr(node, "name", None) or getattr(node, "arg", None)
    if code is None and isinstance(node, ast.expr | ast.stmt):
        code = source.excerpt(source.span(node))
    return _SENTENCES[refusal.kind].format(code=quoted(code or "this"), place=place_of(refusal))


def place_of(refusal: Refusal) -> str:
    source, line = refusal.file.source, getattr(refusal.node, "lineno", 1)
    place = source.locate(Span(source.path, line, 1, line, 1), os.path.basename(source.path))
    return f"cell {place.cell}, line {place.line}" if place.cell else f"{place.path}:{place.line}"
