"""A write to a leaf that needs a gradient, or to a view of one.

Autograd refuses this at once: "a leaf Variable that requires grad is being used in an in-place
operation". Parameters are such leaves.

## Example

```python
import torch

w = torch.randn(3, requires_grad=True)
w.pow(2).sum().backward()
w -= 0.1 * w.grad
```

## Use instead

```python
import torch

w = torch.randn(3, requires_grad=True)
w.pow(2).sum().backward()
with torch.no_grad():
    w -= 0.1 * w.grad
```

## Fixes

An initialisation, or an update after `backward()`, goes under `torch.no_grad()`. That is right only
where the written value has no graph. Where it has one, `no_grad` would stop the error and the
learning too, so the fix is another:

| the leaf | fix |
|---|---|
| a sum of losses | `total = total + loss` |
| a buffer that is filled with results | clone it where it is made |
| an embedding's output that features are spliced into | write to a clone |

A write to a parameter inside `forward` has no safe fix. Under `no_grad` it changes the stored
weight; out of place it changes only this pass, and the gradient differs. `--unsafe-fixes` picks the
first. Nor has a write to weights that are adapted with `create_graph=True`, since their owner would
no longer see it.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    write = quoted(hazard.write.text)
    return f"{write} writes to a leaf that needs a gradient, which autograd refuses"


RULE = Rule(
    code="AF201",
    name="leaf-write",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "leaf",
    message=_message,
    fixes=("no-grad", "out-of-place", "plain-buffer", "clone"),
    unsafe_fixes=("no-grad",),
    advice=(
        "to change the stored tensor, write under `torch.no_grad()`; to change only this pass, "
        "use the out-of-place operation"
    ),
)
