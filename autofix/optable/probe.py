"""Run one call and observe what autograd does with its tensors."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

LAYER_WEIGHTS, EVERY = "weights", "*"


@dataclass
class Observation:
    """One call, run once for each tensor that can need a gradient."""

    structure: Any = None
    fields: tuple[str, ...] = ()
    outputs: list[dict[str, Any]] = field(default_factory=list)
    triggers: set[str] = field(default_factory=set)
    saves: set[tuple[str, str]] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)
    weights: set[str] = field(default_factory=set)
    saved_with_all: set[str] | None = None
    """What is saved when every tensor needs a gradient, which can select another kernel."""
    private: set[bool] = field(default_factory=set)
    """For the runs that saved no argument and no result: whether backward still freed something."""

    def could_save(self, what: str, trigger: str) -> bool:
        """A weight that this layer lacks (no bias, say) says nothing about saving it."""
        return trigger in self.triggers and (not what.startswith("self.") or what in self.weights)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def observe(
    call: Callable[[dict[str, Any]], Any],
    arguments: dict[str, Any],
    weights: dict[str, torch.Tensor],
    strided: bool,
) -> Observation:
    """Raises whatever the call raises when it rejects these arguments."""
    seen = Observation(weights={f"self.{name}" for name in weights})
    triggers = [
        name
        for name, value in arguments.items()
        if any(_is_continuous(tensor) for tensor in tensors_in(value))
    ]
    _run(seen, call, arguments, weights, "", strided)
    for trigger in triggers + [LAYER_WEIGHTS] * bool(weights):
        try:
            _run(seen, call, arguments, weights, trigger, strided)
        except (RuntimeError, NotImplementedError):
            continue  # Not differentiable in this argument.
        seen.triggers.add(trigger)
    if len(seen.triggers) > 1:
        together = Observation()
        with contextlib.suppress(RuntimeError, NotImplementedError):
            _run(together, call, arguments, weights, EVERY, strided)
            seen.saved_with_all = {what for what, _ in together.saves}
    return seen


def _run(
    seen: Observation,
    call: Callable[[dict[str, Any]], Any],
    arguments: dict[str, Any],
    weights: dict[str, torch.Tensor],
    trigger: str,
    strided: bool,
) -> None:
    fresh = {
        name: _copy(value, trigger in (name, EVERY), strided) for name, value in arguments.items()
    }
    for weight in weights.values():
        weight.requires_grad_(trigger in (LAYER_WEIGHTS, EVERY))
    given = [(name, tensor) for name, value in fresh.items() for tensor in tensors_in(value)]
    given += [(f"self.{name}", weight) for name, weight in weights.items()]
    versions = [tensor._version for _, tensor in given]
    shapes = [tensor.shape for _, tensor in given]

    # Only what backward unpacks is checked for writes, so packing alone does not count.
    unpacked: list[torch.Tensor] = []

    def unpack(tensor: torch.Tensor) -> torch.Tensor:
        unpacked.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor, unpack):
        result = call(fresh)
    written = {name for (name, t), old in zip(given, versions, strict=True) if t._version != old}
    outputs = list(tensors_in(result))
    live = [output for output in outputs if output.requires_grad]
    if live:
        _backpropagate(live)

    if not trigger:
        seen.structure = _structure(result)
        seen.fields = tuple(getattr(result, "__match_args__", ()))
        seen.outputs = [_describe(output, given, shapes) for output in outputs]
    seen.writes |= written
    for facts, output in zip(seen.outputs, outputs, strict=False):
        if output.requires_grad:
            facts["grad"].add(trigger)
    for saved in unpacked:
        as_output = [f"out{i}" for i, out in enumerate(outputs) if _shares_version(saved, out)]
        as_input = [name for name, tensor in given if _shares_version(saved, tensor)]
        # A saved in-place result is also the argument; the result is what was saved.
        is_result = as_output and (not as_input or written.intersection(as_input))
        seen.saves |= {(name, trigger) for name in (as_output if is_result else as_input)}
    if live and all(by != trigger for _, by in seen.saves):
        seen.private.add(_is_freed(live))
    for facts, output in zip(seen.outputs, outputs, strict=False):
        if output.requires_grad and _refuses_writes(output):
            facts["refuses"] = True


def _backpropagate(outputs: list[torch.Tensor]) -> None:
    torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])


def _is_freed(outputs: list[torch.Tensor]) -> bool:
    """A number that an operation saves passes no hook, so only a second pass shows it."""
    try:
        _backpropagate(outputs)
    except RuntimeError as error:
        return "a second time" in str(error)
    return False


def _describe(
    output: torch.Tensor, given: list[tuple[str, torch.Tensor]], shapes: list[torch.Size]
) -> dict[str, Any]:
    alias = next((name for name, tensor in given if _shares_version(output, tensor)), None)
    dtype = str(output.dtype).removeprefix("torch.")
    follows = bool(given) and output.dtype == given[0][1].dtype and output.is_floating_point()
    return {
        "alias": alias,
        "dtype": None if follows else dtype,
        "same_shape": bool(shapes) and output.shape == shapes[0],
        "contiguous": output.is_contiguous(),
        "grad": set(),
        "refuses": False,
    }


def _shares_version(first: torch.Tensor, second: torch.Tensor) -> bool:
    """The version counter is what autograd checks; equal storage is not enough."""
    before = first._version
    torch.autograd.graph.increment_version(second)
    return bool(first._version != before)


def _refuses_writes(output: torch.Tensor) -> bool:
    try:
        output.mul_(1)
    except RuntimeError as error:
        return "multiple views" in str(error)
    return False


def _structure(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return "tensor"
    if isinstance(result, (list, tuple)) and any(True for _ in tensors_in(result)):
        return [_structure(item) for item in result]
    return "other"


def _copy(value: Any, needs_gradient: bool, strided: bool) -> Any:
    if isinstance(value, (list, tuple)) and any(True for _ in tensors_in(value)):
        return type(value)(_copy(item, needs_gradient, strided) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.detach().clone(memory_format=torch.contiguous_format)
    if strided and copy.dim() > 1:
        copy = copy.transpose(0, 1).contiguous().transpose(0, 1)
    # The second clone is no leaf, so in-place operations accept it.
    return copy.requires_grad_(needs_gradient and _is_continuous(copy)).clone()


def _is_continuous(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()
