"""`autofix explain ReluBackward0`: what a node's name in an error says about the write."""

import re

from autofix.optable.table import raw_table
from autofix.tracebacks import nodes

_RESULT = """\
The error's tensor is the result of `{operation}`, which backward needs again. Something wrote to it
afterwards: look for `+=`, `x[...] = ...`, a method that ends in `_`, or a layer with `inplace=True`
on what `{operation}` returned (AF101 to AF104). `{operation}` itself is rarely the mistake."""
_WRITE = """\
The error's tensor was saved as the input of one operation, and `{operation}` is the last that
changed it: look for {spelling} on a tensor that a layer or a product has already used
(AF101 to AF104). Up to torch 1.9 the name is that of the operation that made the tensor."""
_VIEW = """\
The error's tensor is a view of one that has changed. Most often it is the transposed weight of a
`Linear`, and an optimizer stepped between the forward pass and this `backward()` (AF301), or a
tensor was kept from the step before (AF302). Otherwise it is a slice of a buffer that a loop keeps
writing to."""
_PIECES = """\
The tensor is one of several views that `{operation}` returned, and autograd refuses a write to any
of them (AF202). The traceback ends at that write."""
_HOOK = """\
A full backward hook hands out a view of its module's result, and the next layer or a `+=` writes to
it (AF202). Grad-CAM and SHAP meet this on models that are built with `inplace=True`."""
_NEXT = """\
To find the line, save the whole traceback in a file, and run one of these in the project:

```sh
autofix check --traceback error.txt
autofix apply --traceback error.txt
```
"""
_SPELLINGS = {
    "add": "`+=` or `add_`",
    "sub": "`-=` or `sub_`",
    "mul": "`*=`, `mul_` or a dropout with `inplace=True`",
    "div": "`/=` or `div_`",
}


def page(node: str) -> str | None:
    """None if the name is not that of a node."""
    name, operation = nodes.key(node), nodes.operation_of(node)
    known = {each.rpartition(".")[2].replace("_", "").lower() for each in raw_table()["entries"]}
    known |= nodes.SLICE_WRITES | nodes.VIEWS | {nodes.BACKWARD_HOOK}
    if not re.fullmatch(r"[\w:]+Backward\d*", node) and not (node[:1].isupper() and name in known):
        if not node.startswith("torch::autograd::"):
            return None
    spelling = _SPELLINGS.get(name, f"`{operation}_` or `inplace=True`")
    if name == nodes.BACKWARD_HOOK:
        text = _HOOK
    elif name in ("split", "unbind", "chunk"):
        text = _PIECES
    elif name in nodes.VIEWS:
        text = _VIEW
    elif name in nodes.SLICE_WRITES:
        text, operation, spelling = _WRITE, "x[...] = ...", "an assignment to an index"
    else:
        text = _RESULT if name in nodes.RESULT_SAVERS else _WRITE
        if text is _WRITE and nodes.may_save_result(node):
            text = f"{_RESULT}\n\nIf `{operation}` ran in place, it may be the write itself."
    return f"# {node}\n\n{text.format(operation=operation, spelling=spelling)}\n\n{_NEXT}"
