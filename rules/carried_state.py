"""A tensor carries its graph from one training step into the next.

A hidden state or a running loss keeps the graph of earlier steps alive. The next `backward()`
walks into that graph, whose weights the optimizer has changed since. `retain_graph=True` is
often added to silence a first error, and leads to this one.

## Example

```python
import torch
from torch import nn

cell = nn.GRUCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(1, 2, requires_grad=True)
for _ in range(3):
    hidden = cell(torch.randn(1, 2), hidden)
    optimizer.zero_grad()
    hidden.sum().backward(retain_graph=True)
    optimizer.step()
```

## Use instead

```python
import torch
from torch import nn

cell = nn.GRUCell(2, 2)
optimizer = torch.optim.SGD(cell.parameters(), lr=0.1)
hidden = torch.zeros(1, 2, requires_grad=True)
for _ in range(3):
    hidden = cell(torch.randn(1, 2), hidden)
    optimizer.zero_grad()
    hidden.sum().backward()
    optimizer.step()
    hidden = hidden.detach()
```

## Fixes

The repair decides what is learned, so you choose. `autofix apply` shows those that are sound for
your loop, `--prefer STRATEGY` writes one, and `--unsafe-fixes` takes the first. Each drops a
`retain_graph=True` that is no longer needed.

### `detach-state`: the state keeps its value, and the gradient stops at the step

Pick this for state that is carried on purpose. It is truncated backpropagation through time.
Detach after the step, as above, and detach all of the state:

- An LSTM's pair: `state = tuple(each.detach() for each in state)`
- A running loss: `total = total.detach()`, or add up `loss.item()` if it is only logged
- An attribute of a layer: `net.cell.hidden = net.cell.hidden.detach()`, or a loop over
  `net.modules()`

If batches have nothing to do with each other, the state was not meant to be carried: reset it at
the start of each batch.

### `recompute`: the tensor is computed again with the new weights

Pick this for a forward pass that the next iteration takes its gradient through, such as the value
of the next state in an actor-critic loop. Detaching it would leave its layers without a gradient.

### One step for the whole sequence

To backpropagate through all of time, add up the losses, and call `backward()` and `step()` once,
after the loop. That makes fewer and larger updates, so autofix does not write it for you.

### Answers that run and are wrong

- **Detach the output or the loss.** The layers behind it get no gradient, and stop learning.
- **Detach inside `forward`, at every time step.** No gradient crosses even one time step, so
  nothing is learned about memory.
- **Call `hidden.detach()` and drop the result.** Nothing. It returns a new tensor.
- **Add `retain_graph=True`, or `.clone()` the state.** The old graph stays attached, grows with
  every step, and still raises this error.
- **Step through `.data`, or go back to torch 1.4.** The check is off, and the gradient mixes new
  weights with old activations.
"""

from autofix.rule import LOOP_STRATEGIES, Hazard, Rule, quoted, saved_tensor


def _message(hazard: Hazard) -> str:
    return (
        f"{quoted(hazard.write.text)} updates {saved_tensor(hazard)}, "
        "and the next step's backward still reaches this step's graph"
    )


RULE = Rule(
    code="AF302",
    name="carried-state",
    page=__doc__,
    matches=lambda hazard: hazard.write.updates_weights and hazard.carried,
    message=_message,
    unsafe_fixes=LOOP_STRATEGIES,
    advice=(
        "detach the carried state (or `.item()` a running loss), or call `backward()` and "
        "`step()` once for the whole sequence"
    ),
)
