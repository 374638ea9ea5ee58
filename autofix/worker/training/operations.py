"""What instrumented code calls for its calls, operators, attributes and subscripts.

These run the code as it is written. Only what it imports from outside torch and NumPy is inert.
"""

from __future__ import annotations

import itertools
import operator
import types
from typing import Any, Iterable, Iterator, Tuple

import torch
from torch import Tensor, nn

from autofix.portable.recording.weights import Weight
from autofix.portable.syntax.trees import RUNTIME
from autofix.worker.budget import budget
from autofix.worker.stubs.scaler import Scaler
from autofix.worker.stubs.squares import leaves
from autofix.worker.stubs.stub import Policy, Stub, facts, key_for
from autofix.worker.training import guesses
from autofix.worker.training.flow import LoopRuntime
from autofix.worker.training.noise import Noise
from autofix.worker.training.ranks import Ranks

# The keys of the call and of its statement, the callee's name, and whether the result is unused.
CallSite = Tuple[int, int, str, bool]
_NEEDS_A_REAL_ONE = frozenset({"backward", "step", "zero_grad", "parameters", "manual_backward"})
_COPIES = ("state_dict", "deepcopy", "item", "tolist")
_ACCELERATORS = ("cuda", "mps", "xpu")


def is_users(callee: Any) -> bool:
    """Whether calling it runs instrumented code."""
    if isinstance(callee, type):
        callee = callee.__init__  # type: ignore[misc]
    elif isinstance(callee, nn.Module):
        callee = callee.forward
    elif not isinstance(callee, (types.FunctionType, types.MethodType, Stub)):
        callee = type(callee).__call__
    while isinstance(callee, (types.FunctionType, types.MethodType)):
        if RUNTIME in callee.__code__.co_names if hasattr(callee, "__code__") else False:
            return True
        callee = getattr(callee, "__wrapped__", None)
    return False


class Indexed:
    """`indexed(x)[i]` keeps the subscript's own syntax, slices included."""

    def __init__(self, operations: Operations, owner: Any) -> None:
        self._operations, self._owner = operations, owner

    def __getitem__(self, index: Any) -> Any:
        return self._operations.item(self._owner, index)

    def __setitem__(self, index: Any, value: Any) -> None:
        self._operations.note_write(self._owner)
        self._operations.store(self._owner, index, value)


