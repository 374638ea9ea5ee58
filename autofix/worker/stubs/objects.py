"""Stubs of the types that torch insists on: modules, sizes, masks and indices."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import nn

from autofix.worker.stubs.squares import leaves

LENGTH = 4  # Of a setting that is used as a sequence, such as the widths of a backbone's stages.


def mask(shape: tuple[int, ...]) -> torch.Tensor:
    return torch.rand(shape) < 0.3


def positions(shape: tuple[int, ...]) -> torch.Tensor:
    """Indices that differ within each row, as the corners of a face do."""
    return torch.rand(shape).argsort(-1) if shape else torch.tensor(0)


class LayerStub(nn.Module):
    """For a layer that cannot be built. It saves nothing, and returns new memory.

    Every tensor that it is given shows in its result, so that a difference there is not lost.
    """

    watch: Callable[[list[torch.Tensor], torch.Tensor], None]
    """Is told the inputs and the result of each call."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        given = leaves([args, kwargs], 3)
        tensors = [each for each in given if torch.is_tensor(each) and each.is_floating_point()]
        if not tensors:
            return LayerStub()  # It was asked to build one.
        others = sum(each.sum() / max(each.numel(), 1) for each in tensors[1:])
        result = tensors[0] + 0.25 + others
        LayerStub.watch(tensors, result)
        return result

    def __iter__(self) -> Iterator[LayerStub]:
        return iter([self, self])

    def __len__(self) -> int:
        return 2

    def __getitem__(self, key: object) -> LayerStub:
        return self

    def __enter__(self) -> LayerStub:
        return self

    def __exit__(self, *details: object) -> None:
        pass

    def append(self, layer: nn.Module) -> None:
        """As a list of layers, it keeps none of them."""


class Base(nn.Module):
    """For a base class that cannot be loaded.

    It keeps what its constructor is given by name, and has what a Lightning loop relies on.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__new__(cls)
        nn.Module.__init__(made)
        return made

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        vars(self).update(kwargs)

    def optimizers(self, *args: Any, **kwargs: Any) -> Any:
        if "_optimizers" not in vars(self):
            given = self.configure_optimizers()  # type: ignore[operator]
            given = list(given) if isinstance(given, (list, tuple)) else [given]
            given = given[0] if isinstance(given[0], list) else given
            found = [each["optimizer"] if isinstance(each, dict) else each for each in given]
            vars(self)["_optimizers"] = found if found[1:] else found[0]
        return vars(self)["_optimizers"]

    def manual_backward(self, loss: Any, *args: Any, **kwargs: Any) -> None:
        kwargs.setdefault("gradient", torch.ones_like(loss))
        loss.backward(**kwargs)

    def toggle_optimizer(self, optimizer: Any, *args: Any) -> None:
        own = {id(each) for group in optimizer.param_groups for each in group["params"]}
        others = [each for each in self.parameters() if id(each) not in own and each.requires_grad]
        vars(self)["_toggled"] = [each.requires_grad_(False) for each in others]

    def untoggle_optimizer(self, optimizer: Any) -> None:
        for each in vars(self).pop("_toggled", ()):
            each.requires_grad_(True)


class Size(int):
    """A size, for a setting that may also turn out to be a sequence, a config or a class.

    It has no `__iter__`, so torch and `isinstance` take it for the number that it is.
    """

    settings: Any
    elements: list[int]

    def __getitem__(self, key: Any) -> Any:
        return self.settings[key] if isinstance(key, str) else self.elements[key]

    def __len__(self) -> int:
        return LENGTH

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "settings" or hasattr(torch.Tensor, name):
            raise AttributeError(name)
        return getattr(self.settings, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return LayerStub()(*args, **kwargs)
