"""A stub for any unresolved value: a model, an optimizer, a config, a batch or a logger."""

from __future__ import annotations

import copy
import operator
import zlib
from abc import ABC, abstractmethod
from typing import Any, Callable, Iterable, Iterator

import torch
from torch import nn

from autofix.worker.stubs.objects import Base

# What an unresolved number, length or count is taken to be.
NUMBER = 3


class Policy(ABC):
    """Decides what comes of each use of a stub."""

    truth = False

    def member(self, stub: Stub, index: object, name: str) -> Any:
        """An attribute or an item that the stub does not have yet."""
        own = facts(stub)
        return own.children.setdefault(index, Stub(self, name, key_for(own.key, index), stub))

    @abstractmethod
    def call_stub(self, callee: Stub, args: Any, kwargs: Any) -> Any: ...

    @abstractmethod
    def operate(self, name: str, *operands: Any) -> Any: ...

    @abstractmethod
    def rely_on(self, stub: Stub) -> None:
        """It is about to be taken for a number or a length."""


def key_for(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


class Facts:
    """What is known of a `Stub`. It is kept apart, where the user's attributes cannot clash."""

    def __init__(self, policy: Policy, name: str, key: int, parent: Stub | None = None) -> None:
        self.policy, self.name, self.key, self.parent = policy, name, key, parent
        self.is_result = False
        """A call or a subscript gave it, so it is better named after the variable that it gets."""
        self.is_pure: bool = parent is not None and facts(parent).is_pure
        """Calls of it give the same result for the same arguments."""
        self.is_member = False
        """It is an attribute of one of the user's modules."""
        self.position: int | None = None
        """In the list that it was taken from."""
        self.children: dict[object, Any] = {}
        self.items: Iterable[Any] | None = None
        """For a progress bar: what it goes over."""
        self.made_from: list[Any] = []
        """The tensors, and the models, that it was made from."""
        self.weight: nn.Parameter | None = None
        self.optimizer: torch.optim.Optimizer | None = None


class Stub:
    __slots__ = ("__facts__",)

    def __init__(self, policy: Policy, name: str, key: int, parent: Stub | None = None) -> None:
        object.__setattr__(self, "__facts__", Facts(policy, name, key, parent))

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
        if isinstance(found, Stub) and not isinstance(index, str):
            facts(found).is_result = True
            facts(found).position = index if isinstance(index, int) else None
        return found

    def __setitem__(self, index: Any, value: Any) -> None:
        facts(self).children[_index_key(index)] = value

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return facts(self).policy.call_stub(self, args, kwargs)

    def __iter__(self) -> Iterator[Any]:
        items = facts(self).items
        return (self[position] for position in range(len(self))) if items is None else iter(items)

    def __index__(self) -> int:
        facts(self).policy.rely_on(self)
        return NUMBER

    __len__ = __int__ = __index__

    def __float__(self) -> float:
        return 1 / self.__index__()

    def __bool__(self) -> bool:
        return facts(self).policy.truth

    def __held__(self) -> list[tuple[str, Any]]:
        """What has been read from it or stored in it is part of a run's state."""
        return [(str(index), each) for index, each in facts(self).children.items()]

    def __contains__(self, item: object) -> bool:
        return False

    def __enter__(self) -> Stub:
        return self

    def __exit__(self, *details: object) -> None:
        return None

    def __format__(self, specification: str) -> str:
        return repr(self)

    def __repr__(self) -> str:
        return f"<{facts(self).key}>"

    def __deepcopy__(self, memo: dict[int, Any]) -> Stub:
        own = facts(self)
        made = Stub(own.policy, f"target {own.name}", key_for(own.key, "copy"))
        facts(made).weight = copy.deepcopy(own.weight, memo)
        return made

    def __mro_entries__(self, bases: tuple[Any, ...]) -> tuple[type, ...]:
        is_first = not any(isinstance(each, type) for each in bases) and bases[0] is self
        return (type("Base", (Base,) if is_first else (), {}),)


def facts(stub: Stub) -> Facts:
    found: Facts = object.__getattribute__(stub, "__facts__")
    return found


def child(parent: Stub, index: object, name: str) -> Any:
    own = facts(parent)
    return own.children[index] if index in own.children else own.policy.member(parent, index, name)


def family(stub: Stub) -> Iterator[Stub]:
    """It, and all that has been read from it."""
    yield stub
    for each in list(facts(stub).children.values()):
        if isinstance(each, Stub) and facts(each).parent is stub:
            yield from family(each)


def _index_key(index: Any) -> object:
    if isinstance(index, torch.Tensor):
        return "a tensor"
    return index if isinstance(index, (str, int)) else repr(index)


def _operator(name: str, reflected: bool) -> Callable[..., Any]:
    def method(self: Stub, *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return facts(self).policy.operate(name, *operands)

    return method


for _name in "add sub mul truediv floordiv mod pow neg abs lt le gt ge".split():
    setattr(Stub, f"__{_name}__", _operator(_name, False))
    if hasattr(operator, f"i{_name}"):
        setattr(Stub, f"__r{_name}__", _operator(_name, True))
