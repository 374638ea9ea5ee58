"""Dataclasses to JSON values and back, guided by their annotations."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import sys
import types
import typing
from functools import lru_cache
from typing import Any, Callable, TypeVar

Decoded = TypeVar("Decoded")
_UNIONS = (typing.Union, getattr(types, "UnionType", typing.Union))
_GENERIC: dict[Any, Any] = {list: typing.List, tuple: typing.Tuple, dict: typing.Dict}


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


@lru_cache(maxsize=None)
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in _UNIONS:
        present = _decoder(next(each for each in parts if each is not type(None)))
        return lambda data: None if data is None else present(data)
    if origin is list or (origin is tuple and parts[-1] is ...):
        item = _decoder(parts[0])
        return lambda data: origin(map(item, data))
    if origin is tuple:
        items = [_decoder(each) for each in parts]
        return lambda data: _record(items, data)
    if origin is dict:
        entry = _decoder(parts[1])
        return lambda data: {key: entry(each) for key, each in dict(data).items()}
    if dataclasses.is_dataclass(own := origin or kind) and isinstance(own, type):
        hints = _hints(own).items()
        # The fields of `Record[Sketch]` are annotated with its type variable.
        fields = {
            n: _decoder(h[parts] if getattr(h, "__parameters__", ()) else h) for n, h in hints
        }
        return lambda data: own(**{name: field(data[name]) for name, field in fields.items()})
    if isinstance(kind, type) and issubclass(kind, tuple):
        members = [_decoder(each) for each in _hints(kind).values()]
        return lambda data: kind(*_record(members, data))
    return lambda data: _checked(kind, origin, parts, data)


def _record(items: list[Callable[[Any], Any]], data: Any) -> tuple[Any, ...]:
    if len(data) != len(items):
        raise ValueError(f"expected {len(items)} values, not {data!r}")
    return tuple(item(each) for item, each in zip(items, data))


def _checked(kind: Any, origin: Any, parts: tuple[Any, ...], data: Any) -> Any:
    accepted = (int, float) if kind is float else kind
    if data in parts if origin is typing.Literal else isinstance(data, accepted):
        return data
    raise TypeError(f"expected {kind}, not {data!r}")


def _hints(kind: type) -> dict[str, Any]:
    """`typing.get_type_hints`, which before Python 3.10 cannot read `list[int] | None`."""
    hints = {}
    for base in reversed(kind.__mro__):
        for name, hint in getattr(base, "__annotations__", {}).items():
            text = getattr(hint, "__forward_arg__", hint)
            names = {**vars(builtins), **vars(sys.modules[base.__module__])}
            is_text = isinstance(text, str)
            hints[name] = _hint(ast.parse(text, mode="eval").body, names) if is_text else hint
    return hints


def _hint(node: Any, names: dict[str, Any]) -> Any:
    if isinstance(node, ast.BinOp):
        return typing.Union[_hint(node.left, names), _hint(node.right, names)]
    if isinstance(node, ast.Tuple):
        return tuple(_hint(each, names) for each in node.elts)
    if isinstance(node, ast.Subscript):
        generic = _hint(node.value, names)
        index = node.slice.value if type(node.slice).__name__ == "Index" else node.slice  # type: ignore[attr-defined]
        return _GENERIC.get(generic, generic)[_hint(index, names)]
    if isinstance(node, ast.Attribute):
        return getattr(_hint(node.value, names), node.attr)
    return names[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
