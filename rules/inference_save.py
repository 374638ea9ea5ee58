"""An operation needs to save an inference tensor for backward.

Features or targets from `inference_mode` go into a layer that is trained, and PyTorch raises
"Inference tensors cannot be saved for backward".

## Example

```python
import torch
from torch import nn

with torch.inference_mode():
    features = torch.rand(3, 4)
nn.Linear(4, 2)(features).sum().backward()
```

## Use instead

```python
import torch
from torch import nn

with torch.no_grad():
    features = torch.rand(3, 4)
nn.Linear(4, 2)(features).sum().backward()
```

## Fixes

The operand is cloned. `--unsafe-fixes` turns `inference_mode` into `no_grad` instead, which spares
the copy.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return f"{quoted(hazard.write.text)} has to save an inference tensor, which PyTorch refuses"


RULE = Rule(
    code="AF206",
    name="inference-save",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "inference-save",
    message=_message,
    fixes=("no-inference", "clone-at-save"),
    advice="pass a clone, or make the tensor under `torch.no_grad()`",
)
