"""Give each call its own random numbers, so that moving or repeating one changes no other's."""

from __future__ import annotations

import random
import sys
import zlib
from collections import Counter
from typing import Any, Callable

import torch

from autofix.worker.training.flow import LoopRuntime
from autofix.worker.training.plan import Site


class Noise:
    def __init__(self, flow: LoopRuntime) -> None:
        self._flow = flow
        self._counts: Counter[Site] = Counter()
        self.site: Site = ()

    def next_seed(self) -> int:
        plan, site = self._flow.plan, self.site
        self._counts[site] += 1
        if plan.varied is None:
            is_fresh = not site or site[-1][0] not in plan.repeated
        else:
            is_fresh = site in plan.varied
        key = (plan.seed, site, self._counts[site]) if is_fresh else plan.seed
        return zlib.crc32(repr(key).encode())

    def drew(self, in_layer: bool = False) -> None:
        trace = self._flow.trace
        trace.draws.append(self.site)
        if self._flow.recorder.has_started:
            trace.late_draws[self.site] = in_layer

    def seeded(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call what may draw from torch's, NumPy's or Python's generator."""
        seed, generator = self.next_seed(), kwargs.get("generator")
        own = generator if isinstance(generator, torch.Generator) else torch.default_generator
        state = own.manual_seed(seed).get_state()
        is_other = _seed_other(getattr(function, "__self__", None), seed)
        draws = len(self._flow.trace.draws)
        result = function(*args, **kwargs)
        is_torch = len(self._flow.trace.draws) == draws and not torch.equal(state, own.get_state())
        if is_other or is_torch:
            is_dropout = "dropout" in getattr(function, "__name__", "")
            self.drew(is_dropout or isinstance(function, torch.nn.Module))
        # What encloses this call goes on from a state that owes nothing to its draws.
        own.set_state(state)
        return result


def _seed_other(owner: Any, seed: int) -> bool:
    numpy = sys.modules.get("numpy.random")
    if isinstance(owner, random.Random) or (numpy and isinstance(owner, numpy.RandomState)):
        owner.seed(seed)
    elif numpy and isinstance(owner, numpy.Generator):
        owner.bit_generator.state = type(owner.bit_generator)(seed).state
    else:
        return False
    return True
