"""Weights are updated between a forward pass and its backward pass.

A layer keeps its weights to compute the gradient of its input. `optimizer.step()`, or an update by
hand, overwrites them. A loss that was computed before the step can then no longer be
backpropagated: "one of the variables needed for gradient computation has been modified by an
inplace operation", about the output of `AsStridedBackward0` or `TBackward`, or a tensor with the
shape of a weight. GANs and actor-critic agents meet this, because one loss runs through the other
network. Before torch 1.5 such code ran, and used the new weights with the old activations.

## Example

```python
import torch
from torch import nn

actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
actor_opt = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for state in torch.randn(3, 4, 2):
    actor_loss = -critic(actor(state)).mean()
    critic_loss = critic(state).pow(2).mean()

    critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()

    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()
```

## Use instead

```python
import torch
from torch import nn

actor, critic = nn.Linear(2, 2), nn.Linear(2, 1)
actor_opt = torch.optim.SGD(actor.parameters(), lr=0.1)
critic_opt = torch.optim.SGD(critic.parameters(), lr=0.1)
for state in torch.randn(3, 4, 2):
    actor_loss = -critic(actor(state)).mean()
    critic_loss = critic(state).pow(2).mean()

    actor_opt.zero_grad()
    actor_loss.backward()
    actor_opt.step()

    critic_opt.zero_grad()
    critic_loss.backward()
    critic_opt.step()
```

## Fixes

The repairs train differently, so you choose. `autofix apply` shows those that are sound for your
loop, `--prefer STRATEGY` writes one, and `--unsafe-fixes` takes the first.

### `reorder`: every loss gets its gradient at the weights that computed it

Pick this to keep every forward value, at no extra cost. If only one loss runs through the other
network, let its whole update go first, as above. If each runs through both, delay the step, and
keep the later loss to its own weights with `inputs` (torch 1.8 and later):

    d_opt.zero_grad()
    d_loss.backward(retain_graph=True)
    g_opt.zero_grad()
    g_loss.backward(inputs=[p for p in generator.parameters() if p.requires_grad])
    d_opt.step()
    g_opt.step()

One loss that is backpropagated once for each optimizer needs just one `backward()`, before both
steps.

This suits one process. `DistributedDataParallel` averages only the first backward pass after a
forward pass, so after a swap the ranks drift apart. `inputs` can miss the weights of FSDP, and a
reentrant checkpoint refuses it. There, recompute.

### `recompute`: the later loss sees the updated weights

Pick this if the algorithm alternates, as the GAN, DDPG and SAC papers do. It may cost a second
forward pass, which also updates batch-norm statistics and draws new dropout masks.

    critic_opt.step()
    actor_loss = -critic(actor(state)).mean()

It is also the repair for a forward pass that was left outside the loop: move it in.

### `detach-state`: a tensor from before the loop is a constant

Pick this for values that the loss only compares with, such as the old log-probabilities and the
advantages of PPO: `old_log_probs = old_log_probs.detach()`, before the loop.

### Answers that run and are wrong

- **Move every `step()` to the end.** The actor's loss also leaves a gradient in the critic, and the
  critic's step now applies it. A discriminator learns to help the generator.
- **Detach the shared score or the later loss's input.** The gradient stops there, and the actor or
  generator behind it no longer learns.
- **Add `retain_graph=True`.** It keeps the graph, and the weights in it are overwritten all the
  same.
- **Write through `.data`, or go back to torch 1.4.** The check is off, and the gradient mixes new
  weights with old activations.

A meta-learner takes its loss at adapted weights and then restores the old ones, so recomputing
would throw the adaptation away. Take that gradient before restoring, with `torch.autograd.grad`.

Where your own code passes a weight to an operation, `--prefer clone-at-save` clones it there, so
that the gradient uses the old value.
"""

from autofix.rule import LOOP_STRATEGIES, Hazard, Rule, quoted, saved_tensor


def _message(hazard: Hazard) -> str:
    return (
        f"{quoted(hazard.write.text)} updates {saved_tensor(hazard)} "
        "between a forward pass and its backward"
    )


RULE = Rule(
    code="AF301",
    name="step-before-backward",
    page=__doc__,
    matches=lambda hazard: hazard.write.updates_weights,
    message=_message,
    unsafe_fixes=(*LOOP_STRATEGIES, "clone-at-save"),
    advice=(
        "compute the later loss after the update, or backpropagate it first with "
        "`backward(inputs=...)`; moving every step to the end lets one loss train the other "
        "network, and a `detach()` cuts a gradient that is needed"
    ),
)
