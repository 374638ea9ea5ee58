"""Small values for what no call site provides, chosen by name and annotation.

A wrong guess costs a failed attempt, never a wrong verdict: both versions get the same values.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any, Tuple

import torch
from torch import nn

from autofix.worker.stubs.fresh import Fresh
from autofix.worker.stubs.marks import marked
from autofix.worker.stubs.objects import LENGTH, LayerStub, Size, mask, positions

WIDTH = 8
DROPOUT_RATE = 0.25
Shape = Tuple[int, ...]
# Annotations for what the use of a parameter shows.
RECORD, MODULE, LIST, INDEX = "a record", "Module", "list[]", "LongTensor of positions"
GIVEN = "any value but None"
# With every axis of one size, most products and reshapes fit.
SHAPES: list[Shape] = [
    (WIDTH, WIDTH, WIDTH),
    (WIDTH, WIDTH, WIDTH, WIDTH),
    (WIDTH, WIDTH),
    (2, WIDTH * WIDTH, WIDTH),
    (2, 2, WIDTH, WIDTH),
    (2, WIDTH, 4, 4, 4),
]
RATE = re.compile(r"(?i)(?!.*(path|layer|block)).*drop|^p$")
# A parameter that takes the last result of the call before.
STATE = re.compile(r"(\w+_)?(state|memory|mems?|hidden|cache|past|prev|carry)(_\w+)?|h|hx")
_SETTINGS = re.compile(r"(\w+_)?(config|cfg|conf|args|opts?|options|hparams|hp|module)$")
_NUMBER = re.compile(
    r"([HWBNCTDLbcdijkn]|bsz?|dim|axis|\w*size|\w*len(gth)?|(num|n)_\w+|training|scal(e|ing)|"
    r"\w*steps|\w+_dim|height|width|\w*channels|\w*heads|eps|\w*layer_idx|(use|is|has|return)_\w+)$"
)
_COUNT = r".*(heads?|experts|layers|depths?|blocks)$"
_BY_NAME: list[tuple[str, Any]] = [
    (r".*(drop_?path|layer_?drop)", 0.0),
    (r"_|.*(device|dtype|cache|past_key)", None),
    (r"training$", True),
    (r"(use|is|has|add|do|with|output|return)_|.*(bias|pretrained)$", False),
    (r".*(eps|epsilon)$", 1e-5),
    (r"(\w*_)?(act|activation)(_fn|_function|_type)?$", "relu"),
    (r".*head_(dim|size)$|d_kv$|d_head$|dim_head$", WIDTH // 2),
    (_COUNT + r"|(spatial_|n|n_|num_)?dim(ension)?s$|ndim$", 2),
    (r".*(idx|_id|index|padding)$", 0),
    (r".*(stride|groups|dilation|ratio|top_?k|per_tok|kernel_size|expansion)$", 1),
    (r".*(scale|scaling|alpha|beta|limit|temperature|factor|range|momentum|value|tau)$", 0.5),
]
_LAZY = (nn.UninitializedParameter, nn.UninitializedBuffer)
_SEQUENCE = re.compile(r"(?i)(optional\[|typing\.)*(tuple|list|sequence)\[")


def is_data(name: str) -> bool:
    """Whether nothing in the name speaks against a tensor of floats."""
    return not name or _kind(name, "") == "tensor"


def tensor(shape: Shape) -> torch.Tensor:
    """No leaf, like what an earlier layer would pass."""
    return torch.randn(shape, requires_grad=True).clone()


@dataclass
class Inputs:
    shape: Shape = SHAPES[0]
    rate: float = DROPOUT_RATE
    positive: bool = False
    """Generated tensors lie between 0 and 1."""
    rising: bool = False
    """The elements of a generated sequence of sizes rise."""
    settings: dict[str, Any] = field(default_factory=dict)
    """The arguments and options, by name, that the tests on the way ask for."""
    guessed_a_class: bool = False

    def tensor(self, shape: Shape) -> Any:
        return marked(tensor(shape).sigmoid().clone() if self.positive else tensor(shape))

    def setting(self, name: str, annotation: str = "") -> Any:
        """For a constructor or a config."""
        wanted = self.settings.get(name, GIVEN)
        if wanted is not GIVEN:
            return wanted
        value = self._setting(name, annotation)
        return True if name in self.settings and value is False else value

    def _setting(self, name: str, annotation: str) -> Any:
        if _SETTINGS.match(name):
            return Fresh(self.setting).stub()
        if name.endswith(("_layer", "_cls")) or re.search(r"(?i)type\[|callable", annotation):
            self.guessed_a_class = True
            return nn.ReLU if "act" in name else LayerStub
        if MODULE in annotation:
            return LayerStub()
        if "Tensor" in annotation:
            return torch.rand(WIDTH)
        if annotation == "bool":
            return False
        if _SEQUENCE.match(annotation):
            return self._elements(self._setting(name, ""), 2)
        if RATE.match(name):
            return self.rate or DROPOUT_RATE * (name in self.settings)
        for pattern, value in _BY_NAME:
            if re.match(pattern, name) and not (annotation == "int" and type(value) is not int):
                return value if type(value) is not int or annotation == "int" else self._size(value)
        return {"float": 0.5, "int": WIDTH}.get(annotation) or self._size(WIDTH)

    def _size(self, value: int) -> Size:
        size = Size(value)
        size.settings = Fresh(self.setting).stub()
        size.elements = self._elements(value, LENGTH)
        return size

    def _elements(self, value: Any, count: int) -> list[Any]:
        """Equal ones fit together most often. Boundaries have to rise."""
        if self.rising and isinstance(value, int) and value == WIDTH:
            return [WIDTH * (n + 1) // LENGTH for n in range(count)]
        return [value] * count

    def smaller(self, name: str, default: Any) -> Any:
        """A default that fits the guessed sizes, and builds little."""
        if type(default) in (list, tuple):
            return type(default)(self.smaller(name, each) for each in default)
        if type(default) is not int:
            return default
        if re.match(_COUNT, name):
            return min(default, 2)
        return default if default <= WIDTH else int(self._setting(name, "int")) or WIDTH

    def argument(self, name: str, annotation: str = "") -> Any:
        """For a function, or for a variable of one."""
        kind, shape = _kind(name, annotation), self.shape
        if self.settings.get(name, GIVEN) is not GIVEN or kind == "setting":
            is_axis = name in ("dim", "axis", "i", "j") and name not in self.settings
            return 1 if is_axis else self.setting(name, annotation)
        if kind == "list":
            return [self.tensor(shape), self.tensor(shape)]
        if kind == "lengths":
            return marked(torch.full(shape[:1], shape[1]))
        if kind == "labels":
            return marked(torch.randint(2, shape[:2]))
        if kind in ("mask", "positions"):
            return marked(mask(shape) if kind == "mask" else positions(shape[:2]))
        if kind in ("module", "record"):
            return LayerStub() if kind == "module" else Fresh(self.argument).stub()
        return self.tensor(shape) if kind == "tensor" else None


def _kind(name: str, annotation: str) -> str:
    is_sequence = bool(_SEQUENCE.match(annotation))
    if "Tensor" not in annotation and annotation not in (LIST, RECORD, MODULE):
        plain = re.match(r"(?i)(int|float|bool|str|(tuple|list)\[int)\b", annotation)
        is_rate = RATE.match(name) and name != "p"
        is_option = name.endswith(("device", "dtype"))
        if plain or is_rate or is_option or _NUMBER.match(name) or _SETTINGS.match(name):
            return "setting"
    if _SETTINGS.match(name) and annotation == RECORD:
        return "setting"
    if "None" in annotation or ("Optional" in annotation and "mask" in name):
        if not re.match(r"x$|hidden_states$|input$|pixel_values$|.*embed", name):
            return "nothing"
    if annotation.endswith(MODULE) or annotation == RECORD or is_sequence:
        return "list" if is_sequence else "record" if annotation == RECORD else "module"
    if "Bool" in annotation or "mask" in name:
        return "mask"
    if re.match(r"(\w+_)?(lens|lengths)$", name):
        return "lengths"
    if annotation == INDEX or re.match(r".*(idxs?|index|indices)$", name):
        return "positions"
    return "labels" if "Long" in annotation or re.match(r".*(ids|labels)$", name) else "tensor"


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
            found += [(WIDTH, WIDTH, int(size)), (WIDTH, int(size))]
        elif isinstance(layer, nn.modules.conv._ConvNd):
            rank = len(layer.kernel_size)
            sides = (WIDTH, 32) if rank < 3 else (4, 16)
            found += [(3, int(layer.in_channels), *[side] * rank) for side in sides]
    found = list(dict.fromkeys(found))[:3]
    # Then those of weights that are used by hand, and channels that are pooled for a `Linear`.
    own = [*module.parameters(recurse=not found), *module.buffers(recurse=not found)]
    ready = [each for each in own if not isinstance(each, _LAZY)]
    for size in list(dict.fromkeys(each.shape[-1] for each in ready if each.ndim in (1, 2)))[:1]:
        found += [(WIDTH, size), (WIDTH, WIDTH, size), (3, size, WIDTH, WIDTH)]
    return found
