"""Whether two runs of a command computed the same losses, gradients and final state."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from autofix.portable.comparing.differences import differences
from autofix.portable.comparing.record import Record
from autofix.portable.comparing.sketches import Sketch
from autofix.portable.comparing.twins import aligned
from autofix.portable.comparing.values import Difference
from autofix.tracing.launcher import Run


@dataclass(frozen=True, slots=True)
class Agreement:
    change: str | None = None
    """What differs, such as "the loss of backward pass 2"."""
    repeatable: bool = True
    """False if the command does not repeat itself, so that not everything could be compared."""


def agreement(reference: Run, changed: Run, again: Callable[[], Run]) -> Agreement:
    """`again` repeats the reference. It is called only if there is a difference to account for."""
    repeatable = True
    for process in reference.records:
        found = next(_differences(process, reference, changed, again), None)
        if found is not None and found.weight != "unfit":
            return Agreement(found.label)
        repeatable &= found is None
    return Agreement(repeatable=repeatable)


def _differences(
    process: str, reference: Run, changed: Run, again: Callable[[], Run]
) -> Iterator[Difference]:
    expected = _record(reference, process)
    like_it = partial(aligned, expected)
    return differences(
        expected, like_it(_record(changed, process)), lambda: like_it(_record(again(), process))
    )


def _record(run: Run, process: str) -> Record[Sketch]:
    """A forked process cannot say that it has ended, but the command's status does."""
    found = run.records.get(process, Record())
    return found if run.failure or run.stopped else replace(found, has_ended=True)
