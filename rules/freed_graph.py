"""A backward pass runs through a graph that an earlier pass has freed.

`backward()` frees what the graph saved, so a second pass through any of it raises "Trying to
backward through the graph a second time". A shared part that saves nothing, such as a sum, can be
run twice.

## Example

```python
import torch
from torch import nn

features = nn.Linear(2, 2)(torch.randn(4, 2)).tanh()
features.mean().backward()
features.std().backward()
```

## Use instead

```python
import torch
from torch import nn

features = nn.Linear(2, 2)(torch.randn(4, 2)).tanh()
(features.mean() + features.std()).backward()
```

## Fixes

You choose, with `--prefer STRATEGY`. `--unsafe-fixes` takes the first that fits.

| strategy | for | training |
|---|---|---|
| `detach-input` | a GAN's fake, in the discriminator's loss | unchanged |
| `one-pass` | two losses of one forward pass | unchanged |
| `reorder` | two losses with a step between them | as in AF301 |
| `detach-state` | a carried state, or a constant from before the loop | the gradient stops there |
| `retain-graph` | no step of the shared weights between the passes | unchanged, with more memory |
| `recompute` | a term from before the loop | it sees the current weights |

Across a step, `retain_graph=True` only leads to AF301 or AF302, or to a stale gradient.
"""

from autofix.rule import LOOP_STRATEGIES, Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    names = " and ".join(quoted(each.name) for each in hazard.stale)
    graph = f"the graph of {names}, which" if names else "a graph that"
    is_own = hazard.backward == hazard.write.span
    earlier = "its own earlier run" if is_own else "an earlier backward pass"
    return f"{quoted(hazard.write.text)} runs through {graph} {earlier} has freed"


RULE = Rule(
    code="AF304",
    name="freed-graph",
    page=__doc__,
    matches=lambda hazard: hazard.kind == "freed",
    message=_message,
    unsafe_fixes=LOOP_STRATEGIES,
    advice=(
        "detach the tensor that the passes share, compute it again, or add up the losses; "
        "`retain_graph=True` is right only if no step of its weights comes between them"
    ),
)
