"""A write to a piece of `chunk`, `split` or `unbind`.

Autograd cannot track a write to one of several views that a single call returned, and refuses it at
once. Iterating over a tensor unbinds it. A full backward hook, and a custom `Function` that returns
its input, hand out views of the same kind. Using a piece after its base was written is refused too.

## Example

```python
import torch
from torch import nn

q, k = nn.Linear(3, 8)(torch.randn(2, 3)).chunk(2, dim=-1)
q *= 0.5
(q @ k.t()).sum().backward()
```

## Use instead

```python
import torch
from torch import nn

q, k = nn.Linear(3, 8)(torch.randn(2, 3)).chunk(2, dim=-1)
q = q * 0.5
(q @ k.t()).sum().backward()
```

## Fixes

The write becomes out-of-place. If the base has to see it, the pieces are taken as separate views,
which may be written.

Grad-CAM and SHAP put a backward hook on a model from a package, whose code cannot be changed. There
the fix switches `inplace` off on the model's layers, from your own code. It is unsafe if something
relies on such a layer's write, such as a forward hook that keeps the layer's input.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    source = hazard.origin_operation
    if source == "register_full_backward_hook" and hazard.kind == "multi-view":
        write = quoted(hazard.write.text)
        if hazard.packaged is not None:
            write = f"{quoted(hazard.packaged.text)} within {write}"
        return f"{write} writes to a view from `{source}`, which autograd refuses"
    source = "iterating over a tensor" if source == "iteration" else f"`{source}`"
    if hazard.kind == "stale-view":
        what = f"the base of views from {source} that are used later"
    else:
        what = f"a view from {source}"
    return f"{quoted(hazard.write.text)} writes to {what}, which autograd refuses"


RULE = Rule(
    code="AF202",
    name="multi-view-write",
    page=__doc__,
    matches=lambda hazard: hazard.kind in ("multi-view", "stale-view"),
    message=_message,
    fixes=("drop-inplace", "out-of-place", "clone", "single-views", "switch-off-inplace"),
    advice=("take each piece by indexing, or write to a clone of it"),
)
