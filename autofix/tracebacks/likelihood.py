"""How well a hazard fits a failure, in points. None means that it cannot be the cause."""

from collections.abc import Sequence
from typing import NamedTuple

from autofix.hazard import Call, Hazard, Save
from autofix.optable import releases
from autofix.tracebacks import nodes
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.program import Line, Program, covers

# How a hazard is tied to the program that failed.
AT_THE_FRAME, USED, POSSIBLE = 6, 2, 0
# How its saved tensor fits the one that the error describes.
AT_THE_SAVE, NAMED, ALIKE, UNTOLD = 6, 4, 2, 0
# Below this, a hazard explains nothing.
ENOUGH = 2


class Account(NamedTuple):
    """A hazard as one entry point reached it."""

    hazard: Hazard
    script: str | None
    """The file of that entry point, if it is a script's top level."""


def points(failure: Failure, program: Program, accounts: Sequence[Account]) -> int | None:
    scores = (_points(failure, program, each) for each in accounts)
    return max((each for each in scores if each is not None and each >= ENOUGH), default=None)


def _points(failure: Failure, program: Program, account: Account) -> int | None:
    hazard = account.hazard
    if hazard.silent or (hazard.kind == "saved") != (failure.kind == "saved"):
        return None
    if failure.at_write and program.places:
        spans = hazard.write.span, *hazard.write.callers[-1:]
        is_there = hazard.kind != "stale-view" and any(covers(s, program.places[-1]) for s in spans)
        return AT_THE_FRAME + NAMED * (hazard.kind == failure.kind) if is_there else None
    tie = _tie(failure, program, account)
    if tie is None or hazard.kind != failure.kind:
        return None
    fits = [_fit(failure, program, hazard, save) for save in hazard.saves] or [ALIKE]
    fit = max((each for each in fits if each is not None), default=None)
    return None if fit is None else tie + fit


def _tie(failure: Failure, program: Program, account: Account) -> int | None:
    hazard = account.hazard
    write = hazard.write
    is_top_level = not write.stack or not write.stack[-1].function
    if not program.places:
        return USED if not program.is_elsewhere else None if is_top_level else POSSIBLE
    is_ours = account.script is None or account.script in program.files
    if is_ours and failure.kind == "saved" and hazard.backward is not None:
        if any(covers(hazard.backward, place) for place in program.places):
            return AT_THE_FRAME + all(_is_a_frame(program, each) for each in hazard.backward_stack)
        if account.script is not None:
            is_suspect = all(save.assumed for save in hazard.saves)
            return None if is_suspect or _comes_later(program, hazard) else POSSIBLE
    if is_top_level and not write.configured:
        return USED if write.span.path in program.files else None
    if not is_ours and account.script not in program.imported:
        # Another script shows the hazard, and this one may use the same code in the same way.
        spans = [write.configured or write.span, *(save.span for save in hazard.saves[:1])]
        if any(span.path == account.script for span in spans):
            return None
    units = {(c.path, c.owner[1] if c.owner else c.function.partition(".")[0]) for c in write.stack}
    inner = [(path, name) for path, name in units if is_ours or (name and path != account.script)]
    if inner and all(p in program.imported and (not n or program.uses(n)) for p, n in inner):
        return USED
    can_be_picked = program.picks_by_name and write.span.path in program.imported
    return POSSIBLE if can_be_picked or program.loads_by_name else None


def _is_a_frame(program: Program, call: Call) -> bool:
    return any(Line(call.path, call.line) in place for place in program.places)


def _comes_later(program: Program, hazard: Hazard) -> bool:
    """Whether the script failed before it got to the write."""
    start = hazard.write.stack[0] if hazard.write.stack else None
    lines = [each.number for each in program.places[0] if start and each.path == start.path]
    return bool(start and lines and start.line > max(lines) and not hazard.carried)


def _fit(failure: Failure, program: Program, hazard: Hazard, save: Save) -> int | None:
    fit = _node_fit(failure, hazard, save)
    if program.save_places:
        if covers(save.span, program.save_places[-1]):
            fit = (fit or UNTOLD) + AT_THE_SAVE
        elif fit is not None:
            fit -= AT_THE_SAVE
    # Indices and masks are seldom overwritten, so such an error needs no more evidence.
    if fit is None or (save.assumed and fit < (ALIKE if _is_discrete(failure) else NAMED)):
        return None
    if failure.shape is not None and (sizes := [each for each in save.sizes if each > 1]):
        if all(each in failure.shape for each in sizes):
            return fit + 1
        if save.assumed:  # Unknown code may change the width.
            return fit
        # An operation may save a reshaped view of its input.
        return fit - NAMED if save.role == "input" else None
    return fit


def _is_discrete(failure: Failure) -> bool:
    return any(kind in failure.tensor_type for kind in ("Long", "Int", "Bool", "Byte"))


def _node_fit(failure: Failure, hazard: Hazard, save: Save) -> int | None:
    if failure.node is None:
        return UNTOLD
    if set(save.spared) >= set(releases.since(failure.oldest_release)):
        return None
    node = nodes.key(failure.node)
    if save.role == "output":
        return _result_fit(failure, node, save)
    if hazard.write.updates_weights or save.role == "weight":
        if _is_discrete(failure):
            return None
        return NAMED if not node or node in nodes.VIEWS else None
    if not node:
        return None if save.computed else ALIKE + 1
    if node in nodes.keys_of(hazard.write.operation):
        return NAMED
    is_indirect = bool(hazard.aliases) or not hazard.effects.whole
    if node in nodes.VIEWS or (node in nodes.SLICE_WRITES and is_indirect):
        return ALIKE + bool(hazard.aliases)
    # The node may be that of a later write, or that which made the tensor.
    is_last = failure.version is not None and failure.version - 1 == failure.expected_version
    is_recorded = not hazard.effects.without_grad and not hazard.aliases
    return None if failure.names_writer and is_last and is_recorded else UNTOLD


def _result_fit(failure: Failure, node: str, save: Save) -> int | None:
    """A saved result is named after its saver, and is at version 0 unless that is in-place."""
    own = nodes.keys_of(save.operation)
    if not any(node == each or node == f"linalg{each}" for each in own):
        return None if nodes.RESULT_SAVERS.issuperset(own) else UNTOLD
    if save.assumed or failure.expected_version is None:
        return NAMED
    in_place = save.configured is not None or save.written is not None
    if in_place and not failure.expected_version:
        return None
    return NAMED if in_place == bool(failure.expected_version) else ALIKE
