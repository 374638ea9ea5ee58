"""Run a body as it would be with a fix, and refuse if the program could tell the difference."""

import ast
from collections.abc import Hashable
from dataclasses import dataclass

from autofix.index.scopes import File
from autofix.ownership.aliases.bodies import Run
from autofix.ownership.aliases.calls import bound
from autofix.ownership.aliases.expressions import RESULT
from autofix.ownership.aliases.machine import Context
from autofix.ownership.aliases.state import (
    COPY,
    HELD,
    OVERLAPPING,
    PLAIN,
    STALE,
    Memories,
    Storage,
    Value,
)
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph.things import Body, Container, Enter, Site, Step
from autofix.source.notebook import Notebook


class Refusal(Exception):
    def __init__(self, kind: str, file: File, node: ast.AST) -> None:
        super().__init__(kind)
        self.kind, self.file, self.node = kind, file, node


@dataclass(frozen=True)
class Result:
    """The value of an expression or a step is replaced by a new tensor."""

    site: Site
    name: str | None = None
    """The variable that is then assigned it."""


@dataclass(frozen=True)
class Variable:
    """`name = name.clone()` stands before or after a statement."""

    statement: ast.stmt
    name: str
    is_after: bool = False


@dataclass(frozen=True)
class Augmented:
    """`x += y` becomes `x = x + y`."""

    statement: ast.AugAssign


@dataclass(frozen=True)
class Argument:
    """The callee no longer writes to this part of an argument."""

    site: Site
    target: Enter
    memory: Storage


Change = Result | Variable | Augmented | Argument


class _Trial(Run):
    def __init__(self, context: Context, body: Body, changed: ast.AST | None) -> None:
        super().__init__(context, body)
        self.was_reached = False
        self._changed = self.file.statement_of(changed) if changed else None

    def simple(self, node: ast.stmt) -> None:
        outer = self.context
        self.context = (node is self._changed and outer.trusting) or outer
        super().simple(node)
        self.context = outer


class Replacement(_Trial):
    """One holder goes on with new memory. All others are stale, and must not be looked at."""

    def __init__(
        self, context: Context, body: Body, change: Change, changed: ast.AST | None
    ) -> None:
        super().__init__(context, body, changed)
        self.change = change
        self.from_callers: set[Storage] = set()
        """The parameters' memory that was replaced, which callers may hold too."""

    def attempt(self, place: ast.AST) -> None:
        end = self.execute()
        if not self.was_reached:
            raise Refusal("unreached", self.file, place)
        for name, value in end.variables.items() if end else ():
            if name == RESULT or self._outlives_the_script(name, value):
                self.read(value, place)

    def _outlives_the_script(self, name: Hashable, value: Value) -> bool:
        """Its result is what it has collected or had a function fill, or all of a notebook."""
        if self.body is not self.file.module or not isinstance(name, tuple):
            return False
        is_container = any(each.role == "container" for each in value.memory)
        site = self.change.site if isinstance(self.change, Argument) else None
        is_for_effect = isinstance(site, ast.AST) and isinstance(self.file.parents[site], ast.Expr)
        is_open = isinstance(self.file.source, Notebook) or is_for_effect
        return name[0] is self.body and (is_container or is_open)

    def read(self, value: Value, node: ast.AST) -> None:
        if self.was_reached and STALE in self.state.reach(value.memory):
            raise Refusal("read", self.file, node)

    def before(self, node: ast.stmt) -> None:
        if isinstance(self.change, Variable) and self.change.statement is node:
            if not self.change.is_after:
                self._replace_variable(node, self.change.name)

    def simple(self, node: ast.stmt) -> None:
        super().simple(node)
        if isinstance(self.change, Variable) and self.change.statement is node:
            if self.change.is_after:
                self._replace_variable(node, self.change.name)

    def evaluate(self, node: ast.expr) -> Value:
        value = super().evaluate(node)
        if isinstance(self.change, Result) and self.change.site is node:
            self._replace(value.memory, node)
            if self.change.name is not None:
                self.bind(node, self.change.name, value)
        return value

    def step(self, site: Step) -> None:
        super().step(site)
        if isinstance(self.change, Result) and self.change.site == site:
            self._replace_slot(RESULT, site.chain.node)

    def update(self, node: ast.AugAssign, result: Value) -> None:
        if self.change == Augmented(node):
            spared = self._own_lists(node.target) | self._tensors_or_tuples(result)
            self._replace(result.memory, node, spared)
        super().update(node, result)

    def before_call(self, site: Site, slots: Arguments[Hashable]) -> None:
        change = self.change
        if isinstance(change, Argument) and change.site == site:
            self.was_reached = True
            node = site.chain.node if isinstance(site, Step) else site
            if self.is_input_seen_afterwards(site):
                raise Refusal("hook", self.file, node)
            for slot in _passed(change, slots, self.file, node):
                self._replace_slot(slot, node, is_deep=change.memory.role == "inside")

    def _own_lists(self, target: ast.expr) -> Memories:
        """For an item: the list that goes on to hold the new tensor in its place."""
        if isinstance(target, ast.Name):
            return frozenset()
        owner = self.evaluate(target.value).memory if isinstance(target, ast.Subscript) else None
        if not owner or len(owner) > 1 or not owner.isdisjoint(self.state.repeating):
            raise Refusal("held", self.file, target)
        if any(each.role != "container" or each.is_old for each in owner):
            raise Refusal("held", self.file, target)
        return owner

    def _tensors_or_tuples(self, result: Value) -> Memories:
        """A sum holds these only if they were tuples, and then no tensor of theirs was written."""
        holds, reached = self.state.holds, self.state.reach(result.memory)
        return frozenset(e for e in reached if e.role == "new" and e in holds.get(e, ()))

    def _replace_variable(self, node: ast.stmt, name: str) -> None:
        slot = self.variable(node, name)
        if slot not in self.state.variables:
            raise Refusal("held", self.file, node)
        self.read(self.state.variables[slot], node)
        self._replace_slot(slot, node)

    def _replace_slot(self, slot: Hashable, node: ast.AST, is_deep: bool = False) -> None:
        value = self.state.variables.pop(slot)
        memory = self.state.reach(value.memory) if is_deep else value.memory
        if is_deep and not memory.isdisjoint(self.state.repeating):
            raise Refusal("held", self.file, node)
        self._replace(memory, node)
        self.state.variables[slot] = value

    def _replace(self, memory: Memories, node: ast.AST, spared: Memories = frozenset()) -> None:
        self.was_reached = True
        events = [e for m, e in self.state.escaped.items() if any(map(m.overlaps, memory))]
        if events:
            raise Refusal(
                *min(events, key=lambda each: (each.kind, getattr(each.node, "lineno", 0)))
            )
        if HELD in memory or OVERLAPPING in memory:
            raise Refusal("held", self.file, node)
        arguments = (each for each in memory if each.is_given)
        self.from_callers |= {each._replace(piece=None) for each in arguments}
        self.state.mark_stale(memory, memory | spared)


