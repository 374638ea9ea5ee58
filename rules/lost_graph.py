"""A loss that has lost its graph.

`backward()` raises "element 0 of tensors does not require grad and does not have a grad_fn". Every
way from the loss to a weight passes `.item()`, `torch.tensor(...)`, `detach()`, `argmax` or
`no_grad`, or the weights are frozen. Correct code does all of these, so only a traceback reports
this. `requires_grad=True` on the loss hides the error, and nothing learns.

## Example

```python
import torch
from torch import nn

layer = nn.Linear(4, 1)
losses = [layer(x).pow(2).mean() for x in torch.randn(3, 2, 4)]
torch.tensor(losses).mean().backward()
```

## Use instead

```python
import torch
from torch import nn

layer = nn.Linear(4, 1)
losses = [layer(x).pow(2).mean() for x in torch.randn(3, 2, 4)]
torch.stack(losses).mean().backward()
```

## Fixes

`torch.stack` for `torch.tensor` on a list of losses, with `--unsafe-fixes`.
"""

from autofix.rule import Hazard, Rule, quoted

_DOES = {
    "rebuilt": "makes a new tensor without the graph",
    "number": "turns a tensor into plain numbers, without the graph",
    "discrete": "gives a result that has no gradient",
    "detached": "drops the graph",
    "no_grad": "keeps autograd from recording the graph",
    "frozen": "freezes the weights",
}


def _message(hazard: Hazard) -> str:
    does = _DOES[hazard.write.operation]
    return f"{quoted(hazard.write.text)} {does}, so the loss does not require a gradient"


RULE = Rule(
    code="AF401",
    name="lost-graph",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "no-graph",
    message=_message,
    unsafe_fixes=("stack",),
    advice=(
        "compute the loss with differentiable operations of torch, with gradients on, from weights "
        "that train; `requires_grad=True` on the loss only hides the error"
    ),
)
