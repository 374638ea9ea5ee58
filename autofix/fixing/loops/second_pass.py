"""Repairs for two backward passes through one graph, which keep every gradient that is used."""

import ast
from collections.abc import Iterator

from autofix.analysis.domain.graph import Node, Storage, ancestors
from autofix.analysis.training import gradients
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import UPDATES, Event, Execution
from autofix.fixing.loops import retained
from autofix.fixing.loops.dataflow import commute, facts_of, onlookers
from autofix.fixing.loops.move import LayoutOf, Move, Obstacle, Proposals, first_line, listed


def detached_input(clash: Clash, layout_of: LayoutOf) -> Proposals:
    """`detach-input`: one pass stops at the shared tensor, since no step applies the rest."""
    if not clash.is_freed or clash.loop is not None:
        return
    trace, passes = clash.trace, (clash.updates[0], clash.backward)
    shared = ancestors(passes[0].starts) & ancestors(passes[1].starts)
    stepped = {trace.leaves.get(w) for e in trace.of_kind("step") for w in e.weights or ()}
    behind = {node.leaf for node in ancestors(clash.lost) if node.leaf}
    if not behind <= stepped:  # Whoever holds another leaf may read its gradient.
        return
    feeding = gradients.sources(trace).items()
    for event in passes:
        fed = (weight for step, each in feeding if event in each for weight in step.weights or ())
        if not behind.isdisjoint(map(trace.leaves.get, fed)):
            continue
        for outer in (each for each in reversed(event.at.chain()) if each.module.owned):
            layout, uses = layout_of(outer.module.path), _uses(clash, event, outer, shared)
            if uses:
                names = listed([layout.text(each) for each in uses])
                yield Move(
                    "detach-input",
                    f"detach {names} in the loss of {first_line(event.node)}",
                    f"each step gets the same gradients, since what that pass left behind {names} "
                    "was cleared unused",
                    tuple(edit for each in uses for edit in layout.call_method(each, "detach()")),
                )


def _uses(clash: Clash, event: Event, outer: Execution, shared: set[Node]) -> list[ast.expr]:
    """The expressions of that frame through which only this pass enters the shared graph."""
    own = ancestors(event.starts) - shared
    found = {
        node: None
        for each in clash.trace.executions
        if each.frame is outer.frame and not hasattr(each.statement, "body")
        if each is outer or not own.isdisjoint(each.made)
        for node, nodes in each.operands.items()
        if shared.issuperset(nodes)
    }
    return list(found)


def one_pass(clash: Clash, layout_of: LayoutOf) -> Proposals:
    """`one-pass`: the losses are added up, if nothing between the passes touches a gradient."""
    trace, (first, second) = clash.trace, (clash.updates[0].at, clash.backward.at)
    losses = [loss for each in (first, second) if (loss := _loss_of(each.statement))]
    layout = layout_of(first.module.path)
    block = layout.block_of(first.statement)
    if not clash.is_freed or not losses[1:] or not first.module.owned:
        return
    if (first.parent, first.loops) != (
        second.parent,
        second.loops,
    ) or second.statement not in block:
        return
    for each in block[block.index(first.statement) + 1 : block.index(second.statement)]:
        is_free = commute(first.statement, each, trace) and not facts_of(each, trace).kinds
        if not is_free or onlookers(first.statement, each, trace):
            return
    if layout.stands_alone(first.statement) and not layout.empties_a_block([first.statement]):
        total = ast.unparse(ast.BinOp(losses[0], ast.Add(), losses[1]))
        edits = (
            *layout.removals([first.statement]),
            layout.replace(second.statement, f"({total}).backward()"),
        )
        training = "the gradients are the same, and the shared graph is walked once"
        yield Move("one-pass", "backpropagate the sum of the losses", training, edits)


def _loss_of(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(loss, "backward"), [], [])):
            return loss if statement.lineno == statement.end_lineno else None
    return None


def retained_graph(clash: Clash, layout_of: LayoutOf) -> Iterator[Move]:
    """`retain-graph`: the earlier pass keeps its graph."""
    first = clash.updates[0]
    if clash.is_freed and (edits := retained.additions([first], clash.trace, layout_of)):
        yield Move(
            "retain-graph",
            f"pass `retain_graph=True` to {first_line(first.node)}",
            "both passes reach the shared layers, and their gradients add up; the graph stays in "
            "memory for longer",
            tuple(edits),
        )


def unfit_to_retain(clash: Clash) -> Obstacle | None:
    """A first layer does not save its weights, so a step can leave it stale without an error."""
    trace, behind = clash.trace, {node.leaf for node in ancestors(clash.lost)}
    first, last = map(trace.events.index, (clash.updates[0], clash.backward))
    for step in (each for each in trace.events[first:last] if each.kind in UPDATES):
        unknown = (type(w) is not Storage and w not in trace.leaves for w in step.weights or ())
        known = {trace.leaves.get(each) for each in step.weights or ()} - {None}
        if not step.weights or any(unknown) or known & behind:
            reason = f"{first_line(step.node)} updates the graph's weights between the passes"
            return Obstacle(step.at.module.path, step.at.statement, reason)
    if any(clash.cause(each) == "carried" for each in clash.stale):
        at = clash.backward.at
        return Obstacle(at.module.path, at.statement, "the graph would grow with every iteration")
    return None
