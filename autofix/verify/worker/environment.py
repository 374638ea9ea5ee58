"""What the worker changes in torch once, so that code written for a GPU runs, and starts soon."""

from __future__ import annotations

import builtins
import types
from typing import Any

import torch

_ONLY_KEEP_DYNAMO_OUT = ("torch._compile", "torch.optim.optimizer")


def install() -> None:
    for name in ("set_device", "synchronize", "empty_cache"):
        setattr(torch.cuda, name, lambda *args, **kwargs: None)
    for kind in ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    # Compiled code hides its saves from hooks, and takes longer to build than the budget allows.
    torch.compile = torch.jit.script = _as_it_is  # type: ignore[assignment]
    _spare_dynamo()


def _as_it_is(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _as_it_is if function is None else function


class _TorchWithoutDynamo:
    _dynamo = types.SimpleNamespace(disable=_as_it_is, graph_break=lambda: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _spare_dynamo() -> None:
    """The first optimizer imports dynamo, as slow as torch itself, only to switch it off."""
    real, stand_in = builtins.__import__, _TorchWithoutDynamo()

    def importing(name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        if name == "torch._dynamo" and (globals or {}).get("__name__") in _ONLY_KEEP_DYNAMO_OUT:
            if not any(args[1:2]):  # No `from ... import`.
                return stand_in
        return real(name, globals, *args, **kwargs)

    builtins.__import__ = importing  # type: ignore[assignment]
