"""A write overwrites a tensor that only old releases of torch saved.

Up to torch 1.10, `softmax` and `log_softmax` kept their input as well as their result. Other
releases saved the input of `relu`, `stack` or `mean`. The finding names the releases that raise. It
is an error if the environment has one of them, or if `target-torch` admits one.

Otherwise it is not reported, with one exception. A loop that updates the input of `softmax`, as the
routing of a capsule network does, is a warning unless `target-torch` is 1.11 or later.

## Example

```python
import torch

votes = torch.randn(3, 2, requires_grad=True)
b = torch.zeros(3, 2)
for _ in range(3):
    v = (torch.softmax(b, dim=1) * votes).sum(0)
    for j in range(2):
        b[:, j] += votes[:, j] * v[j]
v.sum().backward()
```

## Use instead

```python
import torch

votes = torch.randn(3, 2, requires_grad=True)
b = torch.zeros(3, 2)
for _ in range(3):
    v = (torch.softmax(b.clone(), dim=1) * votes).sum(0)
    for j in range(2):
        b[:, j] += votes[:, j] * v[j]
v.sum().backward()
```

## Fixes

As for the same write on a current release. Where the original does not fail on the environment's
torch, verification can only show that values and gradients are unchanged, and it says so.
"""

from autofix.rule import Rule, overwrites

RULE = Rule(
    code="AF104",
    name="old-release",
    page=__doc__,
    matches=lambda hazard: hazard.old_release,
    message=overwrites,
    fixes=("drop-inplace", "out-of-place", "clone-at-save", "clone"),
)
