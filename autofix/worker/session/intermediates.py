"""Compare what two runs computed on the way.

A term with a weight of zero hides a wrong value, or a cut graph, from every result and gradient.
"""

from __future__ import annotations

import gc
import itertools
import math
import os
import types
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

import torch
from torch.nn.parameter import is_lazy

from autofix.portable.comparing.sketches import Sketch
from autofix.portable.recording.sketching import sketch
from autofix.portable.recording.state import Walk
from autofix.worker.session.interception import unseen

_MAX_VALUES, _MAX_OBJECTS = 5000, 200_000
# Rounding errors grow along the way, and no later sum averages them out.
_SLACK, _FLOOR = 5, 4e-6


class Intermediate(NamedTuple):
    line: int
    shape: tuple[int, ...]
    sketch: Sketch

    def order(self) -> tuple[tuple[int, ...], float]:
        """By a sum in which no two positions count the same."""
        return self.shape, sum(n * each for n, each in enumerate(self.sketch.projections, 1))

    def differs_from(self, other: Intermediate) -> bool:
        floor = _FLOOR * math.prod(self.shape) ** 0.5
        return self.sketch.gap(other.sketch, floor) > _SLACK


class Intermediates:
    def __init__(self) -> None:
        self.values: dict[tuple[str, str], list[Intermediate]] = defaultdict(list)
        """By file and operation."""
        self.held: list[tuple[Intermediate, bool]] = []
        """Each tensor that the results lead to in any way, and whether they name it."""
        self.variables: dict[str, list[tuple[Intermediate, bool]]] = {}
        """For each global, the tensors that it leads to, and whether the bug wrote to each."""
        self._count = 0

    def note_result(self, place: tuple[str, int], name: str, result: Any) -> None:
        if not isinstance(result, torch.Tensor) or self._count >= _MAX_VALUES:
            return
        with unseen():
            if not _is_plain(result):
                return
            value = _intermediate(result, place[1])
        self._count += 1
        self.values[place[0], name if name.endswith("__") else name.rstrip("_")].append(value)

    def note_held(self, roots: Iterable[Any], named: Iterable[Any]) -> None:
        known = set(map(id, named))
        for each in itertools.islice(filter(_is_plain, _reachable(roots, known)), _MAX_VALUES):
            self.held.append((_intermediate(each), id(each) in known))

    def note_variables(
        self, variables: Iterable[tuple[str, Any]], was_written: Callable[[torch.Tensor], bool]
    ) -> None:
        for name, value in variables:
            # The project's code may store a tensor in the module of another package.
            roots = vars(value).values() if type(value) is types.ModuleType else [value]
            found = itertools.islice(filter(_is_plain, _reachable(roots, ())), _MAX_VALUES)
            self.variables[name] = [(_intermediate(each), was_written(each)) for each in found]


def _intermediate(tensor: torch.Tensor, line: int = 0) -> Intermediate:
    return Intermediate(line, tuple(tensor.shape), sketch(tensor))


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout == torch.strided and not tensor.is_meta and not is_lazy(tensor)
    return is_dense and tensor.is_floating_point()


def _reachable(roots: Iterable[Any], known: Collection[int]) -> Iterator[torch.Tensor]:
    """By Python's own references, which also lead through sets, queues and private state."""
    pending = list(roots)
    seen = set(map(id, pending))
    for value in itertools.islice(pending, _MAX_OBJECTS):
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            yield value
        elif kind.__name__ == "ndarray" and value.dtype.kind == "f" and id(value) not in known:
            yield torch.as_tensor(value.astype("float64")).to(torch.get_default_dtype())
        parts = _referents(value)
        fresh = {id(each): each for each in parts if id(each) not in seen}
        seen.update(fresh)
        pending += fresh.values()


def _referents(value: Any) -> list[Any]:
    """Without modules and what leads to them, and so to all that Python has loaded."""
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return [vars(value), None if value.requires_grad else value.grad]
    if kind is types.FunctionType:
        own = [value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
        return own if Walk.is_users(value) else []
    if issubclass(kind, type):
        members = vars(value).values()
        return [each for each in members if Walk.is_users(value) or type(each) is torch.Tensor]
    if kind is ContextVar:
        return [value.get(None)]
    if kind.__name__ == "ndarray":
        return list(value.flat) if value.dtype.hasobject else []
    is_ours = str(kind.__module__).startswith("autofix.")
    return (
        []
        if is_ours or issubclass(kind, (*Walk.opaque, types.FrameType))
        else gc.get_referents(value)
    )


def holds_another_value(expected: Intermediates, actual: Intermediates) -> bool:
    """Whether the fixed code keeps a tensor out of view that the original has nowhere."""
    unnamed = (value for value, is_named in actual.held if not is_named)
    return any(all(each.differs_from(other) for other, _ in expected.held) for each in unnamed)


def loses_a_write(expected: Intermediates, actual: Intermediates) -> bool:
    """Whether a global leads to what the bug overwrote, and in the fixed code to no such value."""
    return any(
        was_written and all(value.differs_from(other) for other, _ in actual.variables[name])
        for name, held in expected.variables.items()
        if actual.variables.get(name)
        for value, was_written in held
    )


def first_difference(
    expected: Intermediates,
    actual: Intermediates,
    changed: Collection[tuple[str, int]],
    moved_calls: Collection[str],
) -> tuple[str, int] | None:
    """An unchanged line that computes another value, or a changed one where `moved_calls` do."""
    ours, theirs = (_by_line(each.values, changed, moved_calls) for each in (expected, actual))
    found = []
    for key, wanted in ours.items():
        got = theirs.get(key, [])
        if Counter(n.shape for n in wanted) == Counter(n.shape for n in got):
            # Statements may have changed places.
            pairs = zip(sorted(wanted, key=Intermediate.order), sorted(got, key=Intermediate.order))
            found += [(key[0], b.line) for a, b in pairs if a.differs_from(b)]
    return min(found, key=lambda each: (os.path.basename(each[0]), each[1]), default=None)


def _by_line(
    values: Mapping[tuple[str, str], list[Intermediate]],
    changed: Collection[tuple[str, int]],
    moved_calls: Collection[str],
) -> dict[tuple[str, str, int], list[Intermediate]]:
    """The changed lines of a file count as one."""
    found = defaultdict(list)
    for (path, name), own in values.items():
        for value in own:
            if (path, value.line) not in changed:
                found[path, name, value.line].append(value)
            elif name in moved_calls:
                found[path, name, 0].append(value)
    return found
