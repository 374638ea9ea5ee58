"""Backward passes that reach saved tensors which an earlier pass has freed.

Correct code cuts its graph in many ways that reading cannot see. So unless a run has shown
the error, the way from each loss to the save must be resolved.
"""

import ast

from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.graph import Conflict, Node, WriteEvent
from autofix.analysis.domain.paths import Paths, compatible
from autofix.analysis.domain.tape import Pass
from autofix.analysis.domain.values import YES, PathCondition
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import new_tensor
from autofix.analysis.pytorch.tracking.writes import event_here

_THROUGH_MODELS = "the models that autofix cannot resolve detach nothing"


def note_pass(vm: Machine, start: Node, nodes: set[Node], frees: bool) -> Pass:
    graph, event = vm.graph, event_here(vm, new_tensor(vm), "backward", "backward")
    this = Pass(event, start, nodes, graph.was_observed)
    for first in graph.freeing:
        shared = [n for n in nodes if n.saves and n in first.nodes]
        if shared and _entry(first.event.frame) is _entry(event.frame):
            _report(vm, first, this)
    graph.freeing += [this] * frees
    return this


def _report(vm: Machine, first: Pass, second: Pass) -> None:
    one, other = first.event, second.event
    where = one.site, one.frame, one.loops
    is_one_round = all(a == b for a, b in zip(one.loops, other.loops, strict=False) if a[0] is b[0])
    for node, way in second.ways.items():
        if node.has_parts and node in first.nodes and not second.is_lenient:
            return
        if node.saves and node in second.nodes and node in first.nodes and node in first.ways:
            models = frozenset() if second.is_lenient else way.models | first.ways[node].models
            for save in (each for each in node.saves if each.operation):
                path_condition = (
                    way.path_condition | first.ways[node].path_condition | save.path_condition
                )
                is_made_up = save.role == "weight" and save.tensor.storage.made_up
                needed = models | {save.tensor.storage} if is_made_up else models
                # A model that is fed its last state may well detach it.
                is_plain = save.grad == YES and (is_one_round or not models)
                is_plain = is_plain and _may_coincide(vm.paths, path_condition, one, other)
                if compatible(path_condition, path_condition) and (is_plain or second.is_lenient):
                    found = Conflict("freed", other, path_condition, save.grad, save, None, where)
                    found.freed_by, found.models = one, needed
                    found.doubt = _THROUGH_MODELS if models else None if is_made_up else save.doubt
                    (vm.graph.replayed if save.replayed else vm.graph.conflicts).append(found)


def _entry(frame: Frame) -> Frame:
    """The methods of a class are entered in a made-up order."""
    while frame.parent is not None and (frame.parent.function or frame.parent.is_script):
        frame = frame.parent
    return frame


def _may_coincide(
    paths: Paths, path_condition: PathCondition, first: WriteEvent, second: WriteEvent
) -> bool:
    """Two tests that are taken for independent often exclude each other."""

    def tests(literals: PathCondition) -> set[ast.AST]:
        found = (paths.conditions[abs(each)] for each in literals - paths.spelled_out)
        return {each.site[1] for each in found if each.default is None}

    others, own = tests(path_condition - second.control), tests(second.control - first.control)
    if not all(map(_recurs, others & own)):
        return False
    return others <= own or (len(others) == 1 and not own)


def _recurs(test: ast.AST) -> bool:
    """`step % 5 == 0` and `len(memory) > 64` hold again, unlike `step == last`."""
    return any(isinstance(each, (ast.Mod, ast.Gt, ast.Lt)) for each in ast.walk(test))
