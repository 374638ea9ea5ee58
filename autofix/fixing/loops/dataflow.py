"""What a statement reads and writes, and whether two statements may change places."""

import ast

from autofix.analysis.domain.graph import Storage
from autofix.analysis.training.calls import BACKWARD_NAMES, name_of
from autofix.analysis.training.journal import Facts, Journal, Kind, Unresolved, Weight
from autofix.analysis.training.mutations import storage_of
from autofix.portable.syntax.paths import Uses, overlap, uses_of

_TRAINING_CALLS = (*BACKWARD_NAMES, "step", "zero_grad")
_ON_GRADIENTS: set[Kind] = {"backward", "clear", "touch"}


def flow_of(node: ast.AST, journal: Journal) -> Uses:
    """With what its callees were seen to read and write."""
    flow = uses_of(node)
    if isinstance(node, ast.stmt):
        facts = facts_of(node, journal)
        flow.reads |= facts.loads
        flow.writes |= facts.stores
        if hasattr(node, "body"):
            flow.replaces = set()
        else:
            # An attribute that is set and never read was set anew, also within a call.
            flow.replaces |= {each for each in facts.stores - facts.loads if each[1] is not None}
    return flow


def facts_of(statement: ast.stmt, journal: Journal) -> Facts:
    return journal.facts.get(statement) or Facts()


def leaves_block(node: ast.AST, in_loop: bool = False) -> bool:
    """Whether the statements after it may be skipped. An exception ends the training anyway."""
    if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)):
        return True
    if isinstance(node, (ast.Break, ast.Continue)):
        return not in_loop
    inside = in_loop or isinstance(node, (ast.For, ast.While))
    children = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return any(leaves_block(each, inside) for each in children)


def trains_unseen(statement: ast.stmt, journal: Journal) -> bool:
    """It has a branch that the analysis did not take, with a backward pass or a step."""
    skipped = (n for n in ast.walk(statement) if isinstance(n, ast.stmt) and n not in journal.facts)
    calls = (node for each in skipped for node in ast.walk(each) if isinstance(node, ast.Call))
    return any(name_of(each) in _TRAINING_CALLS for each in calls)


def depends(later: ast.stmt, earlier: ast.stmt, journal: Journal) -> bool:
    """Whether they share a variable that one of them writes."""
    one, other = flow_of(later, journal), flow_of(earlier, journal)
    if overlap(one.counters, other.reads) or overlap(other.counters, one.reads):
        return True
    return overlap(one.writes, other.reads | other.writes) or overlap(one.reads, other.writes)


def commute(first: ast.stmt, second: ast.stmt, journal: Journal) -> bool:
    """Whether every value that can be resolved stays if they change places."""
    for one, other in ((first, second), (second, first)):
        own, others = facts_of(one, journal), facts_of(other, journal)
        if leaves_block(one) or trains_unseen(one, journal):
            return False
        # A network that no optimizer holds may be frozen at any time before its next use.
        is_apart = all(type(each) is Storage for each in own.switched) and own.switched.isdisjoint(
            others.used | others.switched | _stepped(journal)
        )
        if "switch" in own.kinds and not is_apart:
            return False
        if own.updated & (others.updated | used_weights(others)) or overwrites(own, others):
            return False
    return not depends(first, second, journal)


def overwrites(writer: Facts, reader: Facts) -> bool:
    """Whether one changes in place what the other reads, under whatever names."""
    return bool(writer.changed) and not writer.changed.isdisjoint(map(storage_of, reader.read))


def onlookers(first: ast.stmt, second: ast.stmt, journal: Journal) -> set[Unresolved]:
    """The unresolved code in either that may see the weights or gradients which the other sets."""
    found = set()
    for one, other in ((first, second), (second, first)):
        facts = facts_of(one, journal)
        graded = _stepped(journal) if facts.kinds & _ON_GRADIENTS else ()
        for code in journal.unresolved_in(other):
            # A forward pass reads no gradients.
            if journal.may_use(
                code, [*facts.updated, *facts.switched, *(() if code.nodes else graded)]
            ):
                found.add(code)
    return found


def _stepped(journal: Journal) -> set[Weight]:
    return {weight for each in journal.of_kind("step", "write") for weight in each.weights or ()}


def used_weights(facts: Facts) -> set[Weight]:
    """Clearing gradients names the weights, and does not read them."""
    return set() if facts.kinds == {"clear"} else facts.used
