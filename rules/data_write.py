"""A write through `.data` changes a tensor that backward needs.

`.data` shares memory with its tensor but not the version counter. PyTorch raises nothing, and
computes the gradient from the new values, which is wrong.

## Example

```python
import torch

x = torch.randn(4, requires_grad=True)
p = torch.sigmoid(x)
p.data.clamp_(0.4, 0.6)
p.sum().backward()
```

## Use instead

```python
import torch

x = torch.randn(4, requires_grad=True)
p = torch.sigmoid(x)
p = p.clamp(0.4, 0.6)
p.sum().backward()
```

## Fixes

None is safe. Either the change should have a gradient of its own, as above, or the gradient should
pass as if it had not happened. `--unsafe-fixes` picks the second, by cloning the tensor where it is
saved.
"""

from autofix.rule import Rule, overwrites

RULE = Rule(
    code="AF303",
    name="data-write",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "saved" and hazard.write.through_data,
    message=overwrites,
    unsafe_fixes=("reorder", "recompute", "detach-state", "clone-at-save"),
    advice=(
        "use the out-of-place operation, move the write after `backward()`, or write to a clone "
        "for a straight-through gradient"
    ),
)
