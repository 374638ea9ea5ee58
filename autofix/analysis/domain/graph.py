"""A model of autograd: memory, the graph that saves it, and the writes that spoil those saves."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from autofix.analysis.domain.paths import Paths, compatible
from autofix.analysis.domain.values import (
    ALWAYS,
    NO_CALLS,
    Choice,
    Function,
    Guard,
    Site,
    Tensor,
    Unknown,
    Value,
)
from autofix.analysis.limits import MAX_LIVE_SAVES
from autofix.hazard import Effects, Kind, Release, WriteForm

if TYPE_CHECKING:
    from autofix.analysis.domain.frames import Frame, Operands, Round

# How sure it is that a value is a tensor, rather than a number or an array.
MAYBE, ARRAY, TENSOR = 0, 1, 2


class Memory:
    """What shares one version counter."""

    __slots__ = (
        "device",
        "gradient_wanted",
        "graphless",
        "inference",
        "kind",
        "loops",
        "made_up",
        "origin",
        "parameter",
        "pending",
        "perhaps_of",
        "saves",
        "site",
        "trained",
        "unknown",
        "writes",
    )

    def __init__(self, kind: int, origin: int, site: Site, loops: tuple[Round, ...]) -> None:
        self.kind = kind
        self.origin = origin
        self.site = site
        self.loops = loops
        self.parameter = False
        self.pending = NO_CALLS
        self.unknown = False  # It was not seen being made.
        self.graphless = False  # It was made with no graph, as under `no_grad`.
        self.inference: Site | None = None  # The `inference_mode` under which it was made.
        self.made_up = False  # It stands for the weights of an unresolved model.
        self.trained = False  # It is a leaf that needs a gradient.
        self.gradient_wanted = False  # An optimizer has it, or its gradient is asked for.
        self.device: str | None = None  # "cpu" or "cuda", where the code shows which.
        self.saves: list[SaveEvent] = []
        self.writes: list[WriteEvent] = []
        self.perhaps_of: Tensor | None = None  # Too doubtful to report, too likely to ignore.


def sharing(memory: Memory) -> list[Memory]:
    """The memory, and what it may be a mere view of, as the result of a dropout or cast is."""
    seen: list[Memory] = [memory]
    while (source := seen[-1].perhaps_of) is not None and source.memory not in seen:
        seen.append(source.memory)
    return seen


class Node:
    __slots__ = (
        "backward",
        "guard",
        "has_parts",
        "is_unresolved",
        "leaf",
        "model",
        "parents",
        "saves",
    )

    def __init__(
        self, parents: list[Node], leaf: History | None = None, guard: Guard = ALWAYS
    ) -> None:
        self.parents = parents
        self.guard = guard  # The paths on which the graph has it.
        self.leaf = leaf
        self.is_unresolved = False  # It stands for code that may as well detach.
        self.has_parts = False  # It stands for several results, whose graphs may be apart.
        self.model: Memory | None = None  # The made-up weight of that code, if it is a model.
        self.saves: list[SaveEvent] = []
        self.backward: Callable[[], None] | None = None  # Runs a custom Function's own.


class History:
    """A tensor's place in the graph. Views share their base's, and `detach` starts a new one."""

    __slots__ = (
        "grad",
        "gradient_guard",
        "has_gradient",
        "leaf",
        "likely_leaf",
        "node",
        "second_order",
        "unsure",
        "untracked",
    )

    def __init__(self, grad: int, node: Node | None, leaf: bool = False) -> None:
        self.grad = grad
        self.node = node
        self.leaf = leaf
        self.likely_leaf = False  # It is the `weight` or `bias` of a layer out of sight.
        self.has_gradient = False
        self.gradient_guard = ALWAYS  # The paths on which it last got one.
        self.unsure = False  # Part of it came from out of sight, where it may have got a graph.
        self.second_order = False  # It was computed from a gradient that has a graph.
        # For a view that was made under `no_grad`: where, and whether its base needs a gradient.
        self.untracked: tuple[Site, int] | None = None


@dataclass(slots=True, eq=False)
class SaveEvent:
    tensor: Tensor
    guard: Guard
    grad: int
    operation: str
    role: Literal["input", "output", "weight"]
    site: Site
    frame: Frame
    operands: Operands
    loops: tuple[Round, ...]
    doubt: str | None = None
    spared: tuple[Release, ...] = ()  # The releases of torch that do not make it.
    by_write: WriteEvent | None = None
    is_result: bool = True  # The call at `site` returns this memory.
    variable: ast.Name | None = None  # The name that it is unpacked into, if the call returns more.
    unchecked: bool = False  # Under a checkpoint, where autograd checks no versions.
    replayed: bool = False  # From the summary of an earlier call, whose frame it has.
    released: list[Guard] = field(default_factory=list)
    spoiled: list[tuple[Guard, WriteEvent]] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class WriteEvent:
    tensor: Tensor
    guard: Guard
    control: Guard  # The part of the guard that leads to the line, as opposed to the alias.
    form: WriteForm
    operation: str
    site: Site
    frame: Frame
    statement: ast.stmt | None
    loops: tuple[Round, ...]
    configured: Site | None
    effects: Effects
    target: ast.expr | None = None
    saves_before: int = 0
    result: History | None = None  # For a refused write to a leaf: what its repair would compute.


@dataclass(slots=True)
class Conflict:
    kind: Kind
    write: WriteEvent
    guard: Guard
    grad: int
    save: SaveEvent | None = None
    origin: tuple[Site, str] | None = None
    backward: tuple[Site, Frame, tuple[Round, ...]] | None = None
    entry: Function | None = None  # What the analysis called on made-up arguments, if anything.
    uncalled: bool = False  # The analysis called a `Sequential` that the code only builds.
    doubt: str | None = None
    freed_by: WriteEvent | None = None  # The earlier backward pass.
    models: frozenset[Memory] = frozenset()  # Made-up weights, which some optimizer has to hold.


class Way(NamedTuple):
    guard: Guard
    models: frozenset[Memory]
    """The made-up weights of the unresolved models that it leads through."""


@dataclass(eq=False)
class Pass:
    """One backward pass."""

    event: WriteEvent
    start: Node
    nodes: set[Node]
    """Those that it runs."""
    is_lenient: bool

    @cached_property
    def ways(self) -> dict[Node, Way]:
        """To each node, the way that assumes least. The nearest nodes come first."""
        found: dict[Node, Way] = {}
        pending = deque([(self.start, Way(self.event.guard, frozenset()))])
        while pending:
            node, way = pending.popleft()
            is_cut = node.is_unresolved and node.model is None and not self.is_lenient
            if node not in found and not is_cut and compatible(node.guard, way.guard):
                models = way.models | {node.model} if node.model else way.models
                found[node] = onward = Way(way.guard | node.guard, models)
                later = [(parent, onward) for parent in node.parents]
                (pending.extendleft if onward == way else pending.extend)(later)
        return found


class Graph:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.saves: list[SaveEvent] = []
        self.writes: list[WriteEvent] = []
        self.conflicts: list[Conflict] = []
        self.replayed: list[Conflict] = []  # Those with a replayed save.
        self.freeing: list[Pass] = []  # The backward passes that retain no graph.
        self.any_spoiled = False
        self.was_sighted = False  # A run has shown that the code fails.
        self.gradients_have_graphs = False  # `backward` was called with `create_graph`.
        self.backward_calls = 0
        self.changes = 0  # Saves, backward passes, and writes that may meet a save.

    def save(self, node: Node, event: SaveEvent) -> None:
        memory = event.tensor.memory
        # A made-up weight stands for nothing until an optimizer is seen to step it.
        self.changes += not (event.role == "weight" and event.doubt and not memory.writes)
        node.saves.append(event)
        self.saves.append(event)
        live = memory.saves
        live.append(event)
        if len(live) > MAX_LIVE_SAVES:
            del live[0]

    def write(self, event: WriteEvent) -> None:
        memory = event.tensor.memory
        event.saves_before = len(self.saves)
        self.changes += bool(memory.saves or memory.trained)
        self.writes.append(event)
        memory.writes.append(event)
        if memory.perhaps_of is not None:
            memory.perhaps_of.memory.writes.append(event)
        for save in memory.saves:
            if compatible(save.guard, event.guard):
                self._spoil(save, event)

    def _spoil(self, save: SaveEvent, event: WriteEvent) -> None:
        """Only the first write to a save is to blame, on each path."""
        if event.tensor.through_data and disjoint(event.tensor, save.tensor):
            return
        guard = _excluding(save.guard | event.guard, save.released)
        if guard is not None:
            earlier = [each for each, _ in save.spoiled]
            guard = _excluding(guard, earlier) if len(earlier) < 4 else None
        if guard is not None:
            save.spoiled.append((guard, event))
            self.any_spoiled = True

    def backward(
        self,
        starts: list[Node],
        guard: Guard,
        retain: bool,
        where: tuple[Site, Frame, tuple[Round, ...]] | None,
        only: set[Node] | None = None,
    ) -> set[Node]:
        """Returns the nodes that it has run. `only` confines it to some."""
        self.changes += 1
        for refused in self.conflicts:
            if refused.kind != "saved":
                refused.backward = refused.backward or where
        starts = [each for each in starts if only is None or each in only]
        pending, visited = list(starts), set(starts)
        while pending:
            node = pending.pop()
            if node.leaf is not None:
                node.leaf.has_gradient, node.leaf.gradient_guard = True, guard
            for save in node.saves:
                for spoiled, write in save.spoiled:
                    live = _excluding(spoiled | guard, save.released)
                    if live is not None and write.tensor.memory.trained:
                        live = self._on_the_likeliest_way(starts, node, live, write)
                    if live is not None and compatible(spoiled, guard):
                        found = Conflict("saved", write, live, save.grad, save, None, where)
                        (self.replayed if save.replayed else self.conflicts).append(found)
                if not retain and len(save.released) < 4:
                    save.released.append(guard)
            if node.backward is not None:
                node.backward()
            for parent in node.parents:
                if parent not in visited and (only is None or parent in only):
                    visited.add(parent)
                    pending.append(parent)
        return visited

    def unconfirmed(self) -> bool:
        """Whether a write spoils a replayed save, and no real save from the same line."""
        if not self.replayed:
            return False
        real = {(each.write.site, each.save.site) for each in self.conflicts if each.save}
        return any(
            each.save and (each.write.site, each.save.site) not in real
            for each in self.replayed
            if each.write.tensor.memory.kind == TENSOR
        )

    def _on_the_likeliest_way(
        self, starts: list[Node], goal: Node, guard: Guard, step: WriteEvent
    ) -> Guard | None:
        found = _on_the_way(starts, goal, guard, step, ALWAYS)
        if found is None or (found - guard).isdisjoint(self.paths.unusual):
            return found
        defaults = frozenset(-each for each in self.paths.unusual - guard)
        usual = _on_the_way(starts, goal, guard, step, defaults)
        return found if usual is None else usual


def _on_the_way(
    starts: list[Node], goal: Node, guard: Guard, step: WriteEvent, assumed: Guard
) -> Guard | None:
    """None if the graph is cut wherever the step is taken, as by `if done: step(); detach()`.

    A step on some iterations only may go together with the cut in a way that cannot be seen, so
    what keeps the graph whole then becomes a condition.
    """
    pending, visited = deque((node, guard) for node in starts), set[Node]()
    while pending:
        node, taken = pending.popleft()
        if node is goal:
            return taken if step.control else guard
        if node not in visited and compatible(node.guard, guard | assumed):
            visited.add(node)
            later = [(parent, taken | node.guard) for parent in node.parents]
            (pending.extendleft if node.guard <= taken else pending.extend)(later)
    return None


def _excluding(guard: Guard, others: list[Guard]) -> Guard | None:
    """The guard, narrowed to where none of the others holds. None if one always does."""
    for other in others:
        if compatible(other, guard):
            extra = other - guard
            if not extra:
                return None
            guard = guard | {-max(extra, key=abs)}
    return guard


def disjoint(first: Tensor, second: Tensor) -> bool:
    one, other = first.piece, second.piece
    if one is None or other is None or one[0] is not other[0]:
        return False
    return one[1] != other[1] and min(one[1], other[1]) >= 0


def shares_memory(value: Value, memory: Memory) -> bool:
    if type(value) is Choice:
        return any(shares_memory(each, memory) for _, each in value.alternatives)
    tensor = value.tensor if type(value) is Unknown else value
    return type(tensor) is Tensor and tensor.memory is memory
