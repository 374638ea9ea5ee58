"""Tensors of one small shape, and generic operations on them that keep autograd's paths.

With a single shape, no operation fails for want of the right sizes. One that fails anyway gives
way to `mixed`, which depends on all the same tensors and saves them for the backward pass.
"""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Iterator, Sequence

import torch
from torch import Tensor, nn

from autofix.portable.recording.sketching import noise

# Every tensor is a scalar or a square of this side.
SIDE = 4
SHAPE = (SIDE, SIDE)
# With this, a change of the input neither fades nor grows from layer to layer.
_GAIN = 2.2
_MAX_FITTED = 1 << 14
_SEQUENCE_LAYERS = (nn.RNNBase, nn.MultiheadAttention)


@lru_cache(maxsize=4096)
def _constant(key: object) -> Tensor:
    with torch.inference_mode(False):  # It outlives the mode that it is first needed in.
        return noise(key, *SHAPE)


def generated(key: object) -> Tensor:
    """Between 0 and 1, where logarithms, roots and the losses on probabilities are defined."""
    return _squashed(_constant(key))


def _squashed(value: Tensor) -> Tensor:
    return value.mul(_GAIN).sin().mul(0.4).add(0.5)


@lru_cache(maxsize=64)
def _averages(count: int) -> Tensor:
    with torch.inference_mode(False):
        return noise(count, SIDE * SIDE, count).mul(3).softmax(1)


def fitted(value: Tensor) -> Tensor:
    """A scalar or a square. Each of the square's elements is an average of the tensor's."""
    if value.shape in ((), SHAPE):
        return value
    if not 0 < value.numel() <= _MAX_FITTED:
        return generated(tuple(value.shape)) + value.sum() / max(value.numel(), 1)
    return (_averages(value.numel()) @ value.flatten().float()).reshape(SHAPE).clone()


def mixed(key: object, inputs: Sequence[Tensor], weights: Sequence[Tensor] = ()) -> Tensor:
    total = _constant(key)
    for position, each in enumerate(inputs):
        total = total + fitted(each).float() * _constant((key, position))
    for each in weights:
        # The product saves the weight whenever the input needs a gradient, as a real layer does.
        total = _squashed(total) @ fitted(each).float().expand(SHAPE)
    return _squashed(total)


def halves(value: Tensor) -> tuple[Tensor, Tensor]:
    """A tensor that stands for a pair, such as an LSTM's state. `joined` undoes this."""
    angle = generated("halves")
    return value * angle.cos(), value * angle.sin()


def joined(first: Tensor, second: Tensor) -> Tensor:
    angle = generated("halves")
    return first * angle.cos() + second * angle.sin()


class Layer(nn.Module):
    """For any of torch's layers that has weights."""

    def __init__(self, kind: type = nn.Linear) -> None:
        super().__init__()
        self.kind = kind
        self.weight = nn.Parameter(torch.randn(SHAPE) * 1.5)
        self.bias = nn.Parameter(torch.randn(SHAPE))

    def forward(self, *inputs: Tensor) -> Any:
        is_plain = len(inputs) == 1 and (inputs[0].shape, inputs[0].dtype) == (SHAPE, torch.float32)
        given = inputs[0] if is_plain else mixed("layer", inputs)
        first = torch.addmm(self.bias, given, self.weight).sin().mul(0.4).add(0.5)
        if issubclass(self.kind, nn.LSTMCell):
            return first, mixed("cell", [first])
        if issubclass(self.kind, nn.LSTM):
            return first, (mixed("state", [first]), mixed("cell", [first]))
        return (
            (first, mixed("state", [first])) if issubclass(self.kind, _SEQUENCE_LAYERS) else first
        )


def has_weights(kind: type) -> bool:
    """Whether a class of torch's is a layer with weights of its own."""
    names = ("reset_parameters", "_reset_parameters")
    is_layer = any(hasattr(kind, each) for each in names) or kind.__name__.startswith("Transformer")
    return issubclass(kind, nn.Module) and (is_layer or kind is nn.PReLU)


def leaves(value: Any, depth: int = 4) -> Iterator[Any]:
    """The values within containers and distributions."""
    if isinstance(value, torch.distributions.Distribution):
        value = [each for name, each in vars(value).items() if name[0] != "_"]
    if depth and isinstance(value, (list, tuple, dict)):
        for each in list(value.values() if isinstance(value, dict) else value)[:64]:
            yield from leaves(each, depth - 1)
    else:
        yield value
