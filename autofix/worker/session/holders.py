"""Who else holds the memory at a write: a caller, an array, or a branch not taken."""

from __future__ import annotations

import types
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from autofix.portable.protocol import Argument, Job, Text
from autofix.portable.recording.names import stack
from autofix.portable.syntax.outline import holding
from autofix.portable.syntax.trees import (
    DEFINITIONS,
    FUNCTIONS,
    Place,
    parse,
    spans,
    statements,
)
from autofix.portable.syntax.uses import Read, reads_after
from autofix.worker.session.results import RunFacts
from autofix.worker.session.writes import memory_of, tensors_in
from autofix.worker.stubs.marks import marked

_MAX_CALLS = 32


@dataclass(frozen=True)
class WatchedScope:
    """A function or script that holds a write or a change."""

    path: str
    name: str
    """Empty for a script."""
    reads: tuple[Read, ...]
    """Of the statements after those."""


def watched_scopes(job: Job, texts: Mapping[str, Text]) -> dict[Place, WatchedScope]:
    """For the first line of each statement in one."""
    found = {}
    for path, text in texts.items():
        changed = {line for file, line in job.changed if file == path}
        wanted = changed | {frame.line for frame in job.write if frame.path == path}
        functions = (s for s in holding(path, text, wanted) if isinstance(s.node, FUNCTIONS))
        bodies: list[tuple[str, Any]] = [(each.defines, each.node) for each in functions]
        if any(each.path == path and not each.function for each in job.write[:1]):
            bodies.insert(0, ("", parse(path, text.code)))
        for name, node in bodies:
            own = [s for s in statements(node.body) if not isinstance(s, DEFINITIONS)]
            if any(spans(each, text.lines, wanted) for each in own):
                reads = (
                    n for n in reads_after(node.body, text.lines, wanted) if n.line not in changed
                )
                places = ((path, text.lines[each.lineno - 1]) for each in own)
                found.update(dict.fromkeys(places, WatchedScope(path, name, tuple(reads))))
    return found


class Holders:
    def __init__(self, scopes: Mapping[Place, WatchedScope], facts: RunFacts) -> None:
        self._scopes, self._facts = scopes, facts
        # The tensors stay alive, so that no other memory gets their addresses.
        self._arguments: dict[types.FrameType, list[tuple[Argument, torch.Tensor]]] = {}
        self._arrays: list[tuple[weakref.ref[Any], int | None, Place]] = []
        self._last_calls: dict[WatchedScope, types.FrameType] = {}

    def reached(self, place: Place, frame: types.FrameType) -> None:
        scope = self._scopes.get(place)
        if scope is None or frame in self._arguments:
            return
        if not scope.name:
            if frame.f_globals.get("__name__") == "__main__":
                self._last_calls[scope] = frame
            return
        self._facts.entry = self._facts.entry or (scope.path, scope.name)
        self._last_calls[scope] = frame
        code, variables = frame.f_code, frame.f_locals
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._arguments[frame] = [
            (Argument(scope.path, scope.name, name), marked(tensor))
            for name in names
            if name not in ("self", "cls")
            for tensor in tensors_in(variables.get(name))
        ]
        if len(self._arguments) > _MAX_CALLS:
            del self._arguments[next(n for n in self._arguments if n not in set(stack()))]

    def note_array(self, array: Any, source: torch.Tensor, place: Place) -> None:
        self._arrays = [each for each in self._arrays if each[0]() is not None]
        self._arrays.append((weakref.ref(array), memory_of(source), place))

    def note_write(self, target: torch.Tensor) -> None:
        memory = memory_of(target)
        shared = (
            place for array, own, place in self._arrays if own == memory and array() is not None
        )
        self._facts.written_arrays.update(shared)
        for frame in stack() if self._arguments else ():
            for argument, tensor in self._arguments.get(frame, ()):
                if memory_of(tensor) == memory:
                    self._facts.written_arguments.add(argument)

    def unread(self, ran: set[Place]) -> Iterator[tuple[str, Any]]:
        """The variables, as their functions left them, that a branch not taken would read."""
        for scope, frame in self._last_calls.items():
            variables = frame.f_locals
            for line, name, is_sure, bound_on in scope.reads:
                is_current = name in variables and (not bound_on or (scope.path, bound_on) in ran)
                if is_current and not (is_sure and (scope.path, line) in ran):
                    yield f"for line {line}, which did not read it here, `{name}`", variables[name]
