"""A stub for any unresolved value: a model, an optimizer, a batch or a logger."""

from __future__ import annotations

import copy
import operator
import zlib
from typing import Any, Callable, Iterator, Protocol

import torch
from torch import nn

from autofix.worker.stubs.objects import Base

# What an unresolved number, length or count is taken to be.
NUMBER = 3


class Host(Protocol):
    def call_unknown(self, callee: AnyStub, args: Any, kwargs: Any) -> Any: ...

    def operate(self, name: str, *operands: Any) -> Any: ...

    def rely_on(self, unknown: AnyStub) -> None: ...


def key_for(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


class Facts:
    """What is known of an `AnyStub`. It is kept apart, where the user's attributes cannot clash."""

    def __init__(self, host: Host, name: str, key: int, parent: AnyStub | None = None) -> None:
        self.host, self.name, self.key, self.parent = host, name, key, parent
        self.is_result = False
        """A call or a subscript gave it, so it is better named after the variable that it gets."""
        self.is_pure: bool = parent is not None and facts(parent).is_pure
        """Calls of it give the same result for the same arguments."""
        self.is_member = False
        """It is an attribute of one of the user's modules."""
        self.position: int | None = None
        """In the list that it was taken from."""
        self.children: dict[object, Any] = {}
        self.made_from: list[Any] = []
        """The tensors, and the models, that it was made from."""
        self.weight: nn.Parameter | None = None
        self.optimizer: torch.optim.Optimizer | None = None


class AnyStub:
    __slots__ = ("__facts__",)

    def __init__(self, host: Host, name: str, key: int, parent: AnyStub | None = None) -> None:
        object.__setattr__(self, "__facts__", Facts(host, name, key, parent))

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return []
        if name.startswith("__") and name not in ("__name__", "__version__", "__dict__"):
            raise AttributeError(name)
        return {} if name == "__dict__" else child(self, name, name)

    def __setattr__(self, name: str, value: Any) -> None:
        facts(self).children[name] = value

    def __getitem__(self, index: Any) -> Any:
        own = facts(self)
        name = index if isinstance(index, str) else own.name
        found = child(self, _index_key(index), name)
        if isinstance(found, AnyStub) and not isinstance(index, str):
            facts(found).is_result = True
            facts(found).position = index if isinstance(index, int) else None
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        facts(self).children[_index_key(index)] = value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return facts(self).host.call_unknown(self, args, kwargs)

    def __iter__(self) -> Iterator[Any]:
        return (self[position] for position in range(len(self)))

    def __index__(self) -> int:
        facts(self).host.rely_on(self)
        return NUMBER

    __len__ = __int__ = __index__

    def __float__(self) -> float:
        return 1 / self.__index__()

    def __bool__(self) -> bool:
        return False

    def __contains__(self, item: object) -> bool:
        return False

    def __enter__(self) -> AnyStub:
        return self

    def __exit__(self, *details: object) -> None:
        return None

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<{facts(self).key}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> AnyStub:
        own = facts(self)
        made = AnyStub(own.host, f"target {own.name}", key_for(own.key, "copy"))
        facts(made).weight = copy.deepcopy(own.weight, memo)
        return made

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        is_first = not any(isinstance(each, type) for each in bases) and bases[0] is self
        return (type("Base", (Base,) if is_first else (), {}),)


def facts(unknown: AnyStub) -> Facts:
    found: Facts = object.__getattribute__(unknown, "__facts__")
    return found


def child(parent: AnyStub, index: object, name: str) -> Any:
    own = facts(parent)
    if index not in own.children:
        own.children[index] = AnyStub(own.host, name, key_for(own.key, index), parent)
    return own.children[index]


def family(unknown: AnyStub) -> Iterator[AnyStub]:
    """It, and all that has been read from it."""
    yield unknown
    for each in list(facts(unknown).children.values()):
        if isinstance(each, AnyStub) and facts(each).parent is unknown:
            yield from family(each)


def _index_key(index: Any) -> object:
    if isinstance(index, torch.Tensor):
        return "a tensor"
    return index if isinstance(index, (str, int)) else repr(index)


def _operator(name: str, reflected: bool) -> Callable[..., Any]:
    def method(self: AnyStub, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return facts(self).host.operate(name, *operands)

    return method


for _name in "add sub mul truediv floordiv mod pow neg abs lt le gt ge".split():
    setattr(AnyStub, f"__{_name}__", _operator(_name, False))
    if hasattr(operator, f"i{_name}"):
        setattr(AnyStub, f"__r{_name}__", _operator(_name, True))
