"""Change how a tensor is made or read, so that PyTorch accepts the write or the save as it stands.

| strategy | the patch | preconditions |
|---|---|---|
| `clone-source` | `h[1:] = h[:-1].clone()` | the source is always a tensor |
| `detach-view` | `row = w[0].detach()` | the same, and what is written has no graph |
| `no-inference` | `no_grad()` for `inference_mode()` | nothing within switches gradients on |
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.source.edits import TextEdit

_SWITCHES_ON = ("enable_grad", "set_grad_enabled")


def clone_source(context: Context) -> Iterator[Candidate]:
    syntax, node = context.syntax, context.write_node()
    sources = node.args[-1:] if isinstance(node, ast.Call) else [getattr(node, "value", None)]
    for source in (each for each in sources if isinstance(each, ast.expr)):
        edits = tuple(syntax.call_method(source, "clone()"))
        yield Candidate(
            "clone-source", "read from a copy", edits, context.is_tensor(syntax, source)
        )


def detach_view(context: Context) -> Iterator[Candidate]:
    place = context.hazard.origin
    syntax = context.syntax_of(place.path) if place else None
    view = syntax.find(place, ast.expr) if syntax else None
    if syntax and view and not context.hazard.effects.value_has_graph:
        edits = tuple(syntax.call_method(view, "detach()"))
        yield Candidate("detach-view", "detach the view", edits, context.is_tensor(syntax, view))


def no_inference(context: Context) -> Iterator[Candidate]:
    place = context.hazard.origin
    syntax = context.syntax_of(place.path) if place else None
    mode = syntax.find(place, ast.expr) if syntax else None
    match mode:
        case ast.Call(ast.Attribute(_, "inference_mode") as name, [], []) if syntax:
            block = ast.walk(syntax.file.statement_of(mode))
            if not any(getattr(each, "attr", "") in _SWITCHES_ON for each in block):
                end = syntax.range(name)[1]
                edit = TextEdit(syntax.source.path, end - len(name.attr), end, "no_grad")
                yield Candidate(
                    "no-inference", "use `no_grad` instead of `inference_mode`", (edit,)
                )
