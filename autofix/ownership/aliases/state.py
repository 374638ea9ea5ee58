"""Abstract memory, and who may hold it."""

import ast
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

from autofix.index.scopes import File


class Storage(NamedTuple):
    """The storage or the container that one place made, or that came in through a parameter."""

    origin: Hashable
    part: Hashable = None
    """Tells the results of one place apart."""
    role: Literal["new", "container", "argument", "inside", "special"] = "new"
    """`inside` is everything that an argument holds."""
    is_old: bool = False
    """It stands for all that the place made before its latest run."""
    piece: tuple[Hashable, int] | None = None
    """Pieces of one split do not overlap."""

    @property
    def is_given(self) -> bool:
        return self.role in ("argument", "inside")

    def overlaps(self, other: "Storage") -> bool:
        if self[:4] != other[:4]:
            return False
        mine, theirs = self.piece, other.piece
        return not (mine and theirs and mine[0] == theirs[0] and mine != theirs)


HELD = Storage("held", role="special")
"""Whatever globals and objects hold."""
STALE = Storage("stale", role="special")
"""Marks a value that has missed a write."""
OVERLAPPING = Storage("overlapping", role="special")
"""Marks a view in which several elements may be one, so that its pieces may overlap too."""
COPY = Storage("copy", role="special")
"""The copy that a fix would make."""
PIECES = "pieces"
"""The `part` of a tuple of views that do not overlap."""
Memories = frozenset[Storage]


@dataclass(frozen=True, slots=True)
class Value:
    memory: Memories = frozenset()
    items: "tuple[Value, ...] | None" = None
    """Of a tuple, or what a `zip` walks."""
    is_zip: bool = False

    def __or__(self, other: "Value") -> "Value":
        if self is other or other == PLAIN:
            return self
        if self == PLAIN:
            return other
        mine, theirs, memory = self.items, other.items, self.memory | other.memory
        if mine and theirs and len(mine) == len(theirs) and self.is_zip == other.is_zip:
            return Value(
                memory, tuple(a | b for a, b in zip(mine, theirs, strict=True)), self.is_zip
            )
        return Value(memory)

    def mapped(self, change: Callable[[Memories], Memories]) -> "Value":
        items = self.items and tuple(each.mapped(change) for each in self.items)
        return Value(change(self.memory), items, self.is_zip)

    def flat(self) -> "Value":
        return Value(self.memory) if self.items is not None else self


PLAIN = Value()
"""A number or the like, which shares nothing."""


def joined(values: Iterable[Value]) -> Value:
    found = PLAIN
    for each in values:
        found |= each
    return found


class Escape(NamedTuple):
    """Where memory came to have a holder that is not followed."""

    kind: Literal["unresolved", "kept", "hook", "captured", "held"]
    file: File
    node: ast.AST


@dataclass(slots=True)
class State:
    variables: dict[Hashable, Value] = field(default_factory=dict)
    """Also what an expression has evaluated and not yet used, by its node."""
    holds: dict[Storage, Memories] = field(default_factory=dict)
    """For whatever may be a container. A tensor has no entry."""
    escaped: dict[Storage, Escape] = field(default_factory=dict)
    repeating: set[Storage] = field(default_factory=set)
    """The containers that may hold one tensor twice."""

    def copy(self) -> "State":
        return State(
            dict(self.variables), dict(self.holds), dict(self.escaped), set(self.repeating)
        )

    def join(self, other: Self) -> None:
        for name, value in other.variables.items():
            self.variables[name] = self.variables.get(name, value) | value
        for memory, held in other.holds.items():
            self.holds[memory] = self.holds.get(memory, held) | held
        self.escaped = other.escaped | self.escaped
        self.repeating |= other.repeating

    def contents(self, memory: Iterable[Storage]) -> Memories:
        found = (self.holds.get(each, (HELD,) if each is HELD else ()) for each in memory)
        return frozenset().union(*found)

    def reach(self, memory: Memories) -> Memories:
        found, new = memory, memory
        while new := self.contents(new) - found:
            found |= new
        return found

    def element(self, value: Value) -> Value:
        """An item of a container, or a view of a tensor."""
        if value.items is not None and value.is_zip:
            return Value(value.memory, tuple(map(self.element, value.items)))
        if value.items is not None:
            return joined(value.items)
        views = frozenset(each for each in value.memory if each.role != "container")
        return Value(views | self.contents(value.memory))

    def escape(self, memory: Memories, event: Escape) -> None:
        for each in self.reach(memory) - {HELD, OVERLAPPING}:
            self.escaped.setdefault(each, event)
            if each in self.holds:
                self.holds[each] |= {HELD}

    def put(self, containers: Memories, memory: Memories, event: Escape) -> None:
        """Store into each of those that may be a container."""
        for each in containers:
            if each is HELD or each.is_given or each in self.escaped:
                if each is HELD or each in self.holds:
                    self.escape(memory, event)
            if each in self.holds:
                if any(m.is_old or m.role != "new" or m in self.holds[each] for m in memory):
                    self.repeating.add(each)
                self.holds[each] |= memory

    def rename(self, change: Callable[[Storage], Storage]) -> None:
        def changed(memory: Memories) -> Memories:
            return frozenset(map(change, memory))

        self.variables = {name: value.mapped(changed) for name, value in self.variables.items()}
        holds, self.holds = self.holds, {}
        for memory, held in holds.items():
            self.holds[change(memory)] = self.holds.get(change(memory), frozenset()) | changed(held)
        self.escaped = {change(memory): event for memory, event in self.escaped.items()}
        self.repeating = set(map(change, self.repeating))

    def age(self, origin: Hashable) -> None:
        """A place runs again, so what it made and split earlier is no longer its latest."""

        def older(memory: Storage) -> Storage:
            if memory.piece and memory.piece[0] == origin:
                memory = memory._replace(piece=None)
            return memory._replace(is_old=True) if memory.origin == origin else memory

        self.rename(older)

    def mark_stale(self, memory: Memories, spared: Memories) -> None:
        """Every holder of the memory, but for some containers, misses what is written from now."""

        def marked(held: Memories) -> Memories:
            is_hit = any(each.overlaps(other) for each in held for other in memory)
            return held | {STALE} if is_hit else held

        self.variables = {name: value.mapped(marked) for name, value in self.variables.items()}
        self.holds = {m: held if m in spared else marked(held) for m, held in self.holds.items()}


def without_items(value: Value) -> Value:
    """Tuples nest only so far, so that a loop which wraps one in another ends."""
    return replace(value, items=value.items and tuple(each.flat() for each in value.items))
