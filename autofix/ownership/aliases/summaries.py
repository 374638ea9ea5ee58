"""What a call of a function does, in terms of its parameters' memory and of what it makes."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import Flag, auto
from functools import cached_property

from autofix.index.scopes import FunctionNode
from autofix.ownership.aliases.state import HELD, PIECES, Escape, State, Storage, Value
from autofix.ownership.arguments import parameters
from autofix.ownership.callgraph.graph import INPUT
from autofix.ownership.callgraph.things import Body


@dataclass
class Summary:
    result: Value
    state: State
    """At its exits."""
    kept: dict[Storage, Escape]
    written: set[Storage]
    inspected: set[Storage]

    @cached_property
    def escaped(self) -> dict[Storage, Escape]:
        return {each._replace(piece=None): event for each, event in self.state.escaped.items()}

    @cached_property
    def parts(self) -> dict[Storage, Hashable]:
        """A name for each new memory in the result, shared where callers cannot tell them apart."""
        state, values = self.state, [self.result, *(self.result.items or ())]
        reached = [{m._replace(piece=None) for m in state.reach(each.memory)} for each in values]
        direct = [{m._replace(piece=None) for m in each.memory} for each in values]
        parts: dict[Storage, Hashable] = {}
        for each in reached[0].union(*reached):
            if each.role in ("new", "container"):
                places = tuple(each in found for found in (*reached, *direct))
                parts[each] = (*places, each in state.holds, each in self.escaped)
        splits = [each for each in parts if each.part == PIECES and not each.is_old]
        if len(splits) == 1 and self.result.memory == {*splits}:
            parts[splits[0]] = PIECES
        return parts


class Traits(Flag):
    """A summary in outline. A recursive call is taken to have those found so far, from none."""

    RETURNS_ARGUMENTS = auto()
    RETURNS_HELD = auto()
    WRITES = auto()
    WRITES_HELD = auto()
    INSPECTS = auto()
    KEEPS = auto()


def traits_of(summary: Summary | None) -> Traits:
    if summary is None:
        return Traits.KEEPS
    result = summary.state.reach(summary.result.memory)
    is_held = HELD in result or not summary.escaped.keys().isdisjoint(summary.parts)
    found = Traits.RETURNS_HELD if is_held else Traits(0)
    if HELD in summary.written:
        found |= Traits.WRITES_HELD
    for trait, memory in (
        (Traits.RETURNS_ARGUMENTS, result),
        (Traits.WRITES, summary.written),
        (Traits.INSPECTS, summary.inspected),
        (Traits.KEEPS, summary.kept),
    ):
        if any(each.is_given for each in memory):
            found |= trait
    return found


def guess(body: Body, traits: Traits) -> Summary | None:
    """None if the call has to count as unresolved."""
    if Traits.KEEPS in traits:
        return None
    names = parameters(body.node.args) if isinstance(body.node, FunctionNode) else [INPUT]
    given = {Storage(name, None, role) for name in names for role in ("argument", "inside")}
    returned, written, inspected = (
        given if each in traits else set()
        for each in (Traits.RETURNS_ARGUMENTS, Traits.WRITES, Traits.INSPECTS)
    )
    made = Storage(body)
    result = frozenset({made, *returned, *[HELD] * (Traits.RETURNS_HELD in traits)})
    state = State(holds={made: result}, repeating={made})
    written = written | ({HELD} if Traits.WRITES_HELD in traits else set())
    return Summary(Value(result), state, {}, written, inspected)
