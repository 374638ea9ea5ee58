"""See each call of torch that the user's code makes, on every release."""

from __future__ import annotations

import functools
import types
from contextlib import contextmanager, nullcontext
from typing import Any, Callable, Iterator
from unittest import mock

import torch

_NOT_CALLS = frozenset(
    "__new__ __init__ __init_subclass__ __subclasshook__ __torch_function__ __torch_dispatch__ "
    "__getattribute__ __setattr__ __delattr__ __hash__ __dir__ __sizeof__ __reduce__ "
    "__reduce_ex__ __deepcopy__ __setstate__ __repr__ __str__ _make_subclass".split()
)
_METHODS = (types.FunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)


class _Emulated:
    """A `TorchFunctionMode` for torch 1.x, where that is absent or misses operators.

    As there, a mode does not see the calls that it makes itself, nor those within a call.
    """

    def __enter__(self) -> Any:
        _active.append(self)
        return self

    def __exit__(self, *details: object) -> None:
        _active.pop()


# Before torch 2.5, a mode may not see `x[0]` and `x[0] = y`.
_MISSES_INDEXING = torch.__version__.startswith(("1.", "2.0.", "2.1.", "2.2.", "2.3.", "2.4."))
_active: list[Any] = []
Mode: Any = _Emulated if torch.__version__.startswith("1.") else torch.overrides.TorchFunctionMode


@contextmanager
def unseen() -> Iterator[None]:
    """For calls of our own, made while the user's code runs."""
    modes, _active[:] = _active[:], []
    try:
        with nullcontext() if Mode is _Emulated else torch._C.DisableTorchFunction():
            yield
    finally:
        _active[:] = modes


@contextmanager
def seeing_indexing() -> Iterator[None]:
    """Only on demand: a `__getitem__` of ours makes Python take tensors for sequences."""
    if not _MISSES_INDEXING:
        yield
        return

    def indexing(own: Any) -> Callable[..., Any]:
        # Torch 1.10 would read a sequence as one index for each axis.
        return lambda tensor, index, *value: own(
            tensor, (index,) if isinstance(index, torch.Tensor) else index, *value
        )

    read, write = _seen(torch.Tensor.__getitem__), torch.Tensor.__setitem__
    with mock.patch.multiple(torch.Tensor, __getitem__=indexing(read), __setitem__=indexing(write)):
        yield


def _dispatch(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not _active:
        return function(*args, **kwargs)
    mode = _active.pop()
    try:
        return mode.__torch_function__(function, (), args, kwargs)
    finally:
        _active.append(mode)


class _Function:
    """Like the built-in function that it replaces, it does not become a method in a class."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(*args: Any, **kwargs: Any) -> Any:
        return _dispatch(args[0]._function, args[1:], kwargs)

    def __deepcopy__(self, memo: object) -> _Function:
        return self

    def __eq__(self, other: object) -> bool:
        return other is self or other is self._function

    def __hash__(self) -> int:
        return hash(self._function)


def _method(function: Any) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *args, **kwargs: _dispatch(function, args, kwargs))


def _seen(function: Any) -> Callable[..., Any]:
    """A method of tensors that goes to the mode, whichever kind that is."""

    def to_the_mode(tensor: torch.Tensor, *args: Any) -> Any:
        if torch.overrides.has_torch_function((tensor,)):
            return torch.overrides.handle_torch_function(function, (tensor,), tensor, *args)
        return function(tensor, *args)

    return _method(function) if Mode is _Emulated else to_the_mode


@functools.lru_cache(maxsize=None)
def install() -> None:
    if Mode is _Emulated:
        _wrap_torch()
    elif _MISSES_INDEXING:
        torch.Tensor.__setitem__ = _seen(torch.Tensor.__setitem__)  # type: ignore[method-assign]


def _wrap_torch() -> None:
    for name in dir(torch._C._VariableFunctions):
        if not name.startswith("_") and isinstance(vars(torch).get(name), type(len)):
            setattr(torch, name, _Function(getattr(torch, name)))
    for name, function in list(vars(torch.nn.functional).items()):
        is_own = getattr(function, "__module__", None) == "torch.nn.functional"
        if not name.startswith("_") and (is_own or isinstance(function, type(len))):
            setattr(torch.nn.functional, name, (_method if is_own else _Function)(function))
    for owner, name in ((torch.autograd, "backward"), (torch.autograd, "grad"), (torch, "split")):
        setattr(owner, name, _method(getattr(owner, name)))
    torch._C._nn._parse_to = _Function(torch._C._nn._parse_to)
    for name in set(dir(torch.Tensor)) - _NOT_CALLS - {"__iter__", "__getitem__"}:
        if isinstance(getattr(torch.Tensor, name), _METHODS):
            setattr(torch.Tensor, name, _method(getattr(torch.Tensor, name)))
    for name in ("requires_grad", "data", "device", "T"):
        own = getattr(torch.Tensor, name)
        setattr(torch.Tensor, name, property(_method(own.__get__), _method(own.__set__)))
