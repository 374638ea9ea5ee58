"""A write whose source overlaps its target.

PyTorch raises "some elements of the input tensor and the written-to tensor refer to a single memory
location". It notices only where both sides are dense: `x[:, 1:] = x[:, :-1]` raises for a batch of
one, and reading does not report it.

## Example

```python
import torch

w = torch.randn(5, requires_grad=True)
history = w * 2
history[1:] = history[:-1]
history.square().sum().backward()
```

## Use instead

```python
import torch

w = torch.randn(5, requires_grad=True)
history = w * 2
history[1:] = history[:-1].clone()
history.square().sum().backward()
```

## Fixes

The source is cloned, and the write stays. That would change the result on a strided tensor, so
`apply` writes it only once it has seen the original raise.
"""

from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return f"{quoted(hazard.write.text)} reads memory that it also writes, which PyTorch refuses"


RULE = Rule(
    code="AF204",
    name="overlapping-source",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "overlap",
    message=_message,
    fixes=("clone-source",),
    advice="call `.clone()` on the source",
)
