"""What the worker changes once, so that code written for a GPU and a folder of its own runs."""

from __future__ import annotations

import builtins
import copy
import io
import operator
import os
import types
from typing import Any

import torch

_REAL_OPEN = io.open
_ONLY_KEEP_DYNAMO_OUT = ("torch._compile", "torch.optim.optimizer")


# Where a relative path is looked for, since the working directory is an empty scratch folder.
project_folders: list[str] = []


def install() -> None:
    builtins.open = io.open = _open
    for name in ("set_device", "synchronize", "empty_cache"):
        setattr(torch.cuda, name, lambda *args, **kwargs: None)
    for kind in ("Float", "Double", "Half", "Long", "Int", "Byte", "Bool"):
        setattr(torch.cuda, f"{kind}Tensor", getattr(torch, f"{kind}Tensor"))
    # No other process may run, and shared memory lies outside the scratch folder.
    torch.utils.data.DataLoader._get_iterator = _without_workers  # type: ignore[method-assign, assignment]
    torch.Tensor.share_memory_ = _as_it_is  # type: ignore[method-assign, assignment]
    # Compiled code hides its saves from hooks, and takes longer to build than the budget allows.
    torch.compile = torch.jit.script = _as_it_is  # type: ignore[assignment]
    _spare_slow_imports()


def _open(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
    is_path = isinstance(file, (str, os.PathLike))
    if is_path and not set(mode) & set("wax+") and not os.path.exists(file):
        paths = (os.path.join(folder, file) for folder in project_folders)
        file = next(filter(os.path.isfile, paths), file)
    return _REAL_OPEN(file, mode, *args, **kwargs)


def _without_workers(loader: Any) -> Any:
    alone = copy.copy(loader)
    alone.num_workers = alone.timeout = 0
    return torch.utils.data.dataloader._SingleProcessDataLoaderIter(alone)


def _as_it_is(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    return _as_it_is if function is None else function


class _TorchWithoutDynamo:
    _dynamo = types.SimpleNamespace(disable=_as_it_is, graph_break=lambda: None)

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)


def _spare_slow_imports() -> None:
    """Each takes about as long as torch itself, and does nothing for eager code.

    The first optimizer imports dynamo only to switch it off. A backward pass that is given a
    gradient imports SymPy to compare two shapes.
    """
    real, without_dynamo = builtins.__import__, _TorchWithoutDynamo()
    shapes = types.SimpleNamespace(expect_true=bool, sym_eq=operator.eq)

    def importing(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer = (globals or {}).get("__name__")
        if name == "torch._dynamo" and importer in _ONLY_KEEP_DYNAMO_OUT and not fromlist:
            return without_dynamo
        if name == "torch.fx.experimental.symbolic_shapes" and importer == "torch.autograd":
            if fromlist and vars(shapes).keys() >= set(fromlist):
                return shapes
        return real(name, globals, locals, fromlist, level)

    builtins.__import__ = importing
