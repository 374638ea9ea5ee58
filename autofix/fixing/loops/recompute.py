"""`recompute`: run the statements that the loss depends on once the weights are updated."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autofix.analysis import guesses
from autofix.analysis.domain.graph import Node, ancestors
from autofix.analysis.training import gradients
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import Execution
from autofix.fixing.loops.dataflow import facts_of, flow_of
from autofix.fixing.loops.deployment import Deployment
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.methods import call_edits
from autofix.fixing.loops.move import LayoutOf, Move, Obstacle, Proposals, listed
from autofix.fixing.loops.preconditions import may_be_invalidated
from autofix.fixing.loops.reorder import update_name
from autofix.fixing.loops.slices import slice_edits
from autofix.portable.syntax.paths import overlap


def moves(clash: Clash, layout_of: LayoutOf, deployment: Deployment, was_run: bool) -> Proposals:
    """`was_run`: a run has shown which statements use the updated weights."""
    for each in (clash, *(clash.in_callees() if clash.loop is None else ())):
        yield from _moves(each, layout_of, deployment, was_run)


def _moves(clash: Clash, layout_of: LayoutOf, deployment: Deployment, was_run: bool) -> Proposals:
    update, backward = clash.parting
    layout = layout_of(update.module.path)
    if update.frame is not backward.frame or update is backward or not clash.stale:
        return
    causes = {clash.cause(each) for each in clash.stale}
    if "outside" in causes:
        yield from _into_the_loop(clash, layout)
        return
    if clash.is_freed and clash.loop is not None:
        return  # It belongs after the step, with which a retained graph would clash.
    if causes == {"carried"}:
        yield from _refreshed(clash, layout)
    needed = _unaveraged(clash) if deployment.ranks else frozenset()
    for renewed in dict.fromkeys([needed if was_run else needed | _doubtful(clash), needed]):
        yield from _after_the_updates(replace(clash, renewed=renewed), layout)


def _unaveraged(clash: Clash) -> frozenset[Node]:
    """The forward passes that have to run again for this backward pass to be averaged."""
    found = gradients.unaveraged(clash.trace)
    return frozenset().union(*(each.uses for each in found if each.backward is clash.backward))


def _doubtful(clash: Clash) -> frozenset[Node]:
    """The passes through unresolved code, which may share weights with what was updated."""
    found = (
        c for each in clash.updates for c in may_be_invalidated(clash.trace, each, clash.backward)
    )
    return frozenset().union(*(each.nodes for each in found)) & ancestors(clash.backward.starts)


def _into_the_loop(clash: Clash, layout: Layout) -> Proposals:
    for each in clash.stale:
        if guesses.REFERENCE_NAME.search(each.text):
            origin = clash.origin(each) or clash.backward.at
            reason = f"the loss compares with {listed([each.text])}, which has to keep its value"
            yield Obstacle(origin.module.path, origin.statement, reason)
            return
    title = f"compute {listed([each.text for each in clash.stale])} inside the loop"
    training = "each step sees the current weights, and trains the layers behind it too"
    yield _at(clash, layout, _first_use(clash), False, title, training)


def _after_the_updates(clash: Clash, layout: Layout) -> Proposals:
    title = f"compute {listed([each.text for each in clash.stale])} after {update_name(clash)}"
    training = "the later loss sees the updated weights, as in alternating training"
    if clash.is_freed:
        training = "the later loss gets a forward pass of its own, at the current weights"
    for place, is_after in _places_after_updates(clash, layout):
        yield (found := _at(clash, layout, place, is_after, title, training))
        if isinstance(found, Move):
            return


def _at(
    clash: Clash, layout: Layout, place: Execution, is_after: bool, title: str, training: str
) -> Move | Obstacle:
    try:
        where = clash, layout, place, is_after
        elsewhere = (clash.origin(each) for each in clash.stale)
        is_apart = all(
            each and place.frame not in (e.frame for e in each.chain()) for each in elsewhere
        )
        edits = (call_edits(*where) if is_apart else ()) or slice_edits(*where)
        return Move("recompute", title, training, edits)
    except Obstacle as obstacle:
        return obstacle


def _first_use(clash: Clash) -> Execution:
    """The first statement of the loop's body that leads from the stale tensor to the loss."""
    later = clash.parting[1]
    own = (each for user in clash.users for each in user.chain() if each.parent is clash.loop)
    return min((each for each in own if each.loops == later.loops), key=lambda each: each.begin)


def _places_after_updates(clash: Clash, layout: Layout) -> Iterator[tuple[Execution, bool]]:
    """Statements to insert before, or after. The best is where the later update begins."""
    first, backward = clash.parting
    partings = (clash.parting_from(each)[0] for each in clash.updates)
    last = max((e for e in partings if e.loops == first.loops), key=lambda each: each.end)
    if clash.loop is not None:
        yield last, True
        return
    siblings = [
        each
        for each in clash.trace.executions
        if each.parent is last.parent and last.end < each.begin <= backward.begin
    ]
    users = {each for user in clash.users for each in user.chain()}
    siblings = siblings[: next(n for n, each in enumerate(siblings) if each in users) + 1]
    begin = len(siblings) - 1
    while begin and facts_of(siblings[begin - 1].statement, clash.trace).kinds == {"clear"}:
        if layout.is_set_off(siblings[begin].statement):
            break
        begin -= 1
    yield from ((each, False) for each in [*siblings[begin::-1], *siblings[begin + 1 :]])


def _refreshed(clash: Clash, layout: Layout) -> Iterator[Move]:
    """One branch runs the model again, and goes on with a part of what another branch got."""
    trace, (update, backward) = clash.trace, clash.parting
    users = [each for each in clash.users if each.frame is update.frame and each.made]
    if not users or not layout.stands_alone(users[0].statement):
        return
    user = users[0]
    since = [
        e for e in trace.executions if e.frame is user.frame and update.end < e.end < user.begin
    ]
    renewed = {
        path
        for each in since
        if each.made and each.loops[: len(backward.loops)] == backward.loops
        for path in flow_of(each.statement, trace).replaces
    }
    lines = []
    for variable in clash.stale:
        origin = clash.origin(variable)
        match origin and origin.statement:
            case ast.Assign([ast.Name(variable.text)], source) as statement if origin:
                loop = ast.walk(clash.loop.statement) if clash.loop else ()
                assignments = (each for each in loop if isinstance(each, ast.Assign))
                sources = {
                    ast.dump(each.value)
                    for each in assignments
                    if (variable.text,) in flow_of(each, trace).writes
                }
                # One that both rounds run passes its value on to the next on purpose.
                again = (e for e in trace.executions if e.statement is statement)
                skipped = all(e.loops[: len(backward.loops)] != backward.loops for e in again)
                reads = flow_of(source, trace).reads
                if (
                    len(sources) > 1
                    or not skipped
                    or origin.facts.kinds
                    or not overlap(reads, renewed)
                ):
                    return
                lines.append(ast.unparse(statement))
            case _:
                return
    names = listed([each.text for each in clash.stale])
    yield Move(
        "recompute",
        f"take {names} from this iteration's forward pass",
        "the loss sees the current weights and inputs, where it saw those of an earlier iteration",
        (layout.above(user.statement, layout.written(lines, user.statement)),),
    )
