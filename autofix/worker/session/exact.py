"""A value that is kept whole, and whether rounding can explain how two of them differ."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import torch

from autofix.portable.comparing.values import GRADIENT, RESULT, Difference, Noise, Pair
from autofix.worker.session.interception import unseen

# The most that rounding may explain, relative to the element and to a tenth of the largest one.
_TOLERANCE = {torch.float16: 5e-3, torch.bfloat16: 3e-2}
_USUAL_TOLERANCE, _SMALLEST_SCALE = 1e-4, 1e-2
# Rounding is this many units in the last place, or this many times what jitter does.
_ULPS, _NOISE_FACTOR = 16, 20


class Exact:
    """A tensor, an array or a number."""

    def __init__(self, value: Any, unwritten: Exact | None = None) -> None:
        """`unwritten` is the leaf behind a refused write, which a fix may leave as it is."""
        self.value, self._unwritten = value, unwritten

    @classmethod
    def copy(cls, value: Any) -> Exact:
        with unseen():
            return cls(copy_of(value))

    @cached_property
    def _tensor(self) -> torch.Tensor:
        return _as_tensor(self.value)

    @cached_property
    def _peak(self) -> float:
        return float(_wide(self._tensor).abs().max()) if self._tensor.numel() else 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._tensor.shape)

    @property
    def norm(self) -> float:
        """The size of the largest finite element."""
        return self._peak if self.is_finite else _largest(_wide(self._tensor))

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self._peak)

    @property
    def is_number(self) -> bool:
        return isinstance(self.value, (int, float, complex))

    def __bool__(self) -> bool:
        return bool(self._peak)

    def __str__(self) -> str:
        elements = _wide(self._tensor).flatten()
        return f"{elements[elements.abs().argmax()] if len(elements) else 0:.6g}"

    def gap(self, other: Exact, floor: float = 0.0) -> float:
        """Each leaf is held against every other, so one number rules most of them out."""
        wanted, got = self._tensor, other._tensor
        if (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
            return math.inf
        if torch.equal(wanted, got):
            return 0.0
        tolerance = 2 * _TOLERANCE.get(wanted.dtype, _USUAL_TOLERANCE)
        is_near = math.isclose(self.norm, other.norm, rel_tol=tolerance)
        return 1.0 if is_near and _is_close(wanted, got).all() else math.inf

    def difference(self, pair: Pair, noise: Noise | None) -> Difference | None:
        label, one, other = pair.label, self.value, pair.got.value
        # Most of a model's state is the settings of its layers, which need no tensor to compare.
        if type(one) is type(other) and self.is_number and one == other:
            return None
        if self._unwritten is not None and self._unwritten.gap(pair.got) <= 1:
            return None
        found = self._in_values(label, pair.got, noise)
        return found if noise is None else found or _other_layout(label, one, other)

    def _in_values(self, label: str, twin: Exact, noise: Noise | None) -> Difference | None:
        one, other, wanted, got = self.value, twin.value, self._tensor, twin._tensor
        are_tensors = isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)
        if (are_tensors or wanted.ndim) and wanted.dtype != got.dtype:
            return Difference(label, f"has dtype {got.dtype} instead of {wanted.dtype}")
        if are_tensors and one.layout != other.layout and not label.startswith(GRADIENT):
            return Difference(label, f"has layout {other.layout} instead of {one.layout}")
        if wanted.shape != got.shape:
            return Difference(label, f"has shape {twin.shape} instead of {self.shape}")
        if wanted.dtype == got.dtype and torch.equal(wanted, got):
            return None
        if isinstance(one, int) and isinstance(other, int):
            return Difference(label, f"is {other} instead of {one}")
        is_close = bool(_is_close(wanted, got, _SMALLEST_SCALE).all())
        if noise is None:
            return None if is_close else _worst(label, _wide(wanted), _wide(got))
        precision = torch.float32 if isinstance(one, float) else wanted.dtype
        return _beyond_rounding(label, wanted, got, precision, is_close, noise)


def copy_of(value: Any) -> Any:
    """As it is now, whatever is written later."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return value.copy() if type(value).__name__ == "ndarray" else value


