"""A function that carries state with a graph is a step of a recurrence, and is called again.

State is an attribute of its object, or an argument that it hands back beside another result.
"""

from collections.abc import Callable, Iterable

from autofix.analysis.domain.graph import Storage, WriteEvent
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import ARGUMENT, FRESH, Dict, Instance, Seq, Value, usual
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import held

# One call may give the state its graph, the next saves it, and the last writes to it.
_FURTHER_CALLS = 2


def later_results(
    vm: Machine, call: Callable[[], Value], owner: Instance | None, result: Value, since: int
) -> list[Value]:
    """`result` is that of the first call, and `since` counts the writes before it."""
    graph, results = vm.graph, list[Value]()
    written = {e.tensor.storage for e in graph.writes[since:] if _may_be_to_state(e)}
    state = _state(owner, result) if written else set()
    for _ in range(_FURTHER_CALLS if state else 0):
        earlier = {each: len(each.invalidated) for each in graph.saves}
        results.append(call())
        for save, count in earlier.items():
            if save.tensor.storage not in state:
                del save.invalidated[count:]  # The next call gets other data.
            elif save.invalidated[count:]:
                save.doubt = "it is called again before the backward pass"
        state |= _state(owner, results[-1])
    return results


def _may_be_to_state(write: WriteEvent) -> bool:
    is_recorded = not write.effects.without_grad and not write.tensor.through_data
    return is_recorded and write.tensor.storage.origin != FRESH


def _state(owner: Instance | None, result: Value) -> set[Storage]:
    kept = _computed(owner.slots.values() if owner else (), 1)
    returned = _computed([result] if type(usual(result)) in (Seq, Dict) else [], 4)
    passed_on = {each for each in returned if each.origin != FRESH and len(returned) > 1}
    return {each for each in kept if each.origin != ARGUMENT} | passed_on


def _computed(values: Iterable[Value], depth: int) -> set[Storage]:
    tensors = (each for value in values for _, each in held(value, depth, False))
    return {
        e.storage for e in tensors if type(e) is Tensor and e.history.grad and not e.history.leaf
    }
