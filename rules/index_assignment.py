"""Index, slice or mask assignment into a tensor that backward needs.

Many operations keep an input or their result to compute the gradient from: `sigmoid`, `tanh`,
`relu` and `softmax` keep their result. Assigning to any part of that tensor, or of a view of it,
makes `backward()` raise, even if the part assigned is not the part that was kept.

## Example

```python
import torch

x = torch.randn(4, requires_grad=True)
gate = torch.sigmoid(x)
gate[0] = 1
gate.sum().backward()
```

## Use instead

```python
import torch

x = torch.randn(4, requires_grad=True)
gate = torch.sigmoid(x)
gate = gate.clone()
gate[0] = 1
gate.sum().backward()
```

## Fixes

`masked_fill`, `torch.where` or `index_fill` where the index and the value are known to suit them,
and otherwise a clone before the write. If another name or a caller may need to see the write, the
clone goes where the tensor is saved instead. All of these keep every value.
"""

from autofix.rule import Rule, overwrites

RULE = Rule(
    code="AF101",
    name="index-assignment",
    page=__doc__,
    matches=lambda hazard: hazard.write.form == "index",
    message=overwrites,
    fixes=("masked-fill", "where", "index-fill", "clone", "clone-at-save"),
    advice=("write to a clone, or clone the tensor where it is saved"),
)
