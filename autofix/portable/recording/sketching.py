"""Take the sketch of a tensor, in the worker or in a traced command."""

from __future__ import annotations

import math
import zlib
from contextlib import suppress
from functools import lru_cache

import torch

from autofix.portable.comparing.sketches import Sketch

PROJECTIONS, _MAX_LISTED = 4, 16
# Of a larger sparse tensor, the values count without their positions.
_MAX_DENSE = 1 << 22
TOLERANCE, _TOLERANCES = 1e-4, {torch.float16: 1e-2, torch.bfloat16: 1e-2}
_PLAIN = getattr(torch.Tensor, "__torch_dispatch__", None)


def noise(key: object, *shape: int) -> torch.Tensor:
    """Standard normal, the same for the same key, and apart from the program's own generator."""
    generator = torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


@lru_cache(maxsize=64)
def _directions(side: int) -> torch.Tensor:
    return noise(side, 2, PROJECTIONS, side).double()


def sketch(tensor: torch.Tensor | None) -> Sketch:
    """A subclass with operators of its own is not read, since that may call the other ranks."""
    if tensor is not None and getattr(type(tensor), "__torch_dispatch__", None) is _PLAIN:
        # Meta, quantized and batched tensors raise.
        with suppress(RuntimeError, TypeError), torch._C.DisableTorchFunction():
            return _sketch(tensor)
    return Sketch()


def _sketch(tensor: torch.Tensor) -> Sketch:
    tolerance = _TOLERANCES.get(tensor.dtype, TOLERANCE)
    values = tensor.detach()
    if values.is_sparse:
        values = values.to_dense() if values.numel() <= _MAX_DENSE else values.coalesce().values()
    values = torch.view_as_real(values) if values.is_complex() else values
    # Apple's GPUs have no doubles.
    values = (values.cpu() if values.device.type == "mps" else values).double().flatten()
    norm, not_finite = float(values.norm()), 0
    if not math.isfinite(norm):
        not_finite, values = int((~values.isfinite()).sum()), values.nan_to_num(0, 0, 0)
        norm = float(values.norm())
    if len(values) > _MAX_LISTED:
        # As a square, it needs only two short vectors for each projection.
        side = math.isqrt(len(values) - 1) + 1
        square = torch.cat([values, values.new_zeros(side * side - len(values))]).view(side, side)
        left, right = _directions(side).to(values.device)
        values = ((left @ square) * right).sum(1)
    kind = str(tensor.dtype), tuple(tensor.shape)
    return Sketch(*kind, norm, tuple(values.tolist()), not_finite, tolerance)
