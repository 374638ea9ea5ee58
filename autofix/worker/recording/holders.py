"""Who else holds the memory at a write: a caller, or a variable for a branch not taken."""

from __future__ import annotations

import ast
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from autofix.portable.protocol import Argument, Job, Text
from autofix.worker.recording.results import Place, RunFacts
from autofix.worker.recording.writes import memory_of, tensors_in
from autofix.worker.syntax.trees import DEFINITIONS, blocks, parse

_METADATA = frozenset(
    "shape size dim ndim numel dtype device is_cuda requires_grad new_zeros new_ones new_full "
    "new_tensor new_empty".split()
)
_READ_NO_VALUE = ("len", "isinstance", "type", "_like")
_MAX_CALLS = 32


class Read(NamedTuple):
    line: int
    name: str
    is_sure: bool
    """No test within the statement can skip it."""
    bound_on: int
    """The line that set the variable last, if that follows the write."""


@dataclass(frozen=True)
class Outline:
    """A function or script that holds a write or a change."""

    path: str
    name: str
    """Empty for a script."""
    reads: tuple[Read, ...]
    """Of the statements after those."""


def outlines(job: Job, texts: Mapping[str, Text]) -> dict[Place, Outline]:
    """For the first line of each statement in one."""
    found = {}
    for path, text in texts.items():
        changed = {line for file, line in job.changed if file == path}
        wanted = changed | {frame.line for frame in job.write if frame.path == path}
        tree = parse(path, text.code if wanted else "")
        is_script = any(each.path == path and not each.function for each in job.write[:1])
        for name, scope in [("", tree)] * is_script + list(_functions(tree, "")):
            after = _followers(scope.body, text.lines, wanted)
            if after is not None:
                reads = [each for each in _reads(after, text.lines, {}) if each.line not in changed]
                outline = Outline(path, name, tuple(reads))
                found.update({(path, text.lines[s.lineno - 1]): outline for s in _all(scope.body)})
    return found


def _functions(parent: ast.AST, prefix: str) -> Iterator[tuple[str, Any]]:
    for node in ast.iter_child_nodes(parent):
        if isinstance(node, DEFINITIONS):
            if not isinstance(node, ast.ClassDef):
                yield prefix + node.name, node
            yield from _functions(node, f"{prefix}{node.name}.")
        elif not isinstance(node, ast.expr):
            yield from _functions(node, prefix)


def _all(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if not isinstance(statement, DEFINITIONS):
            yield statement
            for owner, name in blocks(statement):
                yield from _all(getattr(owner, name))


def _followers(body: list[ast.stmt], lines: list[int], wanted: set[int]) -> list[ast.stmt] | None:
    """The statements that can run after one of the wanted lines. None if it has none of those."""
    for position, statement in enumerate(body):
        own = lines[statement.lineno - 1 : statement.end_lineno]
        if not isinstance(statement, DEFINITIONS) and not wanted.isdisjoint(own):
            inner = [getattr(owner, name) for owner, name in blocks(statement)]
            found = [s for each in inner for s in _followers(each, lines, wanted) or ()]
            return found + body[position + 1 :]
    return None


def _reads(body: list[ast.stmt], lines: list[int], bound: dict[str, int]) -> Iterator[Read]:
    for statement in (each for each in body if not isinstance(each, DEFINITIONS)):
        line = lines[statement.lineno - 1]
        own = [n for n in ast.iter_child_nodes(statement) if isinstance(n, ast.expr)]
        for name, is_sure in (each for node in own for each in value_reads(node)):
            yield Read(line, name, is_sure, bound.get(name, 0))
        names = [n for node in own for n in ast.walk(node) if isinstance(n, ast.Name)]
        bound.update({each.id: line for each in names if isinstance(each.ctx, ast.Store)})
        for owner, block in blocks(statement):
            yield from _reads(getattr(owner, block), lines, dict(bound))
        if isinstance(statement, (ast.Return, ast.Raise)):
            return


def value_reads(node: ast.AST, is_sure: bool = True) -> Iterator[tuple[str, bool]]:
    """The variables whose values it reads, each with whether no test can skip that."""
    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
        yield node.id, is_sure
    if isinstance(node, ast.Attribute) and node.attr in _METADATA:
        return
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot)):
        return
    if isinstance(node, ast.Call):
        callee = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        if callee in _READ_NO_VALUE or callee.endswith(_READ_NO_VALUE[-1]):
            return
    for position, child in enumerate(ast.iter_child_nodes(node)):
        may_skip = isinstance(node, ast.IfExp) and position > 0
        may_skip |= isinstance(node, ast.BoolOp) and position > 1
        yield from value_reads(child, is_sure and not may_skip)


class Holders:
    def __init__(self, outlines: Mapping[Place, Outline], facts: RunFacts) -> None:
        self._outlines, self._facts = outlines, facts
        # The tensors stay alive, so that no other memory gets their addresses.
        self._arguments: dict[types.FrameType, list[tuple[Argument, torch.Tensor]]] = {}
        self._last_calls: dict[Outline, types.FrameType] = {}

    def reached(self, place: Place, frame: types.FrameType) -> None:
        outline = self._outlines.get(place)
        if outline is None or frame in self._arguments:
            return
        if not outline.name:
            if frame.f_globals.get("__name__") == "__main__":
                self._last_calls[outline] = frame
            return
        self._facts.entry = self._facts.entry or (outline.path, outline.name)
        self._last_calls[outline] = frame
        code, variables = frame.f_code, frame.f_locals
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        self._arguments[frame] = [
            (Argument(outline.path, outline.name, name), tensor)
            for name in names
            if name not in ("self", "cls")
            for tensor in tensors_in(variables.get(name))
        ]
        if len(self._arguments) > _MAX_CALLS:
            del self._arguments[next(n for n in self._arguments if n not in set(_stack(frame)))]

    def note_write(self, target: torch.Tensor, innermost: types.FrameType) -> None:
        memory = memory_of(target)
        for frame in _stack(innermost) if self._arguments else ():
            for argument, tensor in self._arguments.get(frame, ()):
                if memory_of(tensor) == memory:
                    self._facts.written_arguments.add(argument)

    def unread(self, ran: set[Place]) -> Iterator[tuple[str, Any]]:
        """The variables, as their functions left them, that a branch not taken would read."""
        for outline, frame in self._last_calls.items():
            variables = frame.f_locals
            for line, name, is_sure, bound_on in outline.reads:
                is_current = name in variables and (not bound_on or (outline.path, bound_on) in ran)
                if is_current and not (is_sure and (outline.path, line) in ran):
                    yield f"for line {line}, which did not read it here, `{name}`", variables[name]


def _stack(frame: types.FrameType | None) -> Iterator[types.FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
