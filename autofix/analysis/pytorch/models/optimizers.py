"""Optimizers: their parameter groups, the user's own subclasses, and those that Lightning holds."""

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.torch_values import Optimizer, Tensor
from autofix.analysis.domain.values import (
    NONE,
    Class,
    Dict,
    Instance,
    Method,
    Partial,
    Seq,
    Unknown,
    Value,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import held
from autofix.analysis.pytorch.tracking import autograd

LIGHTNING_METHODS = ("optimizers", "manual_backward")
_CONFIGURED = "#optimizers"


def attribute(vm: Machine, optimizer: Optimizer, name: str) -> Value:
    if name == "param_groups" and optimizer.weights:
        group = vm.mapping({"params": vm.seq("list", list(optimizer.weights))})
        group.open = True
        return vm.seq("list", [group])
    return Unknown() if name in ("param_groups", "state", "defaults") else Method(optimizer, name)


def extends_optimizer(kind: Class) -> bool:
    return any(name.startswith("torch.optim") and "scheduler" not in name for name in kind.external)


def base_for(args: Args, kwargs: Kwargs) -> Optimizer:
    """What `Optimizer.__init__` makes of a subclass's parameters."""
    found = held(args[0] if args else kwargs.get("params", NONE), objects=False)
    return Optimizer(list(dict.fromkeys(each for _, each in found if type(each) is Tensor)))


def is_lightning_module(module: Instance) -> bool:
    bases = module.kind.external if module.kind else []
    return any(name.endswith("LightningModule") for name in bases)


def lightning_method(vm: Machine, module: Instance, name: str, args: Args, kwargs: Kwargs) -> Value:
    if name == "manual_backward":
        return autograd.backward(vm, args, kwargs)
    if _CONFIGURED not in module.slots:
        configure = vm.attribute(module, "configure_optimizers")
        made = vm.call(configure, [], {}) if type(configure) is Partial else Unknown()
        found = _optimizers_in(usual(made))
        module.slots[_CONFIGURED] = (
            vm.seq("list", found) if len(found) > 1 else found[0] if found else Unknown()
        )
    return module.slots[_CONFIGURED]


def _optimizers_in(configured: Value) -> list[Value]:
    """`configure_optimizers` returns one, a list, dicts, or a list beside one of schedulers."""
    if type(configured) is Dict:
        return [configured.slots.get("optimizer") or Unknown()]
    if type(configured) is not Seq:
        return [configured]
    items = [usual(each) for each in configured.slots]
    if items and type(items[0]) is Seq:
        return _optimizers_in(items[0])
    return [found for each in items for found in _optimizers_in(each)]
