"""The operations of a run with stubs: nothing fails, and each gradient keeps its path."""

from __future__ import annotations

import argparse
import builtins
import operator
import types
from contextlib import suppress
from typing import Any, Callable, Iterable

import torch
from torch import Tensor, nn

from autofix.worker.stubs import squares
from autofix.worker.stubs.scaler import Scaler
from autofix.worker.stubs.squares import SHAPE, Layer, leaves
from autofix.worker.stubs.stub import NUMBER, Stub, facts, key_for
from autofix.worker.training import guesses
from autofix.worker.training.flow import LoopRuntime
from autofix.worker.training.operations import Operations
from autofix.worker.training.unresolved import Unresolved, as_tensor, blend, ingredients, spread

_COUNTING = ("mod", "floordiv", "imod", "ifloordiv", "lt", "le", "gt", "ge")
_OUT_OF_REACH = (
    *(getattr(builtins, name) for name in ("open", "input", "eval", "exec")),
    torch.load,
)
_PARALLEL = (nn.DataParallel, nn.parallel.DistributedDataParallel)
_PLACEMENT = ("device", "dtype", "non_blocking", "pin_memory")
_STORED = "__autofix_stored__"


class StubOperations(Operations):
    def __init__(self, flow: LoopRuntime) -> None:
        super().__init__(flow)
        self._unresolved = Unresolved(self)

    def rely_on(self, stub: Stub) -> None:
        pass

    def result_of(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        return self._unresolved.call(callee, args, kwargs)

    def _or_blend(self, name: str, parts: Any, compute: Callable[[], Any]) -> Any:
        try:
            return compute()
        except (Exception, SystemExit):
            if self.flow.recorder.record.stale:
                raise
            return blend(self, name, parts)

    def call_own(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        """Its statements are stubbed one by one, so only the call itself can fail."""
        try:
            result = callee(*spread(callee, args, kwargs), **kwargs)
        except Exception:
            if self.flow.recorder.record.stale:
                raise
            self.trace.guessed = True
            self.trace.failures.add(self.flow.statement[1])
            return blend(self, name, [getattr(callee, "__self__", callee), args, kwargs])
        if isinstance(callee, type) and isinstance(result, nn.Module):
            self._unresolved.adopt_layers(result)
        return result

    def call_foreign(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        owner = getattr(callee, "__self__", None)
        if isinstance(owner, (Tensor, nn.Module)) and name in guesses.CASTS - {"train", "eval"}:
            return owner
        if isinstance(owner, nn.Module) and name.endswith("parameters"):
            self._unresolved.adopt_layers(owner)
        if isinstance(owner, Scaler):
            return callee(*args, **kwargs)
        if isinstance(callee, Tensor):  # A method of what an unresolved model returned.
            return blend(self, name, [callee, args, kwargs])
        module = getattr(callee, "__module__", None) or ""
        if any(callee is each for each in _OUT_OF_REACH) or guesses.EXTERNAL_TORCH.match(module):
            return Stub(self, name, key_for(name, self.noise.next_seed()))
        parts = [callee if isinstance(callee, nn.Module) else owner, args, kwargs]
        is_torch = module.startswith("torch") or type(owner).__module__.startswith("torch")
        if isinstance(callee, type) and is_torch:
            return self._or_blend(name, parts, lambda: self._built(name, callee, args, kwargs))
        if isinstance(callee, nn.Module):
            return self._through(callee, args, kwargs)
        if is_torch or getattr(torch, name, None) is callee:
            return self._or_blend(name, parts, lambda: self._torch(name, callee, args, kwargs))
        return self._or_blend(name, parts, lambda: self._python(name, callee, args, kwargs))

    def _built(self, name: str, kind: type, args: Any, kwargs: Any) -> Any:
        if kind in _PARALLEL:
            model = args[0] if args else kwargs["module"]
            if isinstance(model, Stub):
                model.module = model
            return model if isinstance(model, Stub) else nn.DataParallel(model)
        if squares.has_weights(kind):
            return self.noise.seeded(Layer, kind)
        if issubclass(kind, torch.optim.Optimizer):
            return self._unresolved.optimizer(kind, args, kwargs)
        if kind.__module__.startswith("torch.utils.data"):
            return Stub(self, name, key_for(name, self.noise.next_seed()))
        if "lr_scheduler" in kind.__module__:
            if any(isinstance(each, Stub) for each in leaves([args, kwargs])):
                return self.name(name)
        elif issubclass(kind, nn.Module):
            args = [self._unresolved.as_module(kind, each) for each in args]
        elif not issubclass(kind, torch.device):
            return self._torch(name, kind, args, kwargs)
        return kind(*args, **kwargs)

    def _through(self, module: nn.Module, args: Any, kwargs: Any) -> Any:
        """A call of one of torch's own modules."""
        if isinstance(module, nn.Sequential):
            value = args[0] if args else kwargs.get("input")
            for position, layer in enumerate(module):
                value = self.call((position, 0, type(layer).__name__, False), layer, value)
            return value
        if isinstance(module, nn.DataParallel):
            return self.call((0, 0, "module", False), module.module, *args, **kwargs)
        name, parts = type(module).__name__, [module, args, kwargs]
        if isinstance(module, Layer):
            return self._or_blend(name, parts, lambda: module(*ingredients([args, kwargs])[0]))
        return self._or_blend(name, parts, lambda: self._torch(name, module, args, kwargs))

    def _torch(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        owner = getattr(callee, "__self__", None)
        kwargs = {key: each for key, each in kwargs.items() if key not in _PLACEMENT}
        is_sized = name.endswith("Tensor") and all(isinstance(each, int) for each in args)
        if (name in guesses.SIZED and not isinstance(owner, Tensor)) or is_sized:
            callee, args = getattr(torch, guesses.SIZED.get(name, "zeros")), [SHAPE]
            kwargs = {"requires_grad": kwargs.get("requires_grad") is True}
        elif isinstance(owner, Tensor) and name == "backward":
            if not args and kwargs.get("gradient") is None:
                kwargs["gradient"] = torch.ones_like(owner)
        elif isinstance(owner, Tensor) and name in ("item", "numpy", "tolist"):
            return float(owner.detach().float().mean()) if name == "item" else owner.detach()
        elif name.startswith("clip_grad"):
            args = [args[0], *(1.0 if isinstance(each, Stub) else each for each in args[1:])]
        elif name == "load_state_dict" and isinstance(args[0], Stub):
            return None
        if isinstance(owner, nn.Module):
            args = [self._unresolved.as_module(type(owner), each) for each in args]
        else:
            args = [_with_tensors(each) for each in args]
            kwargs = {key: _with_tensors(each) for key, each in kwargs.items()}
        if name == "backward" or isinstance(owner, torch.optim.Optimizer):
            with suppress(RuntimeError):
                return self.noise.seeded(callee, *args, **kwargs)
            self.trace.failures.add(self.flow.statement[1])
            return None
        return _fitted(self.noise.seeded(callee, *args, **kwargs))

    def _python(self, name: str, callee: Any, args: Any, kwargs: Any) -> Any:
        first = args[0] if args else None
        if callee is range:
            return _shortened(args)
        if callee in (float, int) and isinstance(first, (Tensor, Stub)):
            return first if isinstance(first, Stub) else callee(first.detach().float().mean())
        if callee is type and isinstance(first, Layer):
            return first.kind
        if callee is isinstance and isinstance(first, Layer):
            return issubclass(first.kind, args[1])
        if callee is getattr and len(args) == 2:
            return self.attribute(*args)
        if callee in (zip, enumerate, list, tuple):
            args = [self.items(e, None) if isinstance(e, Tensor) else e for e in args]
        if isinstance(getattr(callee, "__self__", None), argparse.ArgumentParser):
            kwargs.pop("required", None)
            if name.startswith("parse_") and not args:
                return _with_every_setting(self, callee(*args, **kwargs))
        return self.noise.seeded(callee, *args, **kwargs)

    def compute(self, name: str, operands: tuple[Any, ...]) -> Any:
        has_tensor = any(isinstance(each, Tensor) for each in operands)
        if has_tensor:
            operands = tuple(_with_tensors(each) for each in operands)
        elif any(isinstance(each, Stub) for each in operands):
            if name in ("eq", "ne"):
                return (operands[0] is operands[1]) == (name == "eq")
            if name in ("add", "iadd") and any(isinstance(each, list) for each in operands):
                return [item for each in operands for item in each]
            if name not in _COUNTING or isinstance(operands[0], str):
                return blend(self, name.replace("i", "", name[0] == "i"), operands)
            operands = tuple(int(e) if isinstance(e, Stub) else e for e in operands)
        function = getattr(operator, f"__{name}__")
        if name[0] == "i" and name != "invert":
            if not has_tensor or not _is_graph(operands):
                with suppress(Exception):
                    return function(*operands)
            # Reshapes are approximated here, so a write could invalidate the wrong save.
            name, function = name[1:], getattr(operator, f"__{name[1:]}__")
        return self._or_blend(name, operands, lambda: _fitted(function(*operands)))

    def attribute(self, owner: Any, name: str) -> Any:
        try:
            return super().attribute(owner, name)
        except Exception:
            if isinstance(owner, (Tensor, torch.distributions.Distribution)):
                return blend(self, name, [owner])
            if isinstance(owner, Layer):
                return self.name(name)
            made = Stub(self, name, key_for(type(owner).__name__, name))
            # A module or a class may be torch's own, which outlives the run.
            if not isinstance(owner, (type, types.ModuleType, types.FunctionType)):
                with suppress(Exception):
                    setattr(owner, name, made)
            return made

    def item(self, owner: Any, index: Any) -> Any:
        if isinstance(owner, Tensor):
            if isinstance(index, str) and index in vars(owner).get(_STORED, ()):
                return vars(owner)[_STORED][index]
            if type(index) is int and index in (0, 1) and owner.dim():
                return squares.halves(owner)[index]
            if any(isinstance(each, (Stub, str)) for each in leaves(index)):
                return blend(self, "item", [owner, index])
            return self._or_blend("item", [owner, index], lambda: _fitted(owner[index]))
        if isinstance(owner, (list, tuple, nn.ModuleList)) and isinstance(index, Stub) and owner:
            index = facts(index).key % len(owner)
        try:
            return owner[index]
        except Exception:
            return self.name(index if isinstance(index, str) else "item")

    def store(self, owner: Any, index: Any, value: Any) -> None:
        if not isinstance(owner, Tensor):
            is_setting = isinstance(owner, dict) and isinstance(owner.get(index), float)
            owner[index] = guesses.LEARNING_RATE if is_setting and index == "lr" else value
        elif isinstance(index, str):
            vars(owner).setdefault(_STORED, {})[index] = value
        else:
            owner.copy_(as_tensor(blend(self, "store", [owner.clone(), index, value])))

    def bound(self, value: Any, shape: Any, labels: tuple[str, ...]) -> Any:
        value = self._unpacked(value, shape)
        for label, each in zip(labels, [value] if shape is None else value):
            if label and isinstance(each, Stub) and facts(each).is_result:
                facts(each).name, facts(each).is_result = label, False
        return value

    def _unpacked(self, value: Any, shape: Any) -> Any:
        if not isinstance(shape, tuple):
            return value
        if isinstance(value, Tensor):
            many = [squares.mixed(("part", n), [value]) for n in range(len(shape))]
            parts: list[Any] = list(squares.halves(value)) if len(shape) == 2 else many
        elif isinstance(value, Stub):
            parts = [value[position] for position in range(len(shape))]
        else:
            parts = self._or_blend("parts", [value], lambda: list(value))
            if not isinstance(parts, list):
                return self._unpacked(parts, shape)
            if "*" in shape and len(parts) >= len(shape) - 1:
                return parts
            parts += [blend(self, f"part {n}", parts[-1:]) for n in range(len(parts), len(shape))]
        return [self._unpacked(part, own) for part, own in zip(parts, shape)]

    def items(self, value: Any, shape: Any) -> Iterable[Any]:
        if isinstance(value, Tensor):
            value = squares.halves(value)
        elif not isinstance(value, Iterable) and not hasattr(value, "__getitem__"):
            value = self.name("items")
        return (self._unpacked(each, shape) for each in value)

    def shown(self, value: Any) -> Any:
        return float(value.detach().float().mean()) if isinstance(value, Tensor) else value


def _is_graph(operands: tuple[Any, ...]) -> bool:
    needs = (isinstance(each, Tensor) and each.requires_grad for each in operands)
    return torch.is_grad_enabled() and any(needs)


def _with_tensors(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_with_tensors, value))
    return as_tensor(value) if isinstance(value, Stub) else value


def _fitted(result: Any) -> Any:
    """Raises ValueError for what is not finite, since stubs know nothing of a value's range."""
    if isinstance(result, Tensor):
        if result.is_floating_point() and not result.detach().sum().isfinite():
            raise ValueError("not finite")
        return squares.fitted(result)
    if isinstance(result, tuple) and any(isinstance(each, Tensor) for each in result):
        parts = [_fitted(each) for each in result]
        return tuple(parts) if type(result) is tuple else type(result)(parts)
    return result


def _shortened(bounds: Any) -> range:
    if any(isinstance(each, Stub) for each in bounds):
        start = bounds[0] if bounds[1:] and isinstance(bounds[0], int) else 0
        return range(start, start + NUMBER)
    return range(*bounds)[: guesses.MAX_ITERATIONS]


def _with_every_setting(operations: Operations, parsed: Any) -> Any:
    """An option without a default is taken to have been given."""
    for name, value in vars(parsed).items() if isinstance(parsed, argparse.Namespace) else ():
        vars(parsed)[name] = operations.name(name) if value is None else value
    return parsed
