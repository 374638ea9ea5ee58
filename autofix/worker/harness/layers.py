"""torch's own layers, made to take whatever width arrives and to stay small."""

from __future__ import annotations

import inspect
import math
import typing
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from autofix.portable.recording.interception import wrapping
from autofix.worker.runtime.plan import Plan, Restart, is_in_place_error
from autofix.worker.stubs.guesses import WIDTH
from autofix.worker.stubs.objects import LayerStub

MAX_WEIGHTS = 200_000
SHRUNK_WIDTH = 24  # It divides into 2, 3, 4, 6, 8 or 12 heads.
_Call = typing.Callable[..., Any]


def small_layer(operation: str) -> Any:
    """The layer or function of torch that has this name, or None."""
    kind = getattr(nn, operation, None)
    if not isinstance(kind, type):
        found = getattr(functional, operation, None) or getattr(torch, operation, None)
        return found if callable(found) else None
    small = {"kernel_size": 1, "num_groups": 1, "num_heads": 2, "output_size": 1}
    small.update({"dim": -1} if "max" in operation else {})
    arguments = {
        name: small.get(name, WIDTH)
        for name, each in inspect.signature(kind.__init__).parameters.items()  # type: ignore[misc]
        if name in small or (each.default is each.empty and name not in ("self", "args", "kwargs"))
    }
    recurrent = issubclass(kind, nn.RNNBase)
    return kind(WIDTH, WIDTH) if recurrent else kind(**arguments)


@contextmanager
def adapting(plan: Plan) -> Iterator[None]:
    """While the plan is being found, it notes whether layers had to be fitted or shrunk."""
    with ExitStack() as stack:
        if plan.is_searching or plan.fitted:
            for name, fit in _FITS.items():
                stack.enter_context(wrapping(functional, name, partial(_fitting, plan, fit)))
            stack.enter_context(wrapping(nn.Sequential, "forward", partial(_in_sequence, plan)))
        if plan.is_searching or plan.shrunk:
            shrinking = partial(_shrinking, plan, [0])
            for kind in (nn.Linear, nn.Embedding, nn.modules.conv._ConvNd):
                stack.enter_context(wrapping(kind, "__init__", shrinking))
        yield


def _shrinking(plan: Plan, built: list[int], own: _Call, *args: Any, **kwargs: Any) -> None:
    if len(args) < 3:
        bound = inspect.signature(own).bind(*args, **kwargs)
        args, kwargs = bound.args, bound.kwargs
    layer, widths, rest = args[0], args[1:3], list(args[3:])
    is_convolution = isinstance(layer, nn.modules.conv._ConvNd)
    if plan.shrunk:
        widths = tuple(min(int(each), SHRUNK_WIDTH) for each in widths)
        if is_convolution:
            rest[6] = math.gcd(rest[6], math.gcd(*widths))  # The groups.
        elif isinstance(layer, nn.Embedding):
            rest, kwargs = [], {**kwargs, "padding_idx": None}
    else:
        built[0] += math.prod(widths) * (math.prod(rest[0]) if is_convolution else 1)
        if built[0] > MAX_WEIGHTS:
            plan.shrunk = True
            raise Restart
    own(layer, *widths, *rest, **kwargs)


def _fitting(plan: Plan, fit: _Call, own: _Call, /, *args: Any, **kwargs: Any) -> Any:
    try:
        return own(*args, **kwargs)
    except (RuntimeError, ValueError, IndexError) as error:
        if is_in_place_error(error):
            raise
        result = fit(own, *args, **kwargs)
    plan.fitted = True
    return result


def _in_sequence(plan: Plan, own: _Call, layers: nn.Sequential, value: Any) -> Any:
    """A member that cannot run is left out, as long as the first one can."""
    for position, layer in enumerate(layers):
        try:
            value = layer(value)
        except Exception as error:
            if is_in_place_error(error) or not position or not torch.is_tensor(value):
                raise
            plan.fitted, value = True, LayerStub()(value)
    return value


def _resized(weight: Any, *shape: int) -> Any:
    """Cut or repeated. The gradient still reaches the parameter."""
    if weight is None:
        return None
    weight = weight if weight.dim() == len(shape) else weight.reshape(-1, *[1] * (len(shape) - 1))
    for axis, size in enumerate(shape):
        weight = weight.index_select(axis, torch.arange(size) % weight.shape[axis])
    return weight


def _linear(own: _Call, input: Any, weight: Any, bias: Any = None) -> Any:
    return own(input, _resized(weight, len(weight), input.shape[-1]), bias)


def _convolution(own: _Call, input: Any, weight: Any, bias: Any = None, *rest: Any) -> Any:
    if input.dim() != weight.dim():
        raise RuntimeError(f"a convolution needs {weight.dim()} axes, and has {input.dim()}")
    with suppress(RuntimeError):
        fitted = _resized(weight, len(weight), input.shape[1], *weight.shape[2:])
        return own(input, fitted, bias, *rest[:3])
    kernel = [1] * (input.dim() - 2)
    return own(input, _resized(weight, len(weight), input.shape[1], *kernel), bias, *rest[:1])


def _transposed(own: _Call, input: Any, weight: Any, bias: Any = None, *rest: Any) -> Any:
    weight = _resized(weight, input.shape[1], *weight.shape[1:])
    return own(input, weight, _resized(bias, weight.shape[1]), *rest[:3])


def _channel_norm(own: _Call, input: Any, *rest: Any, **options: Any) -> Any:
    def fitted(value: Any) -> Any:
        return _resized(value, input.shape[1]) if torch.is_tensor(value) else value

    return own(input, *map(fitted, rest), **{name: fitted(v) for name, v in options.items()})


def _group_norm(own: _Call, input: Any, groups: int, *rest: Any, **options: Any) -> Any:
    return _channel_norm(own, input, 1, *rest, **options)


def _layer_norm(own: _Call, input: Any, shape: Any, *rest: Any, **options: Any) -> Any:
    size = input.shape[-1]
    fitted = [_resized(each, size) if torch.is_tensor(each) else each for each in rest]
    return own(input, (size,), *fitted, **options)


def _embedding(own: _Call, input: Any, weight: Any, *rest: Any, **options: Any) -> Any:
    indices = input.detach().long().abs() % len(weight) if input.is_floating_point() else input
    if bool((indices >= len(weight)).any()):
        indices = indices % len(weight)
    return own(indices, weight, *rest, **options)


_FITS: dict[str, _Call] = {
    "linear": _linear,
    **{f"conv{rank}d": _convolution for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _transposed for rank in (1, 2, 3)},
    "batch_norm": _channel_norm,
    "instance_norm": _channel_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "embedding": _embedding,
}
