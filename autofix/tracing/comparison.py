"""Whether two runs of a command computed the same losses, gradients and final state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from autofix.portable.sketches import FLOOR, gaps
from autofix.probe.events import Readings
from autofix.tracing.launcher import Run

# A change counts if it is this many times the one between two runs of the same code.
_MARGIN = 100
# In tolerances, how far a command may differ from itself before it can show nothing.
_TOO_NOISY = 10


@dataclass(frozen=True, slots=True)
class Agreement:
    change: str | None = None
    """What differs, such as "the loss of backward pass 2"."""
    repeatable: bool = True
    """False if the command does not repeat itself, so that not everything could be compared."""


def agreement(reference: Run, changed: Run, again: Callable[[], Run]) -> Agreement:
    """`again` repeats the reference. It is called only if there is a difference to account for."""
    if not _first_change(reference, changed, reference).change:
        return Agreement()
    return _first_change(reference, changed, again())


def _first_change(reference: Run, changed: Run, control: Run) -> Agreement:
    repeatable = True
    for process, expected in reference.readings.items():
        actual, repeated = (run.readings.get(process, []) for run in (changed, control))
        noise, passes = 0.0, 0
        for position, wanted in enumerate(expected):
            passes += wanted.subject == "loss"
            if position >= len(actual) and (changed.failure or changed.stopped):
                break
            twin = _at(repeated, position, wanted)
            if wanted.subject == "state" and twin is not None:
                wanted = _steady_part(wanted, twin, noise)
            noise = max(noise, _distance(wanted, twin)[0])
            if noise > _TOO_NOISY:
                repeatable = False
                break
            distance, name = _distance(wanted, _at(actual, position, wanted))
            if distance > max(1, _MARGIN * noise):
                return Agreement(_described(wanted, name, passes))
    return Agreement(repeatable=repeatable)


def _at(readings: list[Readings], position: int, like: Readings) -> Readings | None:
    found = readings[position] if position < len(readings) else None
    return found if found is not None and found.subject == like.subject else None


def _steady_part(state: Readings, twin: Readings, noise: float) -> Readings:
    """Without what differs from run to run anyway, such as timings and `torch.empty`."""
    unsteady = {name for name, gap in _gaps(state, twin).items() if gap > max(1, noise)}
    return Readings("state", {n: each for n, each in state.values.items() if n not in unsteady})


def _distance(one: Readings, other: Readings | None) -> tuple[float, str]:
    """In tolerances, with the name of the tensor that is furthest off."""
    if other is None:
        return math.inf, ""
    return max(((gap, name) for name, gap in _gaps(one, other).items()), default=(0.0, ""))


def _gaps(one: Readings, other: Readings) -> dict[str, float]:
    found = gaps(one.values, other.values, FLOOR * (one.subject == "gradients"))
    # A fix may add a variable or remove one, but never a gradient.
    names = one.values.keys() & other.values.keys() if one.subject == "state" else found
    return {name: found[name] for name in names}


def _described(readings: Readings, name: str, passes: int) -> str:
    if readings.subject == "state":
        return f"the final value of {name}" if name else "the number of backward passes"
    return f"the {readings.subject} of backward pass {passes}"
