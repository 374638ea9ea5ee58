"""A few numbers that stand for a tensor, so that runs can be compared without keeping tensors.

`sketching.py` takes them. This file needs no torch, so the tool compares them as well.
"""

from __future__ import annotations

import itertools
import math
from typing import List

# A tensor's norm, then a few random projections of it. Empty for no tensor, or one of zeros.
Sketch = List[float]


def norm(sketch: Sketch) -> float:
    return sketch[0] if sketch else 0.0


def gap(one: Sketch, other: Sketch, tolerance: float, floor: float = 0.0) -> float:
    """In what rounding can explain: `tolerance` of the larger norm, and `floor` besides."""
    apart = max((abs(a - b) for a, b in itertools.zip_longest(one, other, fillvalue=0)), default=0)
    reach = tolerance * max(norm(one), norm(other)) + floor
    return apart and (apart / reach if math.isfinite(reach) else math.inf)


def strict_gap(one: Sketch, other: Sketch, tolerance: float, floor: float = 0.0) -> float:
    """For gradients. One that has become zero was cut, however small it was."""
    return gap(one, other, tolerance, floor) if bool(one) == bool(other) else math.inf
