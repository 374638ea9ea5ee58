"""`copy.deepcopy`, by which models repeat their layers."""

from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import Choice, Dict, Instance, Perhaps, Seq, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import make_leaf, new_tensor


def copied(vm: Machine, value: Value, done: dict[Value, Value]) -> Value:
    if value in done:
        return done[value]
    vm.work.budget -= 1
    if type(value) is Tensor:
        tensor = make_leaf(new_tensor(vm, value.dtype), value.history.leaf)
        tensor.storage.parameter, tensor.storage.origin = (
            value.storage.parameter,
            value.storage.origin,
        )
        return done.setdefault(value, tensor)
    if type(value) is Layer:
        layer = Layer(vm.paths.clock, dict(value.slots), value.operation, value.site)
        layer.weights = {
            n: t for n, w in value.weights.items() if type(t := copied(vm, w, done)) is Tensor
        }
        return done.setdefault(value, layer)
    if type(value) is Instance:
        done[value] = instance = vm.instance(value.kind)
        instance.slots = {name: copied(vm, each, done) for name, each in value.slots.items()}
        instance.base = value.base and copied(vm, value.base, done)
        instance.arguments = value.arguments
        return instance
    if type(value) is Seq:
        done[value] = sequence = vm.seq(value.kind, [], value.open)
        sequence.slots += [copied(vm, each, done) for each in value.slots]
        return sequence
    if type(value) is Dict:
        done[value] = mapping = vm.mapping({})
        mapping.slots.update({key: copied(vm, each, done) for key, each in value.slots.items()})
        mapping.open = value.open
        return mapping
    if type(value) is Choice:
        return Choice(
            [
                (path_condition, copied(vm, each, done))
                for path_condition, each in value.alternatives
            ]
        )
    if type(value) is Perhaps:
        return Perhaps(value.path_condition, copied(vm, value.value, done))
    return Unknown() if type(value) is Unknown and value.option is None else value
