"""One run of the user's code: kept on the CPU, fed an example, and recorded."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

import torch

from autofix.verify.worker import oracle
from autofix.verify.worker.examples import Example, OutOfTime
from autofix.verify.worker.interception import Mode

_ACCELERATORS = ("cuda", "mps", "xpu")


class Session(Mode):
    def __init__(
        self, example: Example, as_oracle: bool, updates_leaf: bool, deadline: float
    ) -> None:
        super().__init__()
        self.example = example
        self.as_oracle = as_oracle
        self.updates_leaf = updates_leaf
        self.deadline = deadline
        self.spoiled = oracle.Spoiled()
        self.losses: list[torch.Tensor] = []
        # In order of creation, which a fix does not change.
        self.leaves: dict[int, torch.Tensor] = {}
        self._drawn = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        new_parameter = torch.nn.Parameter.__new__

        def recorded(*args: Any, **kwargs: Any) -> torch.Tensor:
            made = new_parameter(*args, **kwargs)
            return self.leaves.setdefault(id(made), made)

        self.example.start()
        with ExitStack() as stack:
            stack.callback(torch.set_default_dtype, torch.get_default_dtype())
            stack.callback(torch.autograd.set_detect_anomaly, False)
            stack.enter_context(torch.enable_grad())
            stack.enter_context(mock.patch.object(torch.nn.Parameter, "__new__", recorded))
            if self.as_oracle:
                stack.enter_context(oracle.snapshots(self.spoiled))
            stack.enter_context(self)
            yield

    def check_time(self) -> None:
        if time.process_time() > self.deadline:
            raise OutOfTime

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        self.check_time()
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name in ("cuda", "pin_memory"):
            return args[0]
        if name in ("to", "_parse_to"):
            args = tuple(map(_on_cpu, args))
        if "device" in kwargs:
            kwargs["device"] = "cpu"
        if name in ("backward", "grad") and args:
            losses = args[0] if isinstance(args[0], (list, tuple)) else [args[0]]
            self.losses += [each.detach().clone() for each in losses]
        result = self._call(func, name, args, kwargs)
        if name in ("randn", "randn_like") and "out" not in kwargs:
            result = self.example.shaped(result, self._drawn).requires_grad_(result.requires_grad)
            self._drawn += 1
        made = args[0] if name == "__set__" else result
        # Views are ruled out first: `is_leaf` raises for one that was written under `no_grad`.
        if isinstance(made, torch.Tensor) and made._base is None:
            if made.requires_grad and made.is_leaf:
                self.leaves.setdefault(id(made), made)
        return result

    def _call(
        self, func: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if not self.as_oracle:
            return func(*args, **kwargs)
        try:
            result = func(*args, **kwargs)
        except RuntimeError as error:
            if "leaf Variable" not in str(error) or (
                name == "__setitem__" and not self.updates_leaf
            ):
                raise
            self.spoiled.count += 1
            return oracle.on_leaf(partial(func, **kwargs), args, self.updates_leaf)
        if name in oracle.MULTI_VIEW and args and args[0].requires_grad:
            return oracle.single_views(args[0], result)
        return result


def _on_cpu(value: Any) -> Any:
    is_device = isinstance(value, (str, torch.device)) and str(value).startswith(_ACCELERATORS)
    return "cpu" if is_device or type(value) is int else value
