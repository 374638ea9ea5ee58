"""The parameters and other leaves of a run, each under a key."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Iterator

import torch
from torch.nn.parameter import UninitializedParameter


@dataclass(eq=False)
class Weight:
    key: str
    tensor: torch.Tensor
    was_looked_up: bool = False
    """Among the variables, for a name."""

    # Of a training loop.
    value: torch.Tensor | None = None
    """As last seen. None until training has started."""
    earlier: list[torch.Tensor] = field(default_factory=list)
    """A sample of each of its last values."""
    read_stale: list[torch.Tensor] = field(default_factory=list)
    """The values that backward passes read after they had been overwritten."""
    by_hand: torch.Tensor | None = None
    updates: int = 0
    changes: int = 0
    """By hand or by an optimizer."""
    restorations: int = 0
    sources: list[int] = field(default_factory=list)
    """The backward passes that its gradient comes from."""


class Weights:
    def __init__(self) -> None:
        self._all: dict[int, Weight] = {}
        self._made: Counter[bool] = Counter()
        self._names: Counter[str] = Counter()

    def __iter__(self) -> Iterator[Weight]:
        ready = (w for w in self._all.values() if not isinstance(w.tensor, UninitializedParameter))
        return iter(list(ready))

    def __len__(self) -> int:
        return len(self._all)

    def add(self, tensor: torch.Tensor) -> Weight:
        """Parameters are numbered apart, so that their keys do not depend on the other leaves."""
        if id(tensor) not in self._all:
            is_parameter = isinstance(tensor, torch.nn.Parameter)
            self._made[is_parameter] += 1
            key = f"{'parameter' if is_parameter else 'tensor'} {self._made[is_parameter]}"
            self._all[id(tensor)] = Weight(key, tensor)
        return self._all[id(tensor)]

    def drop(self, weight: Weight) -> None:
        del self._all[id(weight.tensor)]

    def get(self, tensor: object) -> Weight | None:
        return self._all.get(id(tensor))

    def behind(self, tensor: torch.Tensor) -> Weight | None:
        """The weight that it is, or that it is a view of."""
        return self.get(tensor) or self.get(tensor._base)

    def unique(self, name: str) -> str:
        """A variable may hold one weight after another."""
        self._names[name] += 1
        return name if self._names[name] == 1 else f"{name} ({self._names[name]})"
