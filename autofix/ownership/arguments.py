"""The arguments of a call, and the parameters that each may be bound to."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Generic, TypeVar

Value = TypeVar("Value")


@dataclass(slots=True)
class Arguments(Generic[Value]):
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    spread: list[Value] = field(default_factory=list)
    """Those from the first `*` on, whose positions are not known."""
    spread_keywords: list[Value] = field(default_factory=list)
    """Those of `**`, whose names are not known."""

    def __iter__(self) -> Iterator[Value]:
        return chain(self.positional, self.spread, self.keywords.values(), self.spread_keywords)

    def after(self, *leading: Value) -> "Arguments[Value]":
        positional = [*leading, *self.positional]
        return Arguments(positional, self.keywords, self.spread, self.spread_keywords)

    def without_first(self) -> "Arguments[Value]":
        return replace(self, positional=self.positional[1:])

    def at(self, position: int | None, name: str = "") -> list[Value]:
        """Those that may be the one with this position or name."""
        if position is not None and position < len(self.positional):
            return [self.positional[position]]
        if name in self.keywords:
            return [self.keywords[name]]
        return [*(self.spread if position is not None else ()), *self.spread_keywords]

    def bind(self, signature: ast.arguments) -> Iterator[tuple[ast.arg, int | str | None, Value]]:
        """For `*args` and `**kwargs`, with the position or the name there if that is known."""
        positional = [*signature.posonlyargs, *signature.args]
        for position, parameter in enumerate(positional):
            yield from ((parameter, None, each) for each in self.at(position, parameter.arg))
        for parameter in signature.kwonlyargs:
            yield from ((parameter, None, each) for each in self.at(None, parameter.arg))
        if signature.vararg:
            extra = enumerate(self.positional[len(positional) :])
            yield from ((signature.vararg, position, each) for position, each in extra)
            yield from ((signature.vararg, None, each) for each in self.spread)
        if signature.kwarg:
            named = {each.arg for each in (*signature.args, *signature.kwonlyargs)}
            others = (pair for pair in self.keywords.items() if pair[0] not in named)
            yield from ((signature.kwarg, name, each) for name, each in others)
            yield from ((signature.kwarg, None, each) for each in self.spread_keywords)


def parameters(signature: ast.arguments) -> list[ast.arg]:
    packed = filter(None, (signature.vararg, signature.kwarg))
    return [*signature.posonlyargs, *signature.args, *signature.kwonlyargs, *packed]
