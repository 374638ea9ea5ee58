"""`detach-state`: the gradient stops at the step, and values stay."""

import ast
from collections.abc import Iterator

from autofix.analysis import guesses
from autofix.analysis.domain.graph import ancestors
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import UPDATES, Execution
from autofix.analysis.training.variables import Variable
from autofix.fixing.loops import detaching
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.move import LayoutOf, Move, listed


def moves(clash: Clash, layout_of: LayoutOf) -> Iterator[Move]:
    causes = {clash.cause(each) for each in clash.stale}
    if "outside" in causes:
        yield from _before_the_loop(clash, layout_of)
    elif "carried" in causes:
        # Innermost first, so that a helper which takes the step also ends the graph.
        chain = clash.updates[0].at.chain()
        for update in reversed(chain[chain.index(clash.parting[0]) :]):
            if update.module.owned:
                yield from _after_the_step(clash, update, layout_of(update.module.path))


def _before_the_loop(clash: Clash, layout_of: LayoutOf) -> Iterator[Move]:
    """Old log-probabilities, advantages and targets are meant as constants."""
    loop = clash.loop
    outside = (each for each in clash.stale if clash.cause(each) == "outside")
    fixed = [each for each in outside if _is_reference(clash, each) or _trains_nothing(clash, each)]
    origins = [origin for each in fixed if (origin := clash.origin(each))]
    if loop is None or not origins:
        return
    made = max(each.end for each in origins)
    place = next(e for e in loop.chain() if e.frame is loop.frame and e.begin > made)
    layout = layout_of(place.module.path)
    lines = detaching.statements(fixed, place, clash.trace)
    if lines and layout.stands_alone(place.statement):
        names = listed([each.text for each in fixed])
        block = layout.block_of(place.statement)
        before = block[: block.index(place.statement)][-1:]
        text = layout.written(lines, place.statement)
        yield Move(
            "detach-state",
            f"detach {names} before the loop",
            f"{names} {'stay' if fixed[1:] else 'stays'} as first computed, with no gradient",
            (layout.below(before[0], text) if before else layout.above(place.statement, text),),
        )


def _trains_nothing(clash: Clash, variable: Variable) -> bool:
    """Every update is of known weights, and none of them lies behind it."""
    trace, updates = clash.trace, clash.trace.of_kind(*UPDATES, "touch")
    trained = {trace.leaves.get(w) for each in updates for w in each.weights or [None]}
    behind = {node.leaf for node in ancestors(clash.nodes_in(variable))}
    is_known = bool(trained) and None not in trained and clash.backward.kind == "backward"
    return is_known and trained.isdisjoint(behind)


def _after_the_step(clash: Clash, update: Execution, layout: Layout) -> Iterator[Move]:
    siblings = [
        each
        for each in clash.trace.executions
        if each.parent is update.parent and each.loops == update.loops and each.end >= update.end
    ]
    block = layout.block_of(update.statement)
    training = [
        e for e in siblings if e.statement in block and e.facts.kinds & {*UPDATES, "backward"}
    ]
    last = training[-1] if clash.loop else update
    state = [each for each in clash.stale_after(last) if _is_state(clash, each, last)]
    lines = detaching.statements(state, last, clash.trace)
    # `zero_grad()` and the like stay with their step.
    for each in siblings[siblings.index(last) + 1 :]:
        if not each.facts.kinds or each.statement not in block or each.facts.kinds & {"backward"}:
            break
        last = each
    if lines and layout.stands_alone(last.statement):
        names = listed([each.text for each in state])
        yield Move(
            "detach-state",
            f"detach {names} after each step",
            "the state keeps its value, and its gradient stops at the step (truncated "
            "backpropagation through time)",
            (layout.below(last.statement, layout.written(lines, last.statement)),),
        )


def _is_state(clash: Clash, variable: Variable, update: Execution) -> bool:
    """It is computed from its own last value, or kept for comparison.

    Anything else is a forward pass that the next iteration needs the gradient of.
    """
    nodes = clash.nodes_in(variable)
    later = (
        each
        for run in clash.trace.executions
        if run.frame.function is update.frame.function or run.statement is update.statement
        for each in run.variables
        if run.end > clash.backward.at.begin and each.text == variable.text
    )
    graphs = ({node for found in each.nodes.values() for node in found} for each in later)
    recurs = any(graph - nodes and nodes & ancestors(graph) for graph in graphs)
    return recurs or _is_reference(clash, variable)


def _is_reference(clash: Clash, variable: Variable) -> bool:
    """By its name, or by standing where PPO has the old policy: `exp(new - old)`."""
    tensors = variable.nodes.keys()
    readers = [each for each in clash.users if any(t in tensors for _, t in each.reads)]
    names = [variable.text, *(root for each in readers for root, t in each.reads if t in tensors)]
    if any(guesses.REFERENCE_NAME.search(name) for name in names):
        return True
    for node in (node for each in readers for node in ast.walk(each.statement)):
        match node:
            case ast.Call(ast.Attribute(ast.BinOp(_, ast.Sub(), old), "exp"), []) | ast.Call(
                ast.Attribute(_, "exp"), [ast.BinOp(_, ast.Sub(), old)]
            ):
                if any(getattr(each, "id", "") in names for each in ast.walk(old)):
                    return True
    return False
