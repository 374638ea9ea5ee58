"""What a value would be on paths that were not followed.

No hazard is reported for such a path, but a fix has to keep what it computes. So the two values
count as sharing their memory. They are linked only when a write asks, as most roots have none.
"""

from autofix.analysis.machine import Machine
from autofix.analysis.pytorch.escape import escape, note_stored
from autofix.analysis.pytorch.tensors import held
from autofix.analysis.values import Tensor, Unknown, Value


def link_left_out(vm: Machine) -> None:
    left_out, vm.paths.left_out = vm.paths.left_out, []
    for value, others in left_out:
        escape(vm, [each for each in others if not any(held(each, 1, False))], "not run")
        for kept in _contents([value]):
            for other in _contents(others):
                _link(vm, kept, other)


def _contents(values: list[Value]) -> list[Value]:
    found = (each for value in values for _, each in held(value, 1, False))
    return [each for each in found if not (type(each) is Unknown and each.plain)]


def _link(vm: Machine, kept: Value, other: Value) -> None:
    if type(kept) is not Tensor or type(other) is not Tensor:
        escape(vm, [kept, other], "not run")
    elif other.memory is not kept.memory and other.memory not in kept.memory.may_be:
        kept.memory.may_be += (other.memory,)
        if kept.memory.escaped:
            escape(vm, [other], kept.memory.escaped.reason)
        if kept.memory.stored:
            note_stored(other)
