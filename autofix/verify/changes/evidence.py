"""Whether the runs on which two versions agreed bear out a change, and if not, why."""

from collections.abc import Sequence

from autofix.portable.protocol import Answer, Coverage
from autofix.verify.changes.change import Change, Needs

_BY_HAND = "check it, or take it out of the fix"


def doubt_about(change: Change, answers: Sequence[Answer]) -> str | None:
    """Words to follow the change's place. `answers` are the verified ones."""
    if change.needs is Needs.PROOF:
        return f"{change.what}, and no example made that matter; {_BY_HAND}"
    runs = [each.coverage for each in _running(change, answers)]
    if any(_bears_out(each, change) for each in runs):
        return None
    if change.needs is Needs.REAL_TENSORS:
        return (
            f"{change.what}, and code that could not run may keep the tensor or change its dtype; "
            "pass --run"
        )
    if change.needs is Needs.SAME_GRAPH and not all(each.has_same_graph for each in runs):
        return f"{change.what}, and no gradient showed whether that cuts the graph; {_BY_HAND}"
    if rounds := max((each.loops_cut_at or 0 for each in runs), default=0):
        return f"{change.what}, and loops were cut short after {rounds} rounds; {_BY_HAND}"
    return f"{change.what}, and it ran only on generated inputs; pass --run, or check it"


def _running(change: Change, answers: Sequence[Answer]) -> Sequence[Answer]:
    """Those that ran it. A line that only moved is not watched, and then all count."""
    places = {(change.path, row) for row in change.rows}
    ran = [n for n in answers if not places.isdisjoint([*n.ran_after, *n.ran_before])]
    return ran or answers


def _bears_out(run: Coverage, change: Change) -> bool:
    has_whole_loops = run.loops_cut_at is None
    is_whole_script = has_whole_loops and run.is_the_script
    if change.needs is Needs.REAL_TENSORS:
        return not run.has_stubs
    if change.needs is not Needs.SAME_GRAPH:
        return has_whole_loops if change.needs is Needs.WHOLE_LOOPS else is_whole_script
    is_update = any((change.path, row) in run.refused for row in change.updates)
    # A buffer that autograd refused to fill needs no gradient of its own.
    is_buffer = change.cut is not None and change.cut.kind == "requires_grad" and bool(run.refused)
    return run.has_same_graph and (is_whole_script or is_update or (is_buffer and has_whole_loops))
