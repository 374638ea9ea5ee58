"""A few numbers that stand for a tensor, so that large models can be compared across processes."""

from __future__ import annotations

import math
import zlib
from functools import lru_cache

import torch

from autofix.portable.training.record import Sketch

PROJECTIONS = 4


def noise(key: object, *shape: int) -> torch.Tensor:
    """Standard normal, the same for the same key, and apart from the program's own generator."""
    generator = torch.Generator().manual_seed(zlib.crc32(repr(key).encode()))
    return torch.randn(shape, generator=generator, dtype=torch.float32, device="cpu")


@lru_cache(maxsize=64)
def _directions(rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    return noise(rows, PROJECTIONS, rows).double(), noise(-columns, PROJECTIONS, columns).double()


def sketch(tensor: torch.Tensor | None) -> Sketch:
    if tensor is None:
        return []
    values = tensor.detach()
    values = values.to_dense() if values.is_sparse else values
    values = torch.view_as_real(values) if values.is_complex() else values
    norm = float((values := values.cpu().double()).norm())
    if not norm:
        return []
    if not math.isfinite(norm):
        return [math.inf]
    matrix = values.reshape(values.shape[0] if values.dim() else 1, -1)
    left, right = _directions(*matrix.shape)
    return [norm, *((left @ matrix) * right).sum(1).tolist()]
