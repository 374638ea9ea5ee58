"""A write to an expanded tensor.

`expand`, `broadcast_to` and `meshgrid` repeat elements without copying them, so PyTorch raises
"more than one element of the written-to tensor refers to a single memory location".

## Example

```python
import torch

tokens = torch.zeros(1, 4).expand(3, -1)
tokens += torch.randn(3, 4)
```

## Use instead

```python
import torch

tokens = torch.zeros(1, 4).expand(3, -1)
tokens = tokens + torch.randn(3, 4)
```

## Fixes

The write becomes out-of-place, or goes to a clone. With a batch of one the write does not raise,
and reaches the tensor that was expanded. If that is read later, the fix needs `--unsafe-fixes`.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return f"{quoted(hazard.write.text)} writes to an expanded tensor, which PyTorch refuses"


RULE = Rule(
    code="AF203",
    name="expanded-write",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "expanded",
    message=_message,
    fixes=("drop-inplace", "out-of-place", "clone", "clone-expanded"),
    advice="call `.clone()` on the expanded tensor, or use `repeat`",
)
