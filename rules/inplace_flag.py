"""An `inplace=True` activation or dropout overwrites a tensor that backward needs.

The layer writes into its input, which an earlier operation may have kept. The order can also be
the other way round: an in-place activation keeps its result, and a later write invalidates that.
Such a write is reported under its own rule, and points at the flag as well.

## Example

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout(0.5, inplace=True))
loss = net(torch.randn(2, 4)).sum()
loss.backward()
```

## Use instead

```python
import torch
from torch import nn

net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout(0.5))
loss = net(torch.randn(2, 4)).sum()
loss.backward()
```

## Fixes

The flag is dropped if every use of the layer goes on with the call's result. If some use relies on
the write, the layer stays as it is, and only the harmful call gets a clone. If a loop over the
modules switches the flag on, a line after it switches it off for the one layer.
"""

from autofix.rule import Hazard, Rule, saved_tensor


def _message(hazard: Hazard) -> str:
    return (
        f"`{hazard.write.operation}` with `inplace=True` overwrites {saved_tensor(hazard)}, "
        "which backward needs"
    )


RULE = Rule(
    code="AF105",
    name="inplace-flag",
    page=__doc__,
    matches=lambda hazard: hazard.write.form == "flag",
    message=_message,
    fixes=("drop-inplace", "clone", "clone-at-save"),
    advice=("drop `inplace=True`, and use the result of each call of the layer"),
)
