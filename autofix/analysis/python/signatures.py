"""What a call's outcome can depend on: its arguments, down to the layers that they hold."""

from typing import Any

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    YES,
    Choice,
    Const,
    Dict,
    External,
    Function,
    Instance,
    Method,
    Partial,
    Perhaps,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_SIGNATURE


class Signature:
    """Calls with equal keys do the same to the `parts` at the same positions."""

    def __init__(self, vm: Machine, function: Function, args: Args, kwargs: Kwargs) -> None:
        self._unusual = vm.paths.unusual
        self._size = 0
        self.seen: dict[object, int] = {}
        self.parts: list[Value] = []
        """The tensors, unknown values, layers and objects, in the order that they were met."""
        self.is_whole = True
        """False if it was too large, so that some objects count by their identity alone."""
        mode = vm.mode
        modes = mode.grad_enabled, mode.inference, mode.autocast, mode.copies_saves, mode.training
        is_unusual = not self._unusual.isdisjoint(vm.paths.path_condition)
        given = self._of_slots(kwargs), tuple(map(self._of, reversed(args)))  # `self` is largest.
        self.key = function, modes, is_unusual, given

    def _of_slots(self, slots: dict[Any, Value]) -> object:
        return tuple(slots), tuple(map(self._of, slots.values()))

    def _of(self, value: Value | None) -> object:
        if type(value) is Const:
            return repr(value.value), value.site
        if type(value) is External:
            return value.name
        if value is None or value in self.seen:
            return self.seen.get(value)
        self.seen[value] = len(self.seen)
        if isinstance(value, (Instance, Seq, Dict)) and self._overflows(len(value.slots)):
            self.is_whole = False
            return value
        if isinstance(value, (Tensor, Unknown, Layer, Instance)):
            self.parts.append(value)
        return self._of_new(value)

    def _overflows(self, size: int) -> bool:
        self._size += size
        return self._size > MAX_SIGNATURE

    def _of_new(self, value: Value) -> object:
        of = self._of
        if type(value) is Unknown:
            held = of(value.tensor), of(value.default), value.schema, tuple(value.derived or ())[:1]
            return value.plain, value.grad, value.origin, value.option, value.pending, held
        if type(value) is Tensor:
            storage, history = value.storage, value.history
            shared = self.seen.setdefault(storage, len(self.seen))
            state = (
                storage.kind,
                storage.origin,
                storage.pending,
                storage.device,
                bool(storage.saves),
            )
            form = value.dtype, value.rank, value.layout, bool(value.refusal), value.through_data
            return shared, state, form, history.grad, history.leaf
        if type(value) is Layer:
            frozen = tuple(n for n, each in value.weights.items() if each.history.grad != YES)
            hooks = value.hooked, value.forward_hooks
            return value.operation.name, self._of_slots(value.slots), frozen, hooks
        if type(value) is Instance:
            hooks = value.hooked, value.forward_hooks
            return value.kind, self._of_slots(value.slots), of(value.base), value.pending, hooks
        if type(value) is Seq:
            return value.kind, value.open, tuple(map(of, value.slots))
        if type(value) is Dict:
            return value.open, self._of_slots(value.slots)
        if type(value) is Choice:
            self._size += len(value.alternatives)
            return tuple((len(g & self._unusual), of(each)) for g, each in value.alternatives)
        if type(value) is Perhaps:
            return len(value.path_condition & self._unusual), of(value.value)
        if type(value) is Partial:
            return of(value.function), tuple(map(of, value.args)), self._of_slots(value.kwargs)
        return (value.name, of(value.receiver)) if type(value) is Method else value
