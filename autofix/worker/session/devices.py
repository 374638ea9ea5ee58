"""Imitate a GPU on the CPU: a move makes a copy exactly when it changes the device."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch

from autofix.worker.session.results import RunFacts
from autofix.worker.session.writes import tensors_in

# What `.device` says of a tensor on the imitated GPU. All of torch takes it for the CPU.
_GPU = torch.device("cpu", 0)
_ACCELERATORS = ("cuda", "mps", "xpu", str(_GPU))
_MARK = "_autofix_on_gpu"
_MOVES = frozenset({"cuda", "cpu", "to", "type_as"})
_AUTOCAST = inspect.signature(torch.autocast.__init__)


class Devices:
    def __init__(self, facts: RunFacts, moves_copy: bool) -> None:
        self._facts = facts
        self._moves_copy = moves_copy
        """False where the inputs are generated, and may be on the GPU already."""

    def call(
        self, function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if name == "pin_memory":
            return args[0].clone()
        if name == "_parse_to":
            return function(*(_GPU if _is_gpu(each) else each for each in args), **kwargs)
        if name in _MOVES:
            return self._moved(function, name, args, kwargs)
        device = kwargs.get("device")
        if device is not None:
            self._facts.used_accelerator |= _is_gpu(device)
            kwargs = {**kwargs, "device": "cpu"} if _is_gpu(device) else kwargs
        result = function(*args, **kwargs)
        if not self._facts.used_accelerator:
            return result
        if name == "__get__" and isinstance(result, torch.device):
            return _GPU if _is_gpu(args[0]) else result
        if name == "__set__" and isinstance(args[1], torch.Tensor):
            setattr(args[0], _MARK, _is_gpu(args[1]))
        elif _is_gpu(device) or (device is None and any(map(_is_gpu, tensors_in(*args)))):
            for each in tensors_in(result):
                setattr(each, _MARK, True)
        return result

    def _moved(
        self, function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        tensor, given = args[0], [*args[1:2], kwargs.get("device")]
        places = [n for n in given if type(n) in (str, int, torch.device) or torch.is_tensor(n)]
        to_gpu = name == "cuda" or (any(map(_is_gpu, places)) if places else None)
        to_gpu = _is_gpu(tensor) if to_gpu is None and name != "cpu" else bool(to_gpu)
        self._facts.used_accelerator |= to_gpu
        if name == "cuda":
            result = tensor
        else:
            rest = [n if torch.is_tensor(n) or not _is_gpu(n) else "cpu" for n in args[1:]]
            named = {**kwargs, "device": "cpu"} if _is_gpu(kwargs.get("device")) else kwargs
            result = function(tensor, *rest, **named)
        if result is tensor and to_gpu != _is_gpu(tensor):
            if self._moves_copy or (tensor.requires_grad and tensor.grad_fn is None):
                result = tensor.clone()
        if self._facts.used_accelerator:
            setattr(result, _MARK, to_gpu)
        return result

    @contextmanager
    def watching_autocast(self) -> Iterator[None]:
        """That of a GPU casts other operations than the CPU's, so it is noted and left off."""
        build, facts = torch.autocast.__init__, self._facts

        def building(*args: Any, **kwargs: Any) -> None:
            given = _AUTOCAST.bind(*args, **kwargs).arguments
            is_on = bool(given.get("enabled", True))
            is_gpus = given["device_type"] != "cpu"
            facts.used_autocast |= is_on
            facts.lacked_autocast |= is_on and (is_gpus or facts.used_accelerator)
            if is_gpus:
                build(args[0], "cuda", enabled=False)
            else:
                build(*args, **kwargs)

        with mock.patch.object(torch.autocast, "__init__", building):
            yield


def inherit_device(made: torch.Tensor, source: Any) -> None:
    if isinstance(source, torch.Tensor) and _is_gpu(source):
        setattr(made, _MARK, True)


def _is_gpu(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return bool(vars(value).get(_MARK, value._base is not None and _is_gpu(value._base)))
    is_named = isinstance(value, (str, torch.device)) and str(value).startswith(_ACCELERATORS)
    return is_named or type(value) is int
