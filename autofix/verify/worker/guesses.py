"""Small stand-ins for what no call site provides, chosen by name and annotation.

A wrong guess costs a failed attempt, never a wrong verdict: both versions get the same values.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, Dict, Tuple

import torch
from torch import nn
from torch.nn.parameter import is_lazy

WIDTH = 8
DROPOUT_RATE = 0.25
Shape = Tuple[int, ...]
RECORD, MODULE = "a record", "Module"
# With every axis of one size, most products and reshapes fit.
SHAPES: list[Shape] = [
    (2, WIDTH, WIDTH),
    (2, WIDTH, WIDTH, WIDTH),
    (WIDTH, WIDTH),
    (2, WIDTH * WIDTH, WIDTH),
    (2, 2, WIDTH, WIDTH),
    (WIDTH, WIDTH, WIDTH),
    (WIDTH, WIDTH, WIDTH, WIDTH),
    (2, WIDTH, WIDTH, WIDTH, WIDTH),
]
RATE = re.compile(r"(?i)(?!.*(path|layer|block)).*drop|^p$")
_SETTINGS = re.compile(r"(\w+_)?(config|cfg|args|opts?|options|hparams|module)$")
_NUMBER = re.compile(
    r"([HWBNCTdijkn]|dim|\w*size|\w*len(gth)?|(num|n)_\w+|training|scal(e|ing)|\w*steps|\w+_dim)$"
)
_BY_NAME: list[tuple[str, Any]] = [
    (r".*(drop_?path|layer_?drop)", 0.0),
    (RATE.pattern, DROPOUT_RATE),
    (r"_|.*(device|dtype|cache|past_key)", None),
    (r"training$", True),
    (r"(use|is|has|add|do|with|output|return)_|.*bias$", False),
    (r".*(eps|epsilon)$", 1e-5),
    (r".*(act|activation)(_fn|_function)?$", "relu"),
    (r".*head_(dim|size)$|d_kv$|d_head$", WIDTH // 2),
    (r".*heads?$|.*experts$", 2),
    (r".*(idx|_id|index|padding)$", 0),
    (r".*(stride|groups|dilation|layers|depth|blocks|ratio|top_?k|per_tok|kernel_size)$", 1),
    (r".*(scale|scaling|alpha|beta|limit|temperature|factor|range|momentum|value|tau)$", 0.5),
]


class AnySettings:
    """A config object that has every setting."""

    def __init__(self, rate: float = DROPOUT_RATE) -> None:
        self._rate = rate

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_rate":
            raise AttributeError(name)
        return self._rate if RATE.match(name) else setting(name)

    __getitem__ = __getattr__


class Record(Dict[str, Any]):
    """A batch or the like, whose entries and fields are made when they are first read."""

    def __init__(self, shape: Shape) -> None:
        vars(self)["_shape"] = shape

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, argument(name, "", self._shape))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    __setattr__ = dict.__setitem__


class PassThrough(nn.Module):
    """For a layer that cannot be built. It saves nothing, and returns new memory."""

    def forward(self, value: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        return value.clone()


def setting(name: str, annotation: str = "") -> Any:
    if _SETTINGS.match(name):
        return AnySettings()
    if name.endswith(("_layer", "_cls")) or re.search(r"(?i)type\[|callable", annotation):
        return nn.ReLU if "act" in name else lambda *args, **kwargs: PassThrough()
    if "Module" in annotation:
        return PassThrough()
    if annotation == "bool":
        return False
    if re.match(r"(?i)(tuple|list|sequence)\[", annotation):
        return [setting(name)] * 2
    for pattern, value in _BY_NAME:
        if re.match(pattern, name) and not (annotation == "int" and type(value) is not int):
            return value
    return 0.5 if annotation == "float" else WIDTH


def tensor(shape: Shape) -> torch.Tensor:
    """No leaf, like what an earlier layer would pass."""
    return torch.randn(shape, requires_grad=True).clone()


def argument(name: str, annotation: str, shape: Shape) -> Any:
    if "Tensor" not in annotation:
        plain = re.match(r"(?i)(int|float|bool|str|(tuple|list)\[int)", annotation)
        is_rate = RATE.match(name) and name != "p"
        if plain or is_rate or _NUMBER.match(name) or _SETTINGS.match(name):
            return 1 if name in ("dim", "i", "j") else setting(name, annotation)
    if "None" in annotation or ("Optional" in annotation and "mask" in name):
        if not re.match(r"x$|hidden_states$|input$|pixel_values$|.*embed", name):
            return None
    if annotation == MODULE:
        return PassThrough()
    if annotation == RECORD:
        return Record(shape)
    if re.match(r"(?i)(tuple|list|sequence)\[", annotation):
        return [tensor(shape), tensor(shape)]
    if "Bool" in annotation or "mask" in name:
        return torch.rand(shape) < 0.3
    if re.match(r"(\w+_)?(lens|lengths)$", name):
        return torch.full(shape[:1], shape[1])
    if "Long" in annotation or re.match(r".*(ids|idx|index|indices|labels|tokens?)$", name):
        return torch.randint(2, shape[:2])
    return tensor(shape)


def parameters(function: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, str]]:
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            annotation = parameter.annotation
            yield parameter, "" if annotation is parameter.empty else str(annotation)


def shapes_for(module: object) -> list[Shape]:
    """Inputs that the module's first layers accept."""
    found: list[Shape] = []
    if not isinstance(module, nn.Module):
        held = getattr(module, "__dict__", {}).values()
        module = nn.ModuleList(each for each in held if isinstance(each, nn.Module))
    for layer in module.modules():
        size = getattr(layer, "in_features", None) or getattr(layer, "input_size", None)
        if isinstance(layer, nn.LayerNorm):
            size = layer.normalized_shape[-1]
        if isinstance(size, int) and size:
            found += [(2, WIDTH, size), (2, size)]
        elif isinstance(layer, nn.modules.conv._ConvNd):
            found += [(2, layer.in_channels, *[n] * len(layer.kernel_size)) for n in (WIDTH, 32)]
    found = list(dict.fromkeys(found))[:4]
    # Then those of weights that are used by hand, and channels that are pooled for a `Linear`.
    own = [*module.parameters(), *module.buffers()]
    sizes = [each.shape[-1] for each in own if not is_lazy(each) and each.ndim in (1, 2)]
    for size in list(dict.fromkeys(sizes))[:2]:
        found += [(2, size), (2, WIDTH, size), (2, size, WIDTH, WIDTH)]
    return found