def _passed(
    change: Argument, slots: Arguments[Hashable], file: File, node: ast.AST
) -> set[Hashable]:
    """The slots of the arguments for the parameter."""
    if isinstance(change.target.body, Container):
        return set(slots)
    boxed = Arguments(
        [{each} for each in slots.positional],
        {name: {each} for name, each in slots.keywords.items()},
        [{each} for each in slots.spread],
        [{each} for each in slots.spread_keywords],
    )
    found: set[Hashable] = bound(change.target, boxed, {None}).get(change.memory.origin, {None})
    if None in found:  # It is `self`, or a default that all calls share.
        raise Refusal("held", file, node)
    return found


class Copy(_Trial):
    """An operand is replaced by a copy, which must be used up before the original is written."""

    def __init__(self, context: Context, body: Body, operand: ast.expr) -> None:
        super().__init__(context, body, operand)
        self.operand = operand
        self._original = PLAIN

    def attempt(self, place: ast.AST) -> None:
        end = self.execute()
        if not self.was_reached:
            raise Refusal("unreached", self.file, place)
        if COPY in self.kept:
            raise Refusal(*self.kept[COPY])
        if COPY in self.inspected or (end and self._holds_the_copy(end.variables.get(RESULT))):
            raise Refusal("original", self.file, place)

    def evaluate(self, node: ast.expr) -> Value:
        value = super().evaluate(node)
        if node is not self.operand:
            return value
        self.was_reached, self._original = True, self._original | value
        return Value(frozenset({COPY}))

    def simple(self, node: ast.stmt) -> None:
        super().simple(node)
        if any(map(self._holds_the_copy, self.state.variables.values())):
            raise Refusal("original", self.file, self.operand)

    def write(self, memory: Memories, node: ast.AST) -> None:
        if COPY in self.kept:
            raise Refusal(*self.kept[COPY])
        is_pending = any(map(self._holds_the_copy, self.state.variables.values()))
        if COPY in memory or (is_pending and self._may_be_the_original(memory)):
            raise Refusal("written", self.file, node)

    def _holds_the_copy(self, value: Value | None) -> bool:
        return self.was_reached and value is not None and COPY in self.state.reach(value.memory)

    def _may_be_the_original(self, memory: Memories) -> bool:
        original = self._original.memory
        if any(each.overlaps(other) for each in original for other in memory):
            return True
        return all(any(map(self._is_state, each)) for each in (original, memory))

    def _is_state(self, memory: Storage) -> bool:
        return memory is HELD or memory.role == "inside" or memory in self.state.escaped
