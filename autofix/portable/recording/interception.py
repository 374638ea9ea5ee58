"""See each weight that a run makes, each backward pass, and each step of its optimizers.

Old releases of torch have no hooks for a step, so each optimizer's is wrapped.
"""

from __future__ import annotations

import functools
import types
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, fields
from typing import Any, Callable, Iterator

import torch
from torch.optim import Optimizer


@dataclass
class BackwardCall:
    """Of autograd's engine, through which every `backward` and `grad` goes, under its names."""

    function: Callable[..., Any]
    tensors: tuple[Any, ...]
    grad_tensors: tuple[Any, ...]
    keep_graph: bool
    create_graph: bool
    inputs: Any = ()
    allow_unreachable: bool = False
    accumulate_grad: bool = False

    @property
    def losses(self) -> list[torch.Tensor]:
        return [each for each in self.tensors if isinstance(each, torch.Tensor)]

    @property
    def is_inner(self) -> bool:
        """It is part of a computation that goes on, such as a gradient penalty."""
        return self.create_graph and not self.accumulate_grad

    def run(self) -> Any:
        return self.function(*(getattr(self, name) for name in _PARAMETERS))


_PARAMETERS = [each.name for each in fields(BackwardCall)[1:]]


class _Engine:
    def __init__(self, engine: Any, handle: Callable[[BackwardCall], Any]) -> None:
        self._engine, self._handle = engine, handle

    def run_backward(self, *args: Any, **kwargs: Any) -> Any:
        known = {name: kwargs.pop(name) for name in _PARAMETERS if name in kwargs}
        function = functools.partial(self._engine.run_backward, **kwargs)
        return self._handle(BackwardCall(function, *args, **known))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)


@contextmanager
def seeing_passes(handle: Callable[[BackwardCall], Any]) -> Iterator[None]:
    """`handle` has to run the call. One that was entered later is asked first."""
    variable: Any = torch.autograd.Variable
    engine = variable._execution_engine
    variable._execution_engine = _Engine(engine, handle)
    try:
        yield
    finally:
        variable._execution_engine = engine


@contextmanager
def wrapping(owner: Any, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """The wrapper is given the original, and then the arguments."""
    original, entry = getattr(owner, name), vars(owner)[name]
    setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))
    try:
        yield
    finally:
        setattr(owner, name, entry)


@contextmanager
def seeing_weights(
    note_weight: Callable[[torch.Tensor, Any], object],
    step: Callable[[Optimizer, functools.partial[Any]], Any],
    note_optimizer: Callable[[Optimizer], object] = lambda optimizer: None,
) -> Iterator[None]:
    """`note_weight` also gets the weight's data, and `step` the call that it stands in for."""

    def new_weight(new: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        weight = new(*args, **kwargs)
        note_weight(weight, args[1] if args[1:] else kwargs.get("data"))
        return weight

    def new_optimizer(build: Any, optimizer: Optimizer, *args: Any, **kwargs: Any) -> None:
        build(optimizer, *args, **kwargs)
        own = type(optimizer).step

        @functools.wraps(own)
        def seen(owner: Optimizer, *args: Any, **kwargs: Any) -> Any:
            return step(owner, functools.partial(own, owner, *args, **kwargs))

        if "step" not in vars(optimizer):
            vars(optimizer)["step"] = types.MethodType(seen, optimizer)
            note_optimizer(optimizer)

    with ExitStack() as stack:
        stack.enter_context(wrapping(torch.nn.Parameter, "__new__", new_weight))
        for name in ("__init__", "__setstate__"):  # The second makes a copy, or unpickles.
            stack.enter_context(wrapping(Optimizer, name, new_optimizer))
        yield


def settings_of(optimizer: Optimizer, group: dict[str, Any]) -> str:
    shown = (f"{n}={each}" for n, each in group.items() if isinstance(each, (int, float, tuple)))
    return f"{type(optimizer).__name__}({', '.join(shown)})"
