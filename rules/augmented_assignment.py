"""`+=`, `*=` and the like on a tensor that backward needs.

On a tensor, `out += x` writes into the existing memory. That is fine after `BatchNorm` or
`Linear`, which do not keep their result, and so ResNet's `out += identity` is correct. It
breaks after `relu`, which does, and when a layer has already taken `out` as its input.

## Example

```python
import torch
from torch import nn

x = torch.randn(2, 4)
out = torch.relu(nn.Linear(4, 4)(x))
out += x
out.sum().backward()
```

## Use instead

```python
import torch
from torch import nn

x = torch.randn(2, 4)
out = torch.relu(nn.Linear(4, 4)(x))
out = out + x
out.sum().backward()
```

## Fixes

`out = out + x`, with parentheses where the right side needs them, and cast back where the dtypes
are seen to differ. If another name, a view or a caller may need to see the write, the tensor is
cloned where it is saved instead.
"""

from autofix.rule import Rule, overwrites

RULE = Rule(
    code="AF102",
    name="augmented-assignment",
    page=__doc__,
    matches=lambda hazard: hazard.write.form == "augmented",
    message=overwrites,
    fixes=("out-of-place", "clone", "clone-at-save"),
    advice=("compute a new tensor, or clone this one where it is saved"),
)
