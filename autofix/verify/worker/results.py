"""What a run computed, and how two runs differ."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from autofix.verify.worker.runtime import Key

# Starts the label of a function's argument.
ARGUMENT = "the argument"
# Relative to the largest element: a fix may sum in another order.
_TOLERANCE = {torch.float64: 1e-9, torch.float32: 1e-4, torch.float16: 5e-3, torch.bfloat16: 3e-2}


@dataclass
class Results:
    values: dict[str, Any] = field(default_factory=dict)
    gradients: dict[str, torch.Tensor | None] = field(default_factory=dict)
    ran: set[Key] = field(default_factory=set)
    spoiled: int = 0
    error: BaseException | None = None

    def has_gradients(self) -> bool:
        present = [each for each in self.gradients.values() if each is not None]
        finite = all(bool(each.isfinite().all()) for each in present)
        return finite and any(bool(each.any()) for each in present)


def flattened(label: str, value: Any, depth: int = 4) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers within a value, each with a name."""
    if isinstance(value, (torch.Tensor, int, float)):
        yield label, value
    elif isinstance(value, torch.nn.Module):
        own = {name: each for name, each in vars(value).items() if isinstance(each, torch.Tensor)}
        for name, each in (*value.named_parameters(), *value.named_buffers(), *own.items()):
            yield f"`{label.strip('`')}.{name}`", each
    elif depth and isinstance(value, (list, tuple)):
        for position, each in enumerate(value[:64]):
            yield from flattened(f"{label}[{position}]", each, depth - 1)
    elif depth and (isinstance(value, Mapping) or hasattr(value, "__dataclass_fields__")):
        for name, each in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from flattened(f"{label}[{name!r}]", each, depth - 1)
    elif type(value).__name__ == "ndarray" and value.dtype.kind in "fiub":
        yield label, torch.tensor(value.tolist())


def difference(expected: Results, actual: Results) -> str | None:
    """The first thing that differs, and by how much."""
    for label, value in expected.values.items():
        problem = _mismatch(value, actual.values.get(label))
        if problem:
            return f"{label} {problem}"
    if len(expected.gradients) != len(actual.gradients):
        return "the fixed code has other tensors that need a gradient"
    for (label, gradient), other in zip(expected.gradients.items(), actual.gradients.values()):
        if gradient is not None or other is not None:
            problem = _mismatch(_or_zeros(gradient, other), _or_zeros(other, gradient))
            if problem:
                return f"the gradient of {label} {problem}"
    return None


def _or_zeros(gradient: torch.Tensor | None, like: torch.Tensor | None) -> torch.Tensor | None:
    return torch.zeros_like(like) if gradient is None and like is not None else gradient


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _mismatch(expected: Any, actual: Any) -> str | None:
    if actual is None:
        return "is missing"
    wanted, got = (_dense(torch.as_tensor(each).detach()) for each in (expected, actual))
    if wanted.dtype != got.dtype:
        return f"has dtype {got.dtype} instead of {wanted.dtype}"
    if wanted.shape != got.shape:
        return f"has shape {tuple(got.shape)} instead of {tuple(wanted.shape)}"
    if torch.equal(wanted, got):
        return None
    tolerance = _TOLERANCE.get(wanted.abs().dtype if wanted.is_complex() else wanted.dtype, 0.0)
    wide = torch.complex128 if wanted.is_complex() else torch.float64
    wanted, got = wanted.to(wide), got.to(wide)
    scale = max(float(wanted.abs().nan_to_num(0, 0, 0).max()), 1e-2)
    close = torch.isclose(got, wanted, tolerance, tolerance * scale / 10, equal_nan=True)
    if bool(close.all()):
        return None
    worst = (wanted - got).abs().masked_fill(close, 0).nan_to_num(float("inf")).argmax()
    return f"is {got.flatten()[worst].item():.6g} instead of {wanted.flatten()[worst].item():.6g}"
