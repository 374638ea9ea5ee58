"""A write to an inference tensor, outside `inference_mode`.

PyTorch raises "Inplace update to inference tensor outside InferenceMode is not allowed", under
`no_grad` too.

## Example

```python
import torch

with torch.inference_mode():
    features = torch.rand(3, 4)
features /= features.norm()
```

## Use instead

```python
import torch

with torch.inference_mode():
    features = torch.rand(3, 4)
features = features / features.norm()
```

## Fixes

The write becomes out-of-place, or goes to a clone. If others must see it, `inference_mode` becomes
`no_grad`.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return f"{quoted(hazard.write.text)} writes to an inference tensor, which PyTorch refuses"


RULE = Rule(
    code="AF205",
    name="inference-write",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "inference-write",
    message=_message,
    fixes=("drop-inplace", "out-of-place", "clone", "no-inference"),
    advice="write to a clone, or make the tensor under `torch.no_grad()`",
)
