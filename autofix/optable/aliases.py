"""Measure which operations can return their argument's memory, if only in a corner case.

The forms of the table say what an ordinary call does. A proof needs every call: a dropout returns
its input in evaluation mode, and so does a cast to the dtype that a tensor has.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch

from autofix.optable.probe import tensors_in
from autofix.optable.samples import floats

Arguments = dict[str, Any]
_DTYPES = (torch.float64, torch.float16, torch.complex64)
# The values that switch an argument's effect off.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("training", "train"), (False,)),
    **dict.fromkeys(("p", "n", "shifts"), (0,)),
    **dict.fromkeys(("scale_factor", "upscale_factor", "downscale_factor", "groups"), (1,)),
    "pad": ((0, 0),),
}
# Calls that no change to a single argument of a sample gives.
_CORNERS = {"torch.einsum": ("ij->ji", floats(3, 4)), "torch.cartesian_prod": (floats(3),)}


def may_alias(name: str, function: Any, call: Callable[[Arguments], Any], given: Arguments) -> bool:
    if name in _CORNERS:
        return _shares_memory(function(*_CORNERS[name]), [*_CORNERS[name]])
    if name.endswith("_") or given.get("inplace") or getattr(function, "inplace", False):
        return False  # The forms list what it writes, and it returns that.
    if "running_mean" in given:
        return False  # Some kernels crash in evaluation mode without statistics.
    is_layer = isinstance(function, torch.nn.Module)
    if is_layer:
        function.eval()
    try:
        for arguments in _variants(given):
            with contextlib.suppress(Exception), torch.no_grad():  # Not every variant fits.
                if _shares_memory(call(arguments), [*arguments.values()]):
                    return True
        return False
    finally:
        if is_layer:
            function.train()


def _variants(given: Arguments) -> Iterator[Arguments]:
    given = {name: _copy(value) for name, value in given.items()}
    yield given
    for name, value in given.items():
        yield from (given | {name: each} for each in _NEUTRAL.get(name, ()))
        if isinstance(value, list | tuple) and any(True for _ in tensors_in(value)):
            yield given | {name: value[:1]}
    if len(given) == 1 and isinstance(only := next(iter(given.values())), torch.Tensor):
        yield from (dict.fromkeys(given, only.to(each)) for each in _DTYPES)


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value


def _shares_memory(result: Any, arguments: list[Any]) -> bool:
    def addresses(value: Any) -> set[int]:
        dense = (each for each in tensors_in(value) if each.layout == torch.strided)
        return {each.untyped_storage().data_ptr() for each in dense} - {0}

    return not addresses(result).isdisjoint(addresses(arguments))
