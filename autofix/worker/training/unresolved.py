"""Calls of unresolved values. A model gets a real weight, and an optimizer is made real."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor, nn

from autofix.portable import roles
from autofix.worker.stubs import squares
from autofix.worker.stubs.squares import leaves
from autofix.worker.stubs.stub import NUMBER, Stub, facts, family, key_for
from autofix.worker.training import guesses
from autofix.worker.training.operations import Operations

_PLAIN = (bool, int, float, str, slice, type(None), type(...))
_OPTIMIZER_METHODS = ("step", "zero_grad")


def as_tensor(value: Any) -> Tensor:
    if not isinstance(value, Stub):
        return torch.as_tensor(value)
    return squares.generated(facts(value).key)


def ingredients(parts: Any) -> tuple[list[Tensor], list[Tensor], list[Any]]:
    """The tensors, the weights of the models, and the constants among some values."""
    inputs: list[Tensor] = []
    weights: list[Tensor] = []
    constants: list[Any] = []
    for each in leaves(parts):
        if isinstance(each, Tensor):
            inputs.append(each)
        elif isinstance(each, Stub):
            inputs.append(as_tensor(each))
        elif isinstance(each, nn.Module):
            weights += list(each.parameters())
        elif isinstance(each, _PLAIN):
            # A float may have been computed, and rounded differently.
            constants.append(f"{each:.4g}" if isinstance(each, float) else each)
    return inputs, weights, constants


def blend(operations: Operations, name: str, parts: Any) -> Any:
    """The result of an operation that could not be run: some function of all that it was given."""
    found = list(leaves(parts))
    if not any(isinstance(each, (Tensor, nn.Module)) for each in found):
        known = [each for each in found if isinstance(each, (Stub, *_PLAIN))]
        made = Stub(operations, name, key_for(name, *known))
        facts(made).is_result = True
        return made
    inputs, weights, constants = ingredients(found)
    return squares.mixed(key_for(name, *constants), inputs, weights)


def spread(callee: Any, args: Any, kwargs: Any) -> Any:
    """Where the arguments end in an unresolved `*batch`, as many of it as the callee needs."""
    last = facts(args[-1]) if args and isinstance(args[-1], Stub) else None
    if last is None or last.parent is None or last.position != NUMBER - 1:
        return args
    own = inspect.signature(callee.forward if isinstance(callee, nn.Module) else callee)
    if any(each.kind == each.VAR_POSITIONAL for each in own.parameters.values()):
        return args
    needed = sum(
        each.kind == each.POSITIONAL_OR_KEYWORD
        and each.default is each.empty
        and name not in kwargs
        for name, each in own.parameters.items()
    )
    more = (last.parent[NUMBER + n] for n in range(needed - len(args)))
    return [*args, *more][: len(own.parameters)]


class Unresolved:
    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._plan, self._trace = operations.flow.plan, operations.trace
        self._models: list[Stub] = []

    def as_module(self, container: type, value: Any) -> Any:
        if not issubclass(container, (nn.Sequential, nn.ModuleList)):
            return value
        if isinstance(value, list):
            return [self.as_module(container, each) for each in value]
        is_unresolved = isinstance(value, (Stub, Tensor))
        return self._operations.noise.seeded(squares.Layer) if is_unresolved else value

    def adopt_layers(self, module: nn.Module) -> None:
        """A module's unresolved attribute is one of its layers, if it is ever called."""
        for name, value in list(vars(module).items()):
            if isinstance(value, Stub):
                facts(value).is_member = True
                if facts(value).name in self._plan.models:
                    self._weights(value)
                    module._parameters[f"{name}_weight"] = facts(value).weight

    def optimizer(self, kind: type, args: Any, kwargs: Any) -> Any:
        """The user's own, without the settings that are unknown."""
        given = args[0] if args else kwargs.pop("params")
        groups = [_known(each) if isinstance(each, dict) else each for each in given]
        if not groups or any(isinstance(each, Stub) for each in groups):
            return self._operations.name("optimizer")
        kwargs = _known(kwargs)
        if args[1:] and isinstance(args[1], float):
            kwargs["lr"] = args[1]
        return kind(groups, **{"lr": guesses.LEARNING_RATE, **kwargs})

    def call(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        own = facts(callee)
        owner, name = own.parent, own.name
        if name in ("backward", "manual_backward") and args and isinstance(args[0], Tensor):
            return args[0].backward(torch.ones_like(args[0]), **kwargs)
        if name == "scale" and args and isinstance(args[0], Tensor):
            return args[0]
        if name == "prepare" and args:
            return args if args[1:] else args[0]
        if name == "step" and args and self._is_optimizer(args[0]):
            return args[0].step()
        if owner is not None:
            if name in guesses.CASTS:
                return owner
            if name in _OPTIMIZER_METHODS and not args and self._is_optimizer(owner):
                return self._optimize(owner, name, kwargs)
            if name in ("parameters", "named_parameters", "state_dict"):
                named = {str(n): each for n, each in enumerate(self._weights(owner))}
                if name == "state_dict":
                    return {key: each.detach() for key, each in named.items()}
                return iter(named.values() if name == "parameters" else named.items())
            if name == "load_state_dict" and args and isinstance(args[0], dict):
                for weight, value in zip(self._weights(owner), args[0].values()):
                    weight.data.copy_(value)
                return None
            if name in ("zero_grad", "requires_grad_") and self._reached(callee):
                return getattr(nn.ParameterList(self._reached(callee)), name)(*args, **kwargs)
            if name == "requires_grad_":
                return as_tensor(owner).requires_grad_(*args)
        return self._computed(callee, args, kwargs)

    def _computed(self, callee: Stub, args: Any, kwargs: Any) -> Any:
        own, operations = facts(callee), self._operations
        model = self._model(callee)
        parts = [squares.joined(*each) if _is_pair(each) else each for each in args]
        given = list(leaves([parts, kwargs]))
        has_input = any(isinstance(each, (Tensor, Stub)) for each in given)
        if has_input and model is not None:
            self._weights(model)
        elif has_input and not own.is_pure:
            self._trace.called |= {own.name, *([facts(own.parent).name] if own.parent else [])}
            if own.is_member and not roles.NO_MODEL.search(own.name):
                self._trace.layers.add(own.name)
        weights = self._reached(callee) if has_input else []
        if weights or any(isinstance(each, Tensor) and each.requires_grad for each in given):
            is_one_model = own.weight is not None and len(weights) == 1
            self._trace.guessed |= bool(weights) and not is_one_model
            inputs, more, constants = ingredients(given)
            key = key_for(own.key, *constants)
            # Twice, since a first layer saves no weight unless its input needs a gradient.
            return squares.mixed(key, inputs, [*weights, *more] * 2)
        is_pure = own.is_pure or any(isinstance(each, Tensor) for each in given)
        if is_pure or (own.parent is not None and hasattr(Tensor, own.name)):
            if not any(isinstance(each, nn.Module) for each in given):
                return blend(operations, own.name, [given, own.key])
        operations.noise.drew()
        made = Stub(operations, own.name, key_for(own.key, operations.noise.next_seed()))
        facts(made).is_result, facts(made).made_from = True, given
        return made

    def _model(self, callee: Stub) -> Stub | None:
        """It, or what it is a method of, if the plan says that it has weights."""
        nearest = (each for each in (callee, facts(callee).parent) if each is not None)
        return next((each for each in nearest if facts(each).name in self._plan.models), None)

    def _weights(self, model: Stub) -> list[nn.Parameter]:
        own = facts(model)
        if own.weight is None:
            own.weight = nn.Parameter(squares.generated((own.key, "weight")) * 6 - 3)
            self._models.append(model)
            recorder = self._operations.flow.recorder
            recorder.weights.add(own.weight).key = key = f"unseen {own.key}"
            recorder.record.names[key] = f"`{own.name}`"
        return [w for w in (facts(each).weight for each in family(model)) if w is not None]

    def _reached(self, callee: Stub) -> list[nn.Parameter]:
        """The weights that a call may use: its own and its parts', or else its owner's."""
        model: Stub | None = callee
        while model is not None and facts(model).weight is None:
            found = [facts(each).weight for each in family(model)]
            if any(each is not None for each in found) and model is callee:
                break
            model = facts(model).parent
        held = (facts(each).weight for each in family(model)) if model is not None else ()
        return [each for each in held if each is not None]

    def _is_optimizer(self, value: Any) -> bool:
        if isinstance(value, Stub):
            own = facts(value)
            holder = facts(own.parent).name if own.parent is not None else ""
            is_entry = roles.is_optimizer(holder) and "sched" not in own.name
            return roles.is_optimizer(own.name) or is_entry
        return isinstance(value, torch.optim.Optimizer)

    def _optimize(self, stub: Stub, method: str, kwargs: Any) -> None:
        own = facts(stub)
        self._trace.unpaired.add(own.name)
        weights = self._held_by(stub) if own.optimizer is None else []
        if weights and method == "step":
            own.optimizer = torch.optim.SGD(weights, lr=guesses.LEARNING_RATE)
            self._operations.flow.recorder.record.optimizers[-1].name = f"`{own.name}`"
        if own.optimizer is not None:
            getattr(own.optimizer, method)()
        elif weights:
            nn.ParameterList(weights).zero_grad()

    def _held_by(self, optimizer: Stub) -> list[Any]:
        own = facts(optimizer)
        given = [each for each in own.made_from if isinstance(each, nn.Parameter)]
        given += [w for m in own.made_from if isinstance(m, nn.Module) for w in m.parameters()]
        is_only = self._plan.models and not roles.loosely(own.name)
        paired = (m for m in self._models if is_only or roles.may_hold(own.name, facts(m).name))
        found = [facts(each) for each in paired]
        twins = [
            each for each in found if own.position is not None and each.position == own.position
        ]
        self._trace.guessed |= not given and not twins and own.position is not None
        return given or [each.weight for each in twins or found]


def _is_pair(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and all(isinstance(e, Tensor) for e in value)


def _known(settings: dict[str, Any]) -> dict[str, Any]:
    def is_known(name: str, value: Any) -> bool:
        return name == "params" or all(isinstance(each, _PLAIN) for each in leaves(value))

    return {name: value for name, value in settings.items() if is_known(name, value)}
