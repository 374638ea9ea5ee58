"""Free what a root made, by breaking its reference cycles. The collector takes far longer."""

from autofix.analysis.execution.machine import Machine


def tear_down(vm: Machine) -> None:
    """Nothing may use the machine or its values afterwards. Those that roots share stay whole."""
    graph, built = vm.graph, vm.built
    for save in (*graph.saves, *vm.demand.passes):
        del save.tensor, save.frame, save.operands, save.by_write, save.spoiled
    for write in graph.writes:
        del write.tensor, write.frame
    for instance in built.instances:
        instance.slots.clear()
    for scope in built.closed_over:
        scope.slots.clear()
    for field in built.fields:
        field.derived = None
    vars(vm).clear()
