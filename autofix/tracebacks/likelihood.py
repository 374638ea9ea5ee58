"""How well a hazard that reading found fits a failure. The weights are those of `search/`."""

from collections.abc import Sequence
from typing import NamedTuple

from autofix.hazard import Call, Hazard, Save
from autofix.optable import releases
from autofix.tracebacks import message, nodes
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.program import Line, Program, covers
from autofix.tracebacks.search import savers, shapes, tensors
from autofix.tracebacks.search.overwritten import AT_THE_SAVE, NOT_AT_THE_SAVE
from autofix.tracebacks.search.reach import CALLED, Reach

# Reading followed it to the line that failed; through every frame too, and assumed nothing on the
# way; to another backward pass.
AT_THE_FRAME, ON_THE_STACK, ELSEWHERE = 6.0, 12.0, 0.05
ALIKE = 0.6
"""For a hazard that the message neither points to nor rules out."""
CONDITIONAL = 0.7


class Account(NamedTuple):
    """A hazard as one entry point reached it."""

    hazard: Hazard
    script: str | None
    """The file of that entry point, if it is a script's top level."""


def weight(failure: Failure, reach: Reach, accounts: Sequence[Account]) -> float:
    return max(_weight(failure, reach, each) for each in accounts)


def fit(failure: Failure, program: Program, hazard: Hazard) -> float:
    """To the message, wherever the hazard is. 0 rules it out."""
    if (failure.kind, hazard.kind) == ("saved", "multi-view") and not failure.names_writer:
        # Old releases allowed the write, and the pieces share one version.
        return ALIKE if not nodes.may_save_result(failure.node or "") else 0.0
    if hazard.silent or hazard.kind != failure.kind:
        return 0.0
    if failure.kind != "saved":
        return 1.0
    return max((_fit(failure, program, hazard, save) for save in hazard.saves), default=ALIKE)


def _weight(failure: Failure, reach: Reach, account: Account) -> float:
    hazard, program = account.hazard, reach.program
    if (failure.at_write or failure.kind == "freed") and program.places:
        spans = hazard.write.span, *hazard.write.callers[-1:]
        is_there = any(covers(each, program.places[-1]) for each in spans)
        if not is_there or hazard.silent:
            return 0.0
        if hazard.kind == failure.kind:
            return ON_THE_STACK * (1 + all(_is_a_frame(program, e) for e in hazard.write.stack))
        is_refused = failure.at_write and hazard.kind not in ("saved", "stale-view", "freed")
        return AT_THE_FRAME / 2 * is_refused
    found = fit(failure, program, hazard)
    return found and found * _tie(failure, reach, account) * _doubt(reach, hazard)


def _doubt(reach: Reach, hazard: Hazard) -> float:
    """Reading may only have assumed that what is written is a tensor."""
    if not hazard.condition:
        return 1.0
    written = reach.site_at(hazard.effects.target)
    is_none = written is not None and tensors.is_used_as_no_tensor(reach.slicer, written)
    return tensors.NO_TENSOR if is_none else CONDITIONAL


def _tie(failure: Failure, reach: Reach, account: Account) -> float:
    """To the program that failed."""
    hazard, program, write = account.hazard, reach.program, account.hazard.write
    is_ours = account.script is None or account.script in program.files
    if program.places and is_ours and failure.kind == "saved" and hazard.backward is not None:
        if any(covers(hazard.backward, place) for place in program.places):
            if all(_is_a_frame(program, each) for each in hazard.backward_stack):
                return AT_THE_FRAME if hazard.condition else ON_THE_STACK
            return AT_THE_FRAME / 2
        if account.script is not None:
            return 0.0 if _comes_later(program, hazard) else ELSEWHERE
    if program.places and not is_ours:
        # Another script shows the hazard, and this one may use the same code in the same way.
        spans = [write.configured or write.span, *(save.span for save in hazard.saves[:1])]
        is_its_own = any(span.path == account.script for span in spans)
        if is_its_own and account.script not in reach.usage.imported:
            return 0.0
    stacks = write.stack, *(save.stack for save in hazard.saves[:1])
    calls = [stack[-1] for stack in stacks if stack and reach.index.project.owns(stack[-1].path)]
    if write.updates_weights and hazard.backward is not None and program.places:
        if not any(covers(hazard.backward, place) for place in program.places):
            return ELSEWHERE * min(map(reach.weight_of, calls), default=CALLED)
    # A layer's own code says little about who runs it, and the class that is built around it more.
    calls += [call for call in write.stack[:1] if call.function and is_ours]
    return 2 * min(map(reach.weight_of, calls), default=CALLED)


def _is_a_frame(program: Program, call: Call) -> bool:
    return any(Line(call.path, call.line) in place for place in program.places)


def _comes_later(program: Program, hazard: Hazard) -> bool:
    """Whether the script failed before it got to the write."""
    start = hazard.write.stack[0] if hazard.write.stack else None
    lines = [each.number for each in program.places[0] if start and each.path == start.path]
    return bool(start and lines and start.line > max(lines) and not hazard.carried)


def _fit(failure: Failure, program: Program, hazard: Hazard, save: Save) -> float:
    found = _node_fit(failure, hazard, save)
    if program.save_places:
        is_there = covers(save.span, program.save_places[-1])
        found = max(found, message.UNTOLD) * AT_THE_SAVE if is_there else found * NOT_AT_THE_SAVE
    if save.role == "input":
        found *= shapes.layer_rank_fit(failure, save.operation)
    if save.old_release and failure.names_writer:
        found *= savers.ON_OLD_RELEASES
    sizes = [each for each in save.sizes if each > 1]
    if failure.shape is None or not sizes:
        return found
    # The first size is that of the batch, and may equal any width.
    has_batch = save.role != "weight" and len(failure.shape) > 1
    if all(each in failure.shape[has_batch:] for each in sizes):
        return found * shapes.SAME_WIDTH
    if all(each in failure.shape for each in sizes):
        return found * (0.5 if len(sizes) == 1 else shapes.SAME_WIDTH)
    return found * shapes.OTHER_SHAPE


def _node_fit(failure: Failure, hazard: Hazard, save: Save) -> float:
    if failure.node is None:
        return 1.0
    if set(save.spared) >= set(releases.since(failure.oldest_release)):
        return 0.0
    if save.role == "output":
        is_in_place = save.configured is not None or save.written is not None
        if is_in_place and failure.expected_version == 0:
            return 0.0
        return message.result_fit(failure, save.operation, is_in_place)
    if hazard.write.updates_weights or save.role == "weight":
        return message.weight_fit(failure) and max(message.weight_fit(failure), ALIKE)
    if save.computed and not failure.node:
        return 0.0
    is_indirect = bool(hazard.aliases) or not hazard.effects.whole
    is_recorded = not hazard.effects.without_grad
    is_view = is_indirect or None
    saved = message.Input(hazard.write.operation, is_recorded, is_indirect, is_view, has_graph=None)
    # Reading reports the first write, and the node may be that of a later one.
    is_last = (failure.version or 1) - (failure.expected_version or 0) == 1
    return message.input_fit(failure, saved) or (0.0 if is_last else message.UNTOLD / 5)
