"""A few numbers that stand for a tensor, so that runs can be compared without keeping tensors.

Training loops, traced commands and the values within a run are all compared this way.
`sketching.py` takes the sketches. This file needs no torch, so the tool compares them as well.
"""

from __future__ import annotations

import itertools
import math
from typing import Mapping, NamedTuple, Sequence

# Of the largest gradient beside it: what is zero in theory is rounding error in practice.
FLOOR = 1e-6


class Sketch(NamedTuple):
    """It is false for a tensor of zeros, and for none."""

    kind: str = ""
    """The dtype and the shape."""
    norm: float = 0.0
    projections: tuple[float, ...] = ()
    """Of a small tensor, its elements."""
    not_finite: int = 0
    """So many elements were taken for zeros."""
    tolerance: float = 0.0
    """What rounding can explain, relative to the norm."""

    def __bool__(self) -> bool:
        return bool(self.norm or self.not_finite)


def gap(one: Sketch, other: Sketch, floor: float = 0.0) -> float:
    """In multiples of what rounding can explain, which is at least `floor`."""
    if one.not_finite != other.not_finite or (one.kind and other.kind and one.kind != other.kind):
        return math.inf
    pairs = itertools.zip_longest(one.projections, other.projections, fillvalue=0)
    apart = max(abs(a - b) for a, b in ((one.norm, other.norm), *pairs))
    reach = max(one.tolerance, other.tolerance) * max(one.norm, other.norm) + floor
    return apart and apart / reach


def gaps(
    ours: Mapping[str, Sequence[Sketch]], theirs: Mapping[str, Sequence[Sketch]], floor: float = 0.0
) -> dict[str, float]:
    """For each name, the widest. Tensors of one name are compared in any order.

    `floor` is relative to the largest tensor. One that has become zero differs, however small it
    was: a gradient that does so was cut.
    """
    floor *= max((each.norm for group in ours.values() for each in group), default=0.0)

    def furthest(these: Sequence[Sketch], those: Sequence[Sketch]) -> float:
        nearest = (
            min((gap(a, b, floor) for b in those if bool(a) == bool(b)), default=math.inf)
            for a in these
        )
        return max(nearest)

    pairs = {name: (ours.get(name, ()), theirs.get(name, ())) for name in {**ours, **theirs}}
    return {
        name: max(furthest(a, b), furthest(b, a)) if len(a) == len(b) else math.inf
        for name, (a, b) in pairs.items()
    }
