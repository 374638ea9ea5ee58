"""Change how a tensor is made or read, so that PyTorch accepts the write or the save as it stands.

| strategy | the patch | preconditions |
|---|---|---|
| `clone-source` | `h[1:] = h[:-1].clone()` | the source is always a tensor, and dense |
| `clone-expanded` | `t.expand(n, -1).clone()` | never proved: a batch of one reaches `t` |
| `detach-view` | `row = w[0].detach()` | it is a tensor, and what is written has no graph |
| `no-inference` | `no_grad()` for `inference_mode()` | the project names no other mode |
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.hazard import SEEN_DENSE, Hazard
from autofix.ownership.answer import PROVED, RUN, STATEMENT, Answer, assuming
from autofix.source.edits import TextEdit

_MODES = (
    "inference_mode",
    "enable_grad",
    "set_grad_enabled",
    "is_inference",
    "is_inference_mode_enabled",
)
_NEEDS_NO_MODE = "nothing in the block depends on inference mode"
_SPARES_THE_BASE = assuming("the write is not meant to reach the tensor that was expanded")
_IS_DENSE = "the tensor is contiguous, since the write runs as it is on any other"


def clone_source(context: Context) -> Iterator[Candidate]:
    syntax, node = context.syntax, context.write_node()
    sources = node.args[-1:] if isinstance(node, ast.Call) else [getattr(node, "value", None)]
    for source in (each for each in sources if isinstance(each, ast.expr)):
        proof = context.is_tensor(syntax, source) & _is_dense(context.hazard)
        edits = tuple(syntax.call_method(source, "clone()"))
        yield Candidate("clone-source", "read from a copy", edits, proof)


def _is_dense(hazard: Hazard) -> Answer:
    """Reading only guesses at strides, so the original has to be seen to raise."""
    if hazard.origin is None:  # A run or a traceback has shown that.
        return PROVED
    is_seen = hazard.origin_operation == SEEN_DENSE
    return Answer(STATEMENT, _IS_DENSE) if is_seen else assuming(_IS_DENSE)


def clone_expanded(context: Context) -> Iterator[Candidate]:
    place = context.hazard.origin
    syntax = context.syntax_of(place.path) if place else None
    call = syntax.find(place, ast.Call) if syntax else None
    if syntax and call and not ast.unparse(call.func).endswith("meshgrid"):
        edits = tuple(syntax.call_method(call, "clone()"))
        yield Candidate("clone-expanded", "copy the expanded tensor", edits, _SPARES_THE_BASE)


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
    match syntax.find(place, ast.expr) if syntax else None:
        case ast.Call(ast.Attribute(_, "inference_mode") as name, [], []) if syntax:
            end = syntax.range(name)[1]
            edit = TextEdit(syntax.source.path, end - len(name.attr), end, "no_grad")
            is_alone = _mentions_of_modes(context) == 1  # Installed code may name one still.
            proof = Answer(RUN, _NEEDS_NO_MODE) if is_alone else assuming(_NEEDS_NO_MODE)
            yield Candidate("no-inference", "use `no_grad` for `inference_mode`", (edit,), proof)


def _mentions_of_modes(context: Context) -> int:
    """Under `no_grad`, `enable_grad` builds a graph, and an inference tensor cannot be written."""
    index = context.index
    paths = {path for each in _MODES for path in index.files_with(each)}
    trees = (file.tree for path in paths if (file := index.file(path)))
    nodes = (node for tree in trees for node in ast.walk(tree))
    return sum(getattr(each, "attr", getattr(each, "name", "")) in _MODES for each in nodes)
