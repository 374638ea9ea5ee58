"""What a statement reads and writes, and whether two statements may change places."""

import ast

from autofix.analysis.domain.graph import Storage
from autofix.analysis.training.calls import BACKWARD_NAMES, name_of
from autofix.analysis.training.mutations import storage_of
from autofix.analysis.training.trace import AbstractTrace, Facts, Kind, Unresolved, Weight
from autofix.portable.syntax.paths import Uses, overlap, uses_of

_TRAINING_CALLS = (*BACKWARD_NAMES, "step", "zero_grad")
_ON_GRADIENTS: set[Kind] = {"backward", "clear", "touch"}


def flow_of(node: ast.AST, trace: AbstractTrace) -> Uses:
    """With what its callees were seen to read and write."""
    flow = uses_of(node)
    if isinstance(node, ast.stmt):
        facts = facts_of(node, trace)
        flow.reads |= facts.loads
        flow.writes |= facts.stores
        if hasattr(node, "body"):
            flow.replaces = set()
        else:
            # An attribute that is set and never read was set anew, also within a call.
            flow.replaces |= {each for each in facts.stores - facts.loads if each[1] is not None}
    return flow


def facts_of(statement: ast.stmt, trace: AbstractTrace) -> Facts:
    return trace.facts.get(statement) or Facts()


def leaves_block(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether the statements after it may be skipped. An exception ends the training anyway."""
    if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
        return True
    if isinstance(node, (ast.Break, ast.Continue)):
        return not in_loop
    inside = in_loop or isinstance(node, (ast.For, ast.While))
    children = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return any(leaves_block(each, inside) for each in children)


def trains_unseen(statement: ast.stmt, trace: AbstractTrace) -> bool:
    """It has a branch that the analysis did not take, with a backward pass or a step."""
    skipped = (n for n in ast.walk(statement) if isinstance(n, ast.stmt) and n not in trace.facts)
    calls = (node for each in skipped for node in ast.walk(each) if isinstance(node, ast.Call))
    return any(name_of(each) in _TRAINING_CALLS for each in calls)


def depends(later: ast.stmt, earlier: ast.stmt, trace: AbstractTrace) -> bool:
    """Whether they share a variable that one of them writes."""
    one, other = flow_of(later, trace), flow_of(earlier, trace)
    if overlap(one.counters, other.reads) or overlap(other.counters, one.reads):
        return True
    return overlap(one.writes, other.reads | other.writes) or overlap(one.reads, other.writes)


def commute(first: ast.stmt, second: ast.stmt, trace: AbstractTrace) -> bool:
    """Whether every value that can be resolved stays if they change places."""
    for one, other in ((first, second), (second, first)):
        own, others = facts_of(one, trace), facts_of(other, trace)
        if leaves_block(one) or trains_unseen(one, trace):
            return False
        # A network that no optimizer holds may be frozen at any time before its next use.
        is_apart = all(type(each) is Storage for each in own.switched) and own.switched.isdisjoint(
            others.used | others.switched | _stepped(trace)
        )
        if "switch" in own.kinds and not is_apart:
            return False
        if own.updated & (others.updated | used_weights(others)) or overwrites(own, others):
            return False
    return not depends(first, second, trace)


def overwrites(writer: Facts, reader: Facts) -> bool:
    """Whether one changes in place what the other reads, under whatever names."""
    return bool(writer.changed) and not writer.changed.isdisjoint(map(storage_of, reader.read))


def onlookers(first: ast.stmt, second: ast.stmt, trace: AbstractTrace) -> set[Unresolved]:
    """The unresolved code in either that may see the weights or gradients which the other sets."""
    found = set()
    for one, other in ((first, second), (second, first)):
        facts = facts_of(one, trace)
        graded = _stepped(trace) if facts.kinds & _ON_GRADIENTS else ()
        for code in trace.unresolved_in(other):
            # A forward pass reads no gradients.
            if trace.may_use(
                code, [*facts.updated, *facts.switched, *(() if code.nodes else graded)]
            ):
                found.add(code)
    return found


def _stepped(trace: AbstractTrace) -> set[Weight]:
    return {weight for each in trace.of_kind("step", "write") for weight in each.weights or ()}


def used_weights(facts: Facts) -> set[Weight]:
    """Clearing gradients names the weights, and does not read them."""
    return set() if facts.kinds == {"clear"} else facts.used
