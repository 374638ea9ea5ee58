"""A loop writes into a buffer that it has also saved a part of.

All views of a tensor share one version counter. Writing row `t + 1` of a table of states therefore
invalidates row `t`, which the layer kept as its input. The same happens to routing logits and to
masks that are updated from round to round.

## Example

```python
import torch
from torch import nn

cell = nn.Linear(3, 3)
h = torch.ones(5, 3)
for t in range(4):
    h[t + 1] = torch.tanh(cell(h[t]))
h.sum().backward()
```

## Use instead

```python
import torch
from torch import nn

cell = nn.Linear(3, 3)
h = torch.ones(5, 3)
for t in range(4):
    h[t + 1] = torch.tanh(cell(h[t].clone()))
h.sum().backward()
```

## Fixes

A whole-tensor update becomes out-of-place. Otherwise the part that is read is cloned, which costs
far less than cloning the buffer in every round.
"""

from autofix.rule import Hazard, Rule, quoted, saved_tensor


def _message(hazard: Hazard) -> str:
    return (
        f"{quoted(hazard.write.text)} writes into a buffer that this loop also saves, "
        f"as {saved_tensor(hazard)}"
    )


RULE = Rule(
    code="AF103",
    name="reused-buffer",
    page=__doc__,
    matches=lambda hazard: hazard.reused and hazard.write.form in ("index", "augmented", "method"),
    message=_message,
    fixes=("out-of-place", "clone-at-save", "clone"),
    advice=("collect the steps in a list and stack them after the loop"),
)
