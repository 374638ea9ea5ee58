"""Choose the functions that a harness can call."""

from __future__ import annotations

import ast
from dataclasses import replace

from autofix.portable.protocol import Frame, Job
from autofix.portable.syntax.outline import holding
from autofix.portable.syntax.trees import FUNCTIONS, definition_named, parse

MAX_SAVES = 3


def spanning_frames(job: Job) -> list[tuple[Job, list[Frame]]]:
    """For each of a few saves, the job with that one first, and the frames that hold it too.

    The innermost frame comes first, and so does the save that lies closest to the write.
    """
    ways: dict[object, tuple[Job, list[Frame]]] = {}
    for save in [each for each in job.saves if each] or [()]:
        shared = _shared(job.write, save)[: job.deepest]
        frames = [each for each in reversed(shared) if _is_callable(job, each)]
        own = replace(job, saves=(save, *(s for s in job.saves if s != save))) if save else job
        if frames:
            ways.setdefault((frames[0], save[-1:]), (own, frames))
    return sorted(ways.values(), key=lambda way: -len(way[1]))[:MAX_SAVES]


def frame_at(job: Job, path: str, line: int) -> Frame | None:
    """Of the function around a line. One from the hazard's stacks knows more about its object."""
    around = holding(path, job.before[path], {line})
    found = next((each for each in around if isinstance(each.node, FUNCTIONS)), None)
    if found is None:
        return None
    function, owner = found.defines, (path, found.function) if found.function else None
    seen = (f for stack in job.saves for f in stack if (f.path, f.function) == (path, function))
    return next(seen, Frame(path, function, line, owner))


def _shared(write: tuple[Frame, ...], save: tuple[Frame, ...]) -> list[Frame]:
    """The write's frames that hold the save, in the objects that the save was seen in."""
    if not save:
        return list(write)
    # The two may have been reached from different entry points.
    functions = [(each.path, each.function) for each in save]
    start = next((n for n, f in enumerate(write) if (f.path, f.function) in functions), None)
    if start is None:
        return []
    shared = list(write[:start])
    offset = functions.index((write[start].path, write[start].function))
    for own, other in zip(write[start:], save[offset:]):
        if (own.path, own.function) != (other.path, other.function):
            break
        shared.append(replace(own, owner=other.owner, constructor=other.constructor))
        if (own.line, own.callee) != (other.line, other.callee):  # One line can make two calls.
            break
    return shared


def _is_callable(job: Job, frame: Frame) -> bool:
    if not frame.function or frame.path not in job.before:
        return False
    tree = parse(frame.path, job.before[frame.path].code)
    return isinstance(definition_named(tree, frame.function), ast.FunctionDef)
