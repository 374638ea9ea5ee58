"""A `Sequential` that is built and never seen to run, as a factory's result, runs somewhere."""

import copy

from autofix.analysis.domain.values import ALWAYS, ARGUMENT, Instance, Object, Seq, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_UNCALLED
from autofix.analysis.python.definitions import class_member
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import held, nodes_of
from autofix.analysis.pytorch.models import layers


def run_uncalled(vm: Machine) -> None:
    uncalled = [each for each in vm.built.sequentials if _is_uncalled(each[0])]
    if not uncalled:
        return
    # What holds one decides how it runs, and may call its layers one by one.
    holders: set[Value] = {each for each, _, _ in vm.built.sequentials}
    holders |= {each for each in vm.built.instances if not _only_chains(vm, each)}
    inner = {member for each in holders for member in weights.descendants(each)[1:]}
    inner |= {
        each.base for each in vm.built.instances if each.base and (each in inner or each in holders)
    }
    outer, graph = vm.frame, vm.graph
    for sequence, frame, call in [each for each in uncalled if each[0] not in inner][
        -MAX_UNCALLED:
    ]:
        vm.frame, vm.node, vm.operands = copy.copy(frame), call, []
        vm.frame.in_constructor, vm.frame.in_forward = False, True
        vm.paths.path_condition, vm.mode.grad_enabled = sequence.path_condition, True
        conflicts = len(graph.conflicts)
        for path_condition, found in held(
            layers.call_sequential(vm, sequence, Unknown(origin=ARGUMENT))
        ):
            graph.backward(list(nodes_of(found)), path_condition, False, None)
        for conflict in graph.conflicts[conflicts:]:
            conflict.uncalled = True
    vm.frame, vm.paths.path_condition = outer, ALWAYS


def _is_uncalled(sequence: Seq) -> bool:
    parts = [each for each in weights.members(sequence) if isinstance(each, Object)]
    can_break = len(parts) > 1 or Instance in map(type, parts)
    return can_break and not any(each.called for each in parts)


def _only_chains(vm: Machine, instance: Instance) -> bool:
    kind = instance.kind
    return type(instance.base) is Seq and not (kind and class_member(vm, kind, "forward"))
