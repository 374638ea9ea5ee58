"""The sizes that a layer's constructor fixes, to tell tensors apart by the shape in an error."""

from dataclasses import dataclass, replace

from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import Const, Value
from autofix.analysis.execution.machine import Machine
from autofix.hazard import Save

_WIDTHS = ("out_features", "out_channels", "embedding_dim")


@dataclass(frozen=True, slots=True, eq=False)
class _Shape:
    """A token for `Tensor.shape`, which elementwise operations pass on."""

    sizes: tuple[int, ...]


def noted(vm: Machine, layer: Layer, result: Value) -> Value:
    if vm.loop.sampling:  # The iterations that are skipped may call wider layers.
        return result
    if type(result) is Tensor and layer.weights and (width := _constants(layer, _WIDTHS)):
        result.shape = _Shape(width)
        weight = layer.weights.get("weight")
        if weight and type(weight.shape) is not _Shape and "out_features" in layer.slots:
            weight.shape = _Shape(width + _constants(layer, ("in_features",)))
    return result


def sizes_of(tensor: Tensor) -> tuple[int, ...]:
    """Those that its shape is sure to include."""
    return tensor.shape.sizes if type(tensor.shape) is _Shape else ()


def agreed(vm: Machine, saves: list[Save]) -> list[Save]:
    """One line can save tensors of several shapes, some in calls that were not followed."""
    is_whole = not vm.work.exhausted and not vm.work.cut_short
    if is_whole and len({each.sizes for each in saves}) < 2:
        return saves
    return [replace(each, sizes=()) for each in saves]


def _constants(layer: Layer, names: tuple[str, ...]) -> tuple[int, ...]:
    given = (layer.slots.get(name) for name in names)
    return tuple(each.value for each in given if type(each) is Const and type(each.value) is int)
