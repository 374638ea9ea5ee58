"""Build the object that a frame runs in, and the arguments of its function."""

from __future__ import annotations

import inspect
import json
import types
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

import torch

from autofix.portable.protocol import Frame
from autofix.portable.syntax.trees import definition_named
from autofix.worker.harness import layers
from autofix.worker.harness.loading import WriteLoader
from autofix.worker.runtime.plan import Plan
from autofix.worker.session.interception import unseen
from autofix.worker.stubs import guesses
from autofix.worker.stubs.saved_context import SavedContext
from autofix.worker.stubs.stub import Stub
from autofix.worker.stubs.usage import uses_in

# A caller's number up to this one is a choice, such as a stride, and not a width.
LARGEST_CHOICE = 4
_uses = lru_cache(maxsize=64)(uses_in)


def is_backward(frame: Frame) -> bool:
    """That of an `autograd.Function`, which has no `self`."""
    return frame.function.endswith(".backward") and frame.owner is None


def function_of(loader: WriteLoader, frame: Frame, plan: Plan) -> tuple[Any, Any]:
    """What to call, and the object that it belongs to, if any."""
    function = loader.member(frame.path, frame.function)
    function, instance = inspect.unwrap(function) if plan.bare else function, None
    if frame.owner is not None:
        instance = _build(loader, frame, frame.owner, plan)
        if isinstance(function, property):
            function = function.fget
        takes_self = next(iter(inspect.signature(function).parameters), "") == "self"
        if isinstance(function, types.FunctionType) and (takes_self or "<" not in frame.function):
            function = types.MethodType(function, instance)
    return function, instance


def callee(loader: WriteLoader, frame: Frame | str, plan: Plan) -> Any:
    """A frame's function or a layer, for a call that was meant for something around it."""
    if isinstance(frame, str):
        return layers.small_layer(frame)
    function, instance = function_of(loader, frame, plan)
    loader.runtime.observed.append((f"`{frame.function}`", instance))
    signature = inspect.signature(function)
    kinds = [each.kind for each in signature.parameters.values()]
    takes = len(kinds) if inspect.Parameter.VAR_POSITIONAL not in kinds else None

    def call(*args: Any, **kwargs: Any) -> Any:
        known = {name: each for name, each in kwargs.items() if name in signature.parameters}
        args = args[:takes] or (() if known else tuple(kwargs.values())[:1])
        given = signature.bind_partial(*args, **known).arguments
        missing = {n: v for n, v in arguments_for(loader, frame, function, plan) if n not in given}
        return function(*args, **known, **missing)

    return call


def arguments_for(
    loader: WriteLoader, frame: Frame, function: Callable[..., Any], plan: Plan
) -> Iterator[tuple[str, Any]]:
    definition = definition_named(loader.tree(frame.path), frame.function)
    uses = _uses(definition)
    for position, (parameter, annotation) in enumerate(_parameters(function)):
        name = parameter.name
        use = uses.get(name, "")
        # An annotation with a class of the project's says less than the use does.
        annotation = use if not annotation or use in (guesses.INDEX, guesses.MODULE) else annotation
        required = annotation.replace("None", "").replace("Optional", "").strip("[|] ")
        if is_backward(frame) and not position:
            yield name, SavedContext(definition, plan)
        elif guesses.RATE.match(name) and (name != "p" or position):
            yield name, plan.setting(name)
        elif name in plan.settings:
            is_flag = isinstance(parameter.default, bool)
            yield name, plan.argument(name, "bool" if is_flag else required)
        elif parameter.default is parameter.empty:
            yield name, plan.argument(name, annotation)
        elif parameter.default is None and not position:
            yield name, plan.argument(name, required)


def _build(loader: WriteLoader, frame: Frame, owner: tuple[str, str], plan: Plan) -> Any:
    kind, runtime = loader.member(*owner), loader.runtime
    known = {
        name: value
        for name, value in json.loads(frame.constructor).items()
        if type(value) is not int or value <= LARGEST_CHOICE
    }
    uses = _uses(definition_named(loader.tree(owner[0]), owner[1] + ".__init__"))
    arguments: dict[str, Any] = {}
    for parameter, annotation in _constructor_parameters(kind):
        name, default = parameter.name, parameter.default
        is_list = uses.get(name) == guesses.LIST
        if name in plan.settings:
            arguments[name] = plan.setting(name, "bool" if type(default) is bool else annotation)
        elif guesses.RATE.match(name) and (default is parameter.empty or _is_rate(default)):
            arguments[name] = plan.rate
        elif name in known:
            arguments[name] = known[name]
        elif default is parameter.empty or (is_list and _is_empty_list(default)):
            arguments[name] = plan.setting(name, annotation or guesses.LIST * is_list)
        else:
            arguments[name] = plan.smaller(name, default)
    if inspect.isabstract(kind):
        kind.__abstractmethods__ = frozenset()
    instance = kind.__new__(kind)
    if isinstance(instance, torch.nn.Module):
        # In case the constructor's own call of its base has to be left out.
        torch.nn.Module.__init__(instance)
        vars(instance).update({k: v for k, v in arguments.items() if type(v) is Stub})
    runtime.building = instance
    try:
        instance.__init__(**arguments)
    finally:
        runtime.building = None
    if isinstance(instance, torch.nn.Module) and not frame.function.endswith(".__init__"):
        with unseen():
            _as_if_trained(instance)
    return instance


def _as_if_trained(module: torch.nn.Module) -> None:
    """A weight that starts at zero would hide the write that it scales."""
    for weight in module.parameters():
        if type(weight) is torch.nn.Parameter and weight.is_floating_point() and weight.numel():
            values = weight.detach()
            if float(values.abs().max()) < 1e-3:
                values.uniform_(0.1, 0.4)


def _parameters(function: Callable[..., Any]) -> Iterator[tuple[inspect.Parameter, str]]:
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            annotation = parameter.annotation
            yield parameter, "" if annotation is parameter.empty else str(annotation)


def _constructor_parameters(kind: type) -> Iterator[tuple[inspect.Parameter, str]]:
    """With those that `*args, **kwargs` pass on to a base of the project's."""
    seen: set[str] = set()
    for each in kind.__mro__:
        constructor = vars(each).get("__init__")
        if not isinstance(constructor, types.FunctionType):
            continue
        if each is not kind and each.__module__.startswith("torch.nn.modules.module"):
            return
        for parameter, annotation in list(_parameters(constructor))[1:]:
            is_own = not seen or parameter.default is parameter.empty
            if parameter.name not in seen and is_own:
                yield parameter, annotation
        signature = inspect.signature(constructor).parameters
        if not {"args", "kwargs"} <= set(signature):
            return
        seen |= set(signature)


def _is_rate(default: object) -> bool:
    return default is None or type(default) in (int, float)


def _is_empty_list(default: object) -> bool:
    return isinstance(default, (list, tuple)) and not default
