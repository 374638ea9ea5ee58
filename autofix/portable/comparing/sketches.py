"""A few numbers that stand for a tensor, so that runs can be compared without keeping tensors."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

from autofix.portable.comparing.values import Difference, Noise, Pair

# Without a control run, so many times the rounding error pass: a repair may sum in another order.
SLACK = 2
# With one, a gap counts if it is this many times the control's.
_MARGIN = 100
# A control with a wider gap than this can show nothing.
_TOO_NOISY = 10


class Sketch(NamedTuple):
    dtype: str = ""
    """Empty for a tensor that could not be read, which then counts as zeros."""
    shape: tuple[int, ...] = ()
    norm: float = 0.0
    projections: tuple[float, ...] = ()
    """Of a small tensor, its elements."""
    not_finite: int = 0
    """So many elements were taken for zeros."""
    tolerance: float = 0.0
    """What rounding can explain, relative to the norm."""

    def __bool__(self) -> bool:
        return bool(self.norm or self.not_finite)

    def __str__(self) -> str:
        return f"a tensor of norm {self.norm:.4g}"

    @property
    def is_finite(self) -> bool:
        return not self.not_finite

    @property
    def is_number(self) -> bool:
        return False

    def gap(self, other: Sketch, floor: float = 0.0) -> float:
        kinds = {(each.dtype, each.shape) for each in (self, other) if each.dtype}
        if self.not_finite != other.not_finite or len(kinds) > 1:
            return math.inf
        pairs = itertools.zip_longest(self.projections, other.projections, fillvalue=0)
        apart = max(abs(a - b) for a, b in ((self.norm, other.norm), *pairs))
        reach = max(self.tolerance, other.tolerance) * max(self.norm, other.norm) + floor
        return apart and apart / reach

    def difference(self, pair: Pair, noise: Noise | None) -> Difference | None:
        if pair.gap <= (SLACK if noise is None else 1):
            return None
        drift = 0.0 if noise is None else noise.drift(pair.label)
        if drift is None:
            return None
        if drift > _TOO_NOISY:
            return Difference(pair.label, "differs from run to run", "unfit")
        if pair.gap <= _MARGIN * drift:
            return None
        wanted, got = f"{self.norm:.4g}", f"{pair.got.norm:.4g}"
        what = "has another direction" if got == wanted else f"has norm {got} instead of {wanted}"
        return Difference(pair.label, what)
