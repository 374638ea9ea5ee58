"""`DistributedDataParallel`, whose forward pass starts by overwriting the model's buffers.

A batch norm saves its running statistics, so on some releases a second pass invalidates the first.
"""

import ast
import copy

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import Node
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import ALWAYS, STATE, TRUE, Site, Value, constant, usual
from autofix.analysis.execution.machine import Machine, Replica
from autofix.analysis.pytorch.basics import platforms, weights
from autofix.analysis.pytorch.basics.tensors import held, new_tensor
from autofix.analysis.pytorch.tracking.writes import write
from autofix.hazard import BUFFER_BROADCAST
from autofix.index.facts import Facts
from autofix.optable.releases import without_buffer_broadcast


def synchronise(vm: Machine, module: Value) -> None:
    """`SyncBatchNorm` does not save its statistics while it trains."""
    vm.built.synchronised.update(_batch_norms(vm, module))


def replicate(vm: Machine, args: Args, kwargs: Kwargs) -> Value:
    """The wrapper is a twin of the module, since calling the module itself broadcasts nothing."""
    module = args[0] if args else kwargs["module"]
    broadcasts = args[4] if args[4:] else kwargs.get("broadcast_buffers", TRUE)
    # Only releases on which the broadcast does no harm take this keyword.
    if "forward_sync_buffers" in kwargs:
        return module
    if constant(usual(broadcasts)) is not True or not _batch_norms(vm, module):
        return module
    if platforms.is_older_only(vm, without_buffer_broadcast()):
        return module
    statistics, wrapper = new_tensor(vm, "float32"), copy.copy(module)
    statistics.storage.origin = STATE
    vm.built.replicas[wrapper] = Replica(module, vm.site, statistics)
    vm.built.made_flagged_layer = True
    return wrapper


def call(vm: Machine, replica: Replica, args: Args, kwargs: Kwargs) -> Value:
    site, operands = vm.site, vm.operands
    if replica.broadcasts_next:
        write(vm, replica.statistics, ALWAYS, "hidden", BUFFER_BROADCAST, replica.site)
    replica.broadcasts_next = vm.mode.grad_enabled and not _is_under_no_sync(site)
    result = vm.call(replica.module, args, kwargs)
    norm = next((each for each in _batch_norms(vm, replica.module) if each.called), None)
    outputs = [each for _, each in held(result, objects=False) if type(each) is Tensor]
    histories = [t.history for t in outputs if t.history.node and not t.history.leaf]
    if norm is None or not histories or not vm.mode.grad_enabled:
        return result
    name, grad = norm.operation.name[3:], max(each.grad for each in histories)
    vm.node, vm.operands = site[1], operands
    event = vm.save_event(replica.statistics, grad, name, "input")
    event.spared = without_buffer_broadcast()
    saver = Node([])
    vm.graph.save(saver, event)
    for history in histories:
        history.node = Node([saver, *filter(None, [history.node])])
    return result


def _batch_norms(vm: Machine, module: Value) -> list[Layer]:
    return [
        each
        for each in weights.descendants(module)
        if type(each) is Layer
        and each.operation.name.startswith(("nn.BatchNorm", "nn.LazyBatchNorm"))
        and constant(usual(each.slots.get("track_running_stats", TRUE))) is True
        and each not in vm.built.synchronised
    ]


def _is_under_no_sync(site: Site) -> bool:
    module, node = site
    return any(
        each.lineno <= node.lineno <= (each.end_lineno or 0)
        and any("no_sync" in name for name in Facts(each.items).identifiers)
        for each in module.facts.around(node, "no_sync").every(ast.With)
    )
