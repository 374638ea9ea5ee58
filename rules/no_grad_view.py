"""A write with gradients on, to a view that was made under `no_grad`.

If the base or the written value needs a gradient, PyTorch raises "A view was created in no_grad
mode and is being modified inplace with grad mode enabled".

## Example

```python
import torch
from torch import nn

values = nn.Linear(2, 4)(torch.randn(2))
with torch.no_grad():
    target = values[1:]
target *= 0.9
```

## Use instead

```python
import torch
from torch import nn

values = nn.Linear(2, 4)(torch.randn(2))
with torch.no_grad():
    target = values[1:]
target = target * 0.9
```

## Fixes

The write becomes out-of-place, or goes to a clone. If the base is read later, the code does not
say whether it should see the write. `--unsafe-fixes` detaches the view, so that it does.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return f"{quoted(hazard.write.text)} writes to a view from `no_grad`, which autograd refuses"


RULE = Rule(
    code="AF207",
    name="no-grad-view",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "no-grad-view",
    message=_message,
    fixes=("drop-inplace", "out-of-place", "clone"),
    unsafe_fixes=("detach-view",),
    advice="make the view and write to it under one mode, or write to a clone",
)