def _as_tensor(value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        tensor = value.detach().dequantize() if value.is_quantized else value.detach()
        return tensor if tensor.layout == torch.strided else tensor.to_dense()
    if isinstance(value, (int, float, complex)):
        wide = torch.complex128 if isinstance(value, complex) else torch.float64
        return torch.tensor(value if not isinstance(value, int) else value % 2**53, dtype=wide)
    is_unsigned = value.dtype.kind == "u" and value.dtype.itemsize > 1
    return torch.as_tensor(value.astype("int64") if is_unsigned else value.copy())


def _is_close(wanted: torch.Tensor, got: torch.Tensor, floor: float = 0.0) -> torch.Tensor:
    is_exact = not (wanted.is_floating_point() or wanted.is_complex())
    tolerance = 0.0 if is_exact else _TOLERANCE.get(wanted.dtype, _USUAL_TOLERANCE)
    wanted, got = _wide(wanted), _wide(got)
    scale = max(_largest(wanted), floor)
    return torch.isclose(got, wanted, tolerance, tolerance * scale / 10, equal_nan=True)


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _largest(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).max()) if tensor.numel() else 0.0


def _beyond_rounding(
    label: str,
    wanted: torch.Tensor,
    got: torch.Tensor,
    precision: torch.dtype,
    is_close: bool,
    noise: Noise,
) -> Difference | None:
    is_exact = not (wanted.is_floating_point() or wanted.is_complex())
    ulp = 0.0 if is_exact else torch.finfo(precision).eps
    wanted, got = _wide(wanted), _wide(got)
    gap = _gap(wanted, got)
    vanished = (got == 0) & (wanted != 0) if label.startswith(GRADIENT) else gap < 0
    # Against each element too, or else a large one would hide all the others.
    own_rounding = _ULPS * ulp * (wanted.abs().nan_to_num(0, 0, 0) + _typical(wanted))
    if is_close and bool((gap <= own_rounding).all()) and not bool(vanished.any()):
        return None
    shaken = noise.value(label)
    moved = torch.zeros_like(gap)
    if shaken is not None and shaken.shape == wanted.shape:
        moved = _gap(wanted, _wide(shaken._tensor)).nan_to_num(0, 0, 0)
    # What is left of a cancellation jumps or stays under jitter. A true value moves a little.
    lost = vanished & (moved > 0) & (moved < wanted.abs() / 100)
    beyond = lost | (gap > own_rounding + _NOISE_FACTOR * _largest(moved))
    if bool(beyond.any()) or (not is_close and not _largest(moved)):
        return _worst(label, wanted, torch.where(beyond | ~beyond.any(), got, wanted))
    return None if is_close else Difference(label, "is too sensitive to rounding", "unfit")


def _typical(tensor: torch.Tensor) -> float:
    return float(tensor.abs().nan_to_num(0, 0, 0).median())


def _gap(wanted: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    agree = (wanted == got) | (wanted.isnan() & got.isnan())
    return (wanted - got).abs().nan_to_num(float("inf"), float("inf")).masked_fill(agree, 0)


def _worst(label: str, wanted: torch.Tensor, got: torch.Tensor) -> Difference:
    worst = _gap(wanted, got).argmax()
    one, other = wanted.flatten()[worst].item(), got.flatten()[worst].item()
    digits = 6 if f"{one:.6g}" != f"{other:.6g}" else 9
    return Difference(label, f"is {other:.{digits}g} instead of {one:.{digits}g}")


def _other_layout(label: str, wanted: Any, got: Any) -> Difference | None:
    """The callers of a function did not run, and one of them may call `.view`."""
    if not label.startswith(RESULT) or not isinstance(wanted, torch.Tensor):
        return None
    if not isinstance(got, torch.Tensor) or wanted.layout != torch.strided:
        return None
    if wanted.is_contiguous() and not got.is_contiguous():
        return Difference(label, "is no longer contiguous, so `.view` fails on it")
    order = sorted(range(wanted.ndim), key=lambda axis: -wanted.stride()[axis])
    if wanted.permute(order).is_contiguous() and not got.permute(order).is_contiguous():
        return Difference(label, f"has strides {got.stride()}, not {wanted.stride()}", "doubts")
    return None
