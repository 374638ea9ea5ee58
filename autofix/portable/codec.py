"""Dataclasses to JSON values and back, guided by their annotations."""

import dataclasses
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

Decoded = TypeVar("Decoded")


def encode(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [encode(each) for each in value]
    if isinstance(value, dict):
        return {key: encode(each) for key, each in value.items()}
    if dataclasses.is_dataclass(value):
        return {f.name: encode(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return value


def decode(kind: type[Decoded], data: Any) -> Decoded:
    """Raises TypeError, ValueError or LookupError if the data does not have the type's shape."""
    decoded: Decoded = _decoder(typing.cast(Any, kind))(data)
    return decoded


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        present = _decoder(next(each for each in parts if each is not type(None)))
        return lambda data: None if data is None else present(data)
    if origin is list or (origin is tuple and parts[-1] is ...):
        item = _decoder(parts[0])
        return lambda data: origin(map(item, data))
    if origin is tuple:
        items = [_decoder(each) for each in parts]
        return lambda data: tuple(item(each) for item, each in zip(items, data, strict=True))
    if origin is dict:
        entry = _decoder(parts[1])
        return lambda data: {key: entry(each) for key, each in dict(data).items()}
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
        return lambda data: kind(**{name: field(data[name]) for name, field in fields.items()})
    if isinstance(kind, type) and issubclass(kind, tuple):
        whole = _decoder(tuple[*typing.get_type_hints(kind).values()])  # type: ignore[misc]
        return lambda data: kind(*whole(data))
    return lambda data: _checked(kind, origin, parts, data)


def _checked(kind: Any, origin: Any, parts: tuple[Any, ...], data: Any) -> Any:
    accepted = (int, float) if kind is float else kind
    if data in parts if origin is typing.Literal else isinstance(data, accepted):
        return data
    raise TypeError(f"expected {kind}, not {data!r}")