class Operations(Policy):
    def __init__(self, flow: LoopRuntime) -> None:
        self.flow, self.trace = flow, flow.trace
        self.noise, self._ranks = Noise(flow), Ranks(flow)
        self._gradients: dict[Tensor, Weight] = {}
        """Those that the code has taken from `.grad`."""

    def name(self, name: str) -> Stub:
        return Stub(self, name, key_for(name))

    def call(self, site: CallSite, callee: Any, /, *args: Any, **kwargs: Any) -> Any:
        key, statement, name, is_unused = site
        recorder, where = self.flow.recorder, self.flow.statement
        is_own, is_class = is_users(callee), isinstance(callee, type)
        if not is_own and self._is_skipped(name, callee):
            return None
        if not is_own:
            self._ranks.note_call(callee.__name__ if is_class else name, args, kwargs)
        updates = len(recorder.updated)
        outer, self.noise.site = self.noise.site, (*self.noise.site, (key, statement))
        recorder.building += is_class
        try:
            if isinstance(callee, Stub):
                result = self.call_stub(callee, args, kwargs)
            elif is_class and callee.__name__ == "GradScaler":
                result = Scaler()
            elif is_own:
                result = self.call_own(name, callee, args, kwargs)
            else:
                result = self.call_foreign(name, callee, args, kwargs)
        finally:
            self.noise.site, self.flow.statement = outer, where
            recorder.building -= is_class
        for each in () if is_own else recorder.updated[updates:]:
            self._ranks.note_update(each)
        if is_unused and not is_own and len(recorder.updated) == updates:
            self._note_effect(name, callee)
        if not is_own and (name.endswith("_") or name == "load_state_dict" or "out" in kwargs):
            self.note_write(getattr(callee, "__self__", None))
        is_detached = name in _COPIES or (isinstance(result, Tensor) and not result.requires_grad)
        if is_detached and not is_own and not name.endswith("_"):
            self._note_look(getattr(callee, "__self__", callee), *args)
        if isinstance(callee, (nn.Module, Stub)):
            self._note_pass(callee, result)
            if torch.is_grad_enabled():
                self._ranks.note_forward(callee)
        return self._noted(result)

    def _is_skipped(self, name: str, callee: Any) -> bool:
        return name in guesses.SKIPPED_CALLS or callee is torch.save

    def _noted(self, result: Any) -> Any:
        if isinstance(result, Tensor):
            budget.spend_on(result)
        if not self.flow.recorder.has_started and isinstance(result, Tensor):
            if result._base is None and result.grad_fn is not None:
                self.flow.recorder.start()
        return result

    def note_write(self, target: Any) -> None:
        is_plain = isinstance(target, (list, dict, int, float, Stub))
        if not is_plain and not (isinstance(target, Tensor) and _is_activation(target)):
            self.flow.written()

    def _note_effect(self, name: str, callee: Any) -> None:
        if not guesses.RECORDED_EFFECTS.fullmatch(name):
            owner = getattr(callee, "__self__", None)
            is_torch = type(owner).__module__.startswith("torch.optim")
            self.trace.effects[f"{type(owner).__name__}.{name}" if is_torch else name] += 1

    def _note_look(self, *operands: Any) -> None:
        """What is computed from a weight or its gradient outside the graph shows in no step."""
        recorder, looks = self.flow.recorder, []
        for each in operands if recorder.has_started else ():
            given = each.parameters() if isinstance(each, nn.Module) else [each]
            for tensor in filter(torch.is_tensor, given):
                if weight := recorder.weights.behind(tensor):
                    looks.append((weight.key, weight.changes))
                elif weight := self._gradients.get(tensor):
                    looks.append((weight.key, len(weight.sources)))
        if looks:
            self.trace.looks.setdefault(self._under_way(), []).extend(looks)

    def _under_way(self) -> int:
        return key_for(*(statement for _, statement in self.noise.site), self.flow.statement[1])

    def _note_pass(self, model: Any, result: Any) -> None:
        """Count it as a constant, until a backward pass comes back to it."""
        if isinstance(model, Stub):
            if facts(model).weight is None:
                return
        elif not any(each.requires_grad for each in model.parameters()):
            return
        trace, key = self.trace, self._under_way()
        trace.constants[self.flow.statement[0], key] += 1
        for each in leaves(result):
            if isinstance(each, Tensor) and each.requires_grad and _is_activation(each):
                each.register_hook(lambda gradient: trace.differentiated.add(key))

    def call_own(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        return callee(*args, **kwargs)

    def call_foreign(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        owner = getattr(callee, "__self__", None)
        if isinstance(owner, (Tensor, nn.Module)) and name in ("cuda", "pin_memory"):
            return owner
        if name == "to":
            args = [_on_cpu(each) for each in args]
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if callee is open:
            return self.name("file")
        result = self.noise.seeded(callee, *args, **kwargs)
        if isinstance(callee, type) and isinstance(result, nn.Module):
            if sum(w.tensor.numel() for w in self.flow.recorder.weights) > guesses.MAX_REAL_WEIGHTS:
                raise self.flow.stop("its networks are large")
        return result

    def call_stub(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        own = facts(callee)
        if len(args) == 1 and not kwargs and isinstance(args[0], (type, types.FunctionType)):
            return args[0]  # A decorator.
        if own.name not in guesses.PROGRESS_BARS or not args:
            return self.result_of(callee, args, kwargs)
        items = self.call_foreign("range", range, args, {}) if own.name == "trange" else args[0]
        bar = Stub(self, own.name, own.key)
        facts(bar).items = self.items(items, None)
        return bar

    def result_of(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        if facts(callee).name in _NEEDS_A_REAL_ONE:
            self.rely_on(callee)
        return self.name(facts(callee).name)

    def rely_on(self, stub: Stub) -> None:
        raise self.flow.stop(f"it needs `{facts(stub).name}`")

    def operate(self, name: str, *operands: Any) -> Any:
        if name[0] == "i" and name != "invert":
            self.note_write(operands[0])
        if not torch.is_grad_enabled():
            self._note_look(*operands)
        return self._noted(self.compute(name, operands))

    def compute(self, name: str, operands: tuple[Any, ...]) -> Any:
        stub = next((each for each in operands if isinstance(each, Stub)), None)
        if stub is None:
            return getattr(operator, f"__{name}__")(*operands)
        if any(isinstance(each, Tensor) for each in operands):
            self.rely_on(stub)
        return stub

    def attribute(self, owner: Any, name: str) -> Any:
        value = getattr(owner, name)
        if name == "data" and isinstance(owner, Tensor) and owner.requires_grad:
            self._note_look(owner)
        elif name == "grad" and isinstance(value, Tensor) and isinstance(owner, Tensor):
            if weight := self.flow.recorder.weights.behind(owner):
                self._gradients[value] = weight
        return value

    def indexed(self, owner: Any) -> Indexed:
        return Indexed(self, owner)

    def item(self, owner: Any, index: Any) -> Any:
        return owner[index]

    def store(self, owner: Any, index: Any, value: Any) -> None:
        owner[index] = value

    def bound(self, value: Any, shape: Any, labels: tuple[str, ...]) -> Any:
        """The value of an assignment. `shape` is that of its target, and `labels` its names."""
        return value

    def items(self, value: Any, shape: Any) -> Iterable[Any]:
        if isinstance(value, (list, tuple, range, dict, Tensor)):
            return value
        return self._drawn(value)

    def _drawn(self, value: Any) -> Iterator[Any]:
        """A loader shuffles and augments as it is read."""
        site, end = (*self.noise.site, (0, self.flow.statement[1])), object()

        def at_site(function: Any, *args: Any) -> Any:
            outer, self.noise.site = self.noise.site, site
            try:
                return self.noise.seeded(function, *args)
            finally:
                self.noise.site = outer

        iterator = at_site(iter, value)
        items = (at_site(next, iterator, end) for _ in itertools.count())
        return itertools.takewhile(lambda item: item is not end, items)

    def shown(self, value: Any) -> Any:
        """The value in an f-string."""
        return value


def _is_activation(tensor: Tensor) -> bool:
    return (tensor if tensor._base is None else tensor._base).grad_fn is not None


def _on_cpu(value: Any) -> Any:
    is_device = isinstance(value, (str, torch.device)) and str(value).startswith(_ACCELERATORS)
    return "cpu" if is_device or type(value) is int else value
