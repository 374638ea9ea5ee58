"""Run recorded calls on any torch from 1.9 on, and write down what each one saves.

It is a script for Python 3.8, and imports nothing of autofix. torch 1.9 has no saved-tensor hooks,
so a tensor counts as saved if moving its version makes `backward()` raise.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
import sys
import warnings
from functools import reduce
from typing import Any, Callable, Iterator, Tuple

import torch

Named = Tuple[str, torch.Tensor]
_INVALIDATED = "modified by an inplace operation"


class _Unpickler(pickle.Unpickler):
    def persistent_load(self, key: tuple[Any, ...]) -> torch.Tensor:
        values, shape, dtype = key
        return torch.tensor(values, dtype=dtype).reshape(shape)


def saves_of(data: bytes) -> dict[str, Any]:
    """By each argument that can need a gradient, what is saved when it does."""
    name, constructor, positional, arguments, strided = _Unpickler(io.BytesIO(data)).load()
    function = _callable(name, constructor)

    def call(given: dict[str, Any]) -> Any:
        keywords = {key: value for key, value in given.items() if key not in positional}
        return function(*(given[key] for key in positional), **keywords)

    weights: list[Named] = []
    if constructor is not None:
        call({key: _copy(value, False, False) for key, value in arguments.items()})  # If lazy.
        weights = [("self." + key, each) for key, each in function.named_parameters()]
    saves = {}
    triggers = [key for key, value in arguments.items() if any(map(_is_real, _tensors(value)))]
    for trigger in triggers + ["weights"] * bool(weights):
        for _, weight in weights:
            weight.requires_grad_(trigger == "weights")
        with contextlib.suppress(RuntimeError):  # It is not differentiable in this argument.
            saves[trigger] = _saved(call, arguments, weights, trigger, strided)
    return {"saves": saves, "weights": [key for key, _ in weights]}


def _saved(
    call: Callable[..., Any],
    arguments: dict[str, Any],
    weights: list[Named],
    trigger: str,
    strided: bool,
) -> list[str]:
    def attempt(position: int | None) -> tuple[int, list[str]]:
        fresh = {key: _copy(value, key == trigger, strided) for key, value in arguments.items()}
        given = [(key, t) for key, value in fresh.items() for t in _tensors(value)] + weights
        before = _versions(given)
        outputs = [(f"out{n}", each) for n, each in enumerate(_tensors(call(fresh)))]
        written = _moved(given, before)
        live = [each.clone() for _, each in outputs if each.requires_grad]
        before, everything = _versions(given + outputs), given + outputs
        if position is not None:
            everything[position][1].detach().as_strided((0,), (1,)).zero_()
        try:
            torch.autograd.backward(live, [torch.ones_like(each) for each in live])
        except RuntimeError as error:
            if position is None or _INVALIDATED not in str(error):
                raise
            inputs, results = _moved(given, before), _moved(outputs, before[len(given) :])
            is_result = results and (not inputs or set(written) & set(inputs))
            return 0, results if is_result else inputs
        return len(everything) * bool(live), []

    count, _ = attempt(None)
    return sorted({name for position in range(count) for name in attempt(position)[1]})


def _callable(name: str, constructor: Any) -> Any:
    if name == "Tensor.__setitem__":
        return lambda tensor, key, value: (tensor.__setitem__(key, value), tensor)[1]
    top, *path = name.split(".")
    if path[0] == "distributions":
        kind = getattr(torch.distributions, path[1])
        return lambda *value, **given: getattr(kind(**given), path[2])(*value)
    roots = {"torch": torch, "F": torch.nn.functional, "Tensor": torch.Tensor, "nn": torch.nn}
    found: Any = reduce(getattr, path, roots[top])
    return found if constructor is None else found(*constructor[0], **constructor[1])


def _versions(tensors: list[Named]) -> list[int]:
    return [each._version for _, each in tensors]


def _moved(tensors: list[Named], versions: list[int]) -> list[str]:
    return [name for (name, each), old in zip(tensors, versions) if each._version != old]


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)


def _is_real(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point()


def _copy(value: Any, needs_gradient: bool, strided: bool) -> Any:
    if isinstance(value, (list, tuple)) and any(True for _ in _tensors(value)):
        return type(value)(_copy(item, needs_gradient, strided) for item in value)
    if not isinstance(value, torch.Tensor):
        return value
    copy = value.clone()
    if strided and copy.dim() > 1:
        copy = copy.transpose(0, 1).contiguous().transpose(0, 1)
    return copy.requires_grad_(needs_gradient and _is_real(copy)).clone()


def broadcast_is_a_write() -> bool:
    """Whether a second forward pass of `DistributedDataParallel` invalidates the first."""
    distributed: Any = torch.distributed
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        net, data = torch.nn.parallel.DistributedDataParallel(torch.nn.BatchNorm1d(3)), torch.eye(3)
        (net(data) * net(data)).sum().backward()
    except RuntimeError as error:
        if _INVALIDATED not in str(error):
            raise
        return True
    finally:
        distributed.destroy_process_group()
    return False


def main(calls_file: str, results_file: str) -> None:
    """Appends a line for each call, so that a run which crashes can go on after that call."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with open(calls_file, "rb") as file:
        calls = pickle.load(file)
    with open(results_file, "a", buffering=1) as results:
        for data in calls:
            torch.manual_seed(0)
            answer: dict[str, Any] | None = None
            with contextlib.suppress(Exception):  # The release lacks the operation or an argument.
                answer = saves_of(data) if data else _facts()
            print(json.dumps(answer), file=results)


def _facts() -> dict[str, Any]:
    version = ".".join(torch.__version__.split("+")[0].split(".")[:3])
    return {"torch": version, "broadcast_is_a_write": broadcast_is_a_write()}


if __name__ == "__main__":
    main(*sys.argv[1:])
