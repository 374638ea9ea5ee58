"""See every write to a tensor, by the schema of the operator that makes it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, Tuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# An operator fills these after it has saved them, and its backward expects that.
_OWN_STATE = frozenset({"noise", "running_mean", "running_var"})
_DETACHES_NUMBERS = torch.__version__.startswith("1.")
Arguments = Tuple[Tuple[int, str], ...]
# By identity, since an operator's hash is computed in Python. Entries keep them alive.
_operators: dict[int, tuple[Callable[..., Any], Arguments, str, object]] = {}


class WriteMode(TorchDispatchMode):
    """Calls `before_write` with the tensors that an operator is about to change."""

    supports_higher_order_operators = True

    def __init__(self, before_write: Callable[[list[torch.Tensor], str], None]) -> None:
        super().__init__()
        self._before_write = before_write
        self.unnamed: list[Any] = []
        """Saves of inputs, which learn the name of the next operator as their `saver`."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Nothing is compiled while tracing, and the guard against it costs on every operator."""
        return False

    def __torch_dispatch__(
        self,
        func: Any,
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        known = _operators.get(id(func))
        if known is None:
            name = func.__name__.partition(".")[0]
            direct = func._op if type(func) is torch._ops.OpOverload else func
            direct = partial(_detach, direct) if name == "detach" and _DETACHES_NUMBERS else direct
            known = _operators[id(func)] = direct, _written_arguments(func), name, func
        while self.unnamed:
            self.unnamed.pop().saver = known[2]
        if known[1]:
            self._before_write(_tensors(known[1], args, kwargs or {}), known[2])
        return known[0](*args, **kwargs) if kwargs else known[0](*args)


def _detach(detach: Callable[..., Any], value: Any) -> Any:
    """torch 1.13 saves the 2 of `x * 2` as a tensor, which turns into a number in a mode."""
    if isinstance(value, torch.Tensor):
        result = detach(value)
        return result if isinstance(result, torch.Tensor) else value
    return torch.tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


def _written_arguments(operator: Any) -> Arguments:
    schema = getattr(operator, "_schema", None)
    return tuple(
        (position, each.name)
        for position, each in enumerate(schema.arguments if schema else ())
        if each.alias_info and each.alias_info.is_write and each.name not in _OWN_STATE
    )


def _tensors(
    written: Arguments, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[torch.Tensor]:
    found = []
    for position, name in written:
        value = args[position] if position < len(args) else kwargs.get(name)
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)):
            found += [each for each in value if isinstance(each, torch.Tensor)]
    return found
