"""How two runs differ, and whether rounding can explain it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal

import torch

from autofix.portable.state import ARGUMENT, GRADIENT, RESULT
from autofix.worker.recording.results import MAYBE_KEPT, THROUGH_ARGUMENTS, Leaf, Results, dense

# The most that rounding may explain, relative to the element and to a tenth of the largest one.
_TOLERANCE = {torch.float16: 5e-3, torch.bfloat16: 3e-2}
_USUAL_TOLERANCE, _SMALLEST_SCALE = 1e-4, 1e-2
# Rounding is this many units in the last place, or this many times what jitter does.
_ULPS, _NOISE_FACTOR = 16, 20
Weight = Literal["refutes", "doubts", "unfit"]


@dataclass(frozen=True)
class Difference:
    label: str
    what: str
    weight: Weight = "refutes"
    """`doubts`: the versions cannot be compared here. `unfit`: this example is too unstable."""

    @property
    def is_in_argument(self) -> bool:
        return ARGUMENT in self.label

    def __str__(self) -> str:
        return f"{self.label} {self.what}"


_MISSING = object()
_NUMBERS = (bool, int, float)


def difference(expected: Results, actual: Results) -> str | None:
    """The first that is plainly no rounding, between two runs of one version."""
    for label, wanted, got in _pairs(expected, actual):
        found = _compared(label, wanted, got, None)
        if found is not None:
            return str(found)
    return None


def differences(
    expected: Results, actual: Results, jittered: Callable[[], Results]
) -> Iterator[Difference]:
    """`jittered` runs the original with rounding errors added, to show how large they get."""
    shaken: list[dict[str, Any]] = []

    def noise(label: str) -> Any:
        if not shaken:
            shaken.append({name: got for name, _, got in _pairs(expected, jittered())})
        return shaken[0].get(label)

    for label, wanted, got in _pairs(expected, actual):
        found = _compared(label, wanted, got, noise) or _other_layout(label, wanted, got)
        if found is not None:
            yield replace(found, weight="doubts") if label.startswith(MAYBE_KEPT) else found


def other_dtype(expected: Results, actual: Results) -> str | None:
    for label, wanted, got in _pairs(expected, actual):
        if isinstance(wanted, torch.Tensor) and isinstance(got, torch.Tensor):
            if wanted.dtype != got.dtype and ARGUMENT not in label:
                return f"{label} has dtype {got.dtype} instead of {wanted.dtype}"
    return None


def _pairs(expected: Results, actual: Results) -> Iterator[tuple[str, Any, Any]]:
    is_rearranged = not expected.values.keys() <= actual.values.keys()
    for label, wanted in expected.values.items():
        got = actual.values.get(label, _MISSING)
        # Most of a model's state is the settings of its layers, which need no tensor to compare.
        is_equal = type(got) is type(wanted) and type(got) in _NUMBERS and got == wanted
        if wanted is None or is_equal:
            continue
        if label in expected.unwritten and _is_same(expected.unwritten[label], got):
            continue
        if is_rearranged and RESULT not in label and not _is_same(wanted, got):
            if _has_moved(label, wanted, expected, actual):
                continue
        yield label, wanted, got
    for label, wanted in expected.reads.items():
        if wanted is not None and label in actual.reads:
            yield label, wanted, actual.reads[label]
    for leaf, twin in twins(expected.leaves, actual.leaves):
        if twin is not None and not leaf.is_scaffolding:
            yield leaf.label, leaf.value, twin.value
        for when, gradient in leaf.gradients.items():
            if twin is not None:
                other: Any = twin.gradients.get(when)
            elif leaf.is_scaffolding:
                continue
            else:
                # It is still there, but needs no gradient; or else it cannot be found.
                other = None if leaf.is_named and leaf.label in actual.values else _MISSING
            if leaf.is_scaffolding and other is None and not (gradient is None or gradient.any()):
                continue  # It was overwritten whole.
            if gradient is None and isinstance(other, torch.Tensor):
                gradient = torch.zeros_like(other)
            if gradient is not None and (when != THROUGH_ARGUMENTS or other is not None):
                yield f"{GRADIENT} {leaf.label}{when}", gradient, other


def _has_moved(label: str, wanted: Any, expected: Results, actual: Results) -> bool:
    """As when an attribute is renamed, or a layer is added to a `Sequential`."""
    if not isinstance(wanted, torch.Tensor) and type(wanted).__name__ != "ndarray":
        return "the length" not in label and label.count(".") > 1
    last = label.rpartition(".")[2]
    for name, each in actual.values.items():
        is_shifted = name.rpartition(".")[2] == last and label.count(".") > 1
        if is_shifted or (name not in expected.values and label not in actual.values):
            if _is_same(wanted, each):
                return True
    return False


def twins(ours: list[Leaf], theirs: list[Leaf]) -> list[tuple[Leaf, Leaf | None]]:
    """Each leaf with its counterpart. The order in which they were made counts last."""

    @lru_cache(maxsize=None)
    def size(leaf: Leaf) -> float:
        return _largest(_wide(dense(leaf.value)))

    def alike(one: Leaf, other: Leaf) -> bool:
        """Each leaf is held against every other, so one number rules most of them out."""
        tolerance = 2 * _TOLERANCE.get(one.value.dtype, _USUAL_TOLERANCE)
        is_near = math.isclose(size(one), size(other), rel_tol=tolerance)
        return is_near and _is_same(one.value, other.value)

    tests: list[Callable[[Leaf, Leaf], bool]] = [
        lambda a, b: a.is_named and a.label == b.label and alike(a, b),
        lambda a, b: alike(a, b) and _is_same(a.gradients.get(""), b.gradients.get("")),
        lambda a, b: a.is_named and a.label == b.label and not moved,
        lambda a, b: not a.is_scaffolding and alike(a, b),
        alike,
        lambda a, b: a.value.shape == b.value.shape and (as_many or not a.is_scaffolding),
    ]
    moved = {each.label for each in ours} != {each.label for each in theirs}
    as_many = len(ours) == len(theirs)
    found: dict[int, Leaf] = {}
    free = dict(enumerate(theirs))
    for test in tests:
        for position, leaf in enumerate(ours):
            if position not in found:
                match = next((n for n, each in free.items() if test(leaf, each)), None)
                if match is not None:
                    found[position] = free.pop(match)
    return [(leaf, found.get(position)) for position, leaf in enumerate(ours)]


def _as_tensor(value: Any) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return dense(value)
    if isinstance(value, (int, float, complex)):
        wide = torch.complex128 if isinstance(value, complex) else torch.float64
        return torch.tensor(value if not isinstance(value, int) else value % 2**53, dtype=wide)
    if type(value).__module__ != "numpy":
        return None
    is_unsigned = value.dtype.kind == "u" and value.dtype.itemsize > 1
    return torch.as_tensor(value.astype("int64") if is_unsigned else value.copy())


def _is_same(one: Any, other: Any) -> bool:
    wanted, got = _as_tensor(one), _as_tensor(other)
    if wanted is None or got is None or (wanted.shape, wanted.dtype) != (got.shape, got.dtype):
        return False
    return torch.equal(wanted, got) or bool(_is_close(wanted, got).all())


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


def _compared(
    label: str, one: Any, other: Any, noise: Callable[[str], Any] | None
) -> Difference | None:
    if isinstance(one, str):
        is_same = other is _MISSING or one == other
        return None if is_same else Difference(label, f"is {other} instead of {one}")
    wanted, got = _as_tensor(one), _as_tensor(other)
    if wanted is None:
        return None
    if got is None:
        return _absence(label, one, other)
    are_tensors = isinstance(one, torch.Tensor) and isinstance(other, torch.Tensor)
    if (are_tensors or wanted.ndim) and wanted.dtype != got.dtype:
        return Difference(label, f"has dtype {got.dtype} instead of {wanted.dtype}")
    if are_tensors and one.layout != other.layout and not label.startswith(GRADIENT):
        return Difference(label, f"has layout {other.layout} instead of {one.layout}")
    if wanted.shape != got.shape:
        return Difference(label, f"has shape {tuple(got.shape)} instead of {tuple(wanted.shape)}")
    if wanted.dtype == got.dtype and torch.equal(wanted, got):
        return None
    if isinstance(one, int) and isinstance(other, int):
        return Difference(label, f"is {other} instead of {one}")
    is_close = bool(_is_close(wanted, got, _SMALLEST_SCALE).all())
    if noise is None:
        return None if is_close else _worst(label, _wide(wanted), _wide(got))
    precision = torch.float32 if isinstance(one, float) else wanted.dtype
    return _beyond_rounding(label, wanted, got, precision, is_close, noise)


def _absence(label: str, wanted: Any, got: Any) -> Difference | None:
    if got is None and label.startswith(GRADIENT):
        largest = _wide(dense(wanted)).flatten()
        if not _largest(largest):
            return Difference(label, "is None, and the original's is zero here", "doubts")
        return Difference(label, f"is None instead of {largest[largest.abs().argmax()]:.6g}")
    if got is None:
        return Difference(label, "is None")
    is_retained = label.startswith(GRADIENT) and wanted is not None and "of shape" not in label
    if label.startswith((RESULT, ARGUMENT)) or (is_retained and RESULT in label):
        return Difference(label, "is missing")
    if isinstance(wanted, (int, float)):
        return None
    return Difference(label, "has no counterpart in the fixed code", "doubts")


def _beyond_rounding(
    label: str,
    wanted: torch.Tensor,
    got: torch.Tensor,
    precision: torch.dtype,
    is_close: bool,
    noise: Callable[[str], Any],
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
    shaken = _as_tensor(noise(label))
    moved = torch.zeros_like(gap)
    if shaken is not None and shaken.shape == wanted.shape:
        moved = _gap(wanted, _wide(shaken)).nan_to_num(0, 0, 0)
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
