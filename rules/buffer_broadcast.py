"""A second forward pass of `DistributedDataParallel` overwrites the statistics of a batch norm.

Each forward pass starts by copying rank 0's buffers over the model's own. A batch norm saves its
running mean and variance, in evaluation mode too, so the copy invalidates any pass that still waits
for its `backward()`. Siamese networks, contrastive losses and discriminators all make two passes.
The finding names the releases of torch on which the copy counts as a write.

## Example

```py
net = DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)))
(net(left) * net(right)).sum().backward()
```

## Use instead

```py
net = DistributedDataParallel(
    nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)), broadcast_buffers=False
)
(net(left) * net(right)).sum().backward()
```

## Fixes

`broadcast_buffers=False` is unsafe. Each rank then keeps running statistics of its own, and any
other buffer can drift apart too. Gradients in training mode stay the same, but evaluation differs
from rank to rank. `nn.SyncBatchNorm.convert_sync_batchnorm` and one pass over the joined batches
also avoid the error, and both change the batch statistics.

torch 2.13 warns that `broadcast_buffers` is deprecated for `forward_sync_buffers`, which the
releases with this error do not take. Once you need none of them, drop the argument.
"""

from autofix.hazard import BUFFER_BROADCAST
from autofix.rule import Hazard, Rule, quoted


def _message(hazard: Hazard) -> str:
    return (
        f"{quoted(hazard.write.text)} makes `DistributedDataParallel` broadcast its buffers over "
        "the batch norm statistics of an earlier pass, which backward needs"
    )


RULE = Rule(
    code="AF108",
    name="buffer-broadcast",
    page=__doc__,
    matches=lambda hazard: hazard.write.operation == BUFFER_BROADCAST,
    message=_message,
    unsafe_fixes=("keep-buffers",),
    advice=(
        "pass `broadcast_buffers=False`; each rank then keeps its own running statistics, "
        "so evaluation can differ between ranks"
    ),
)
