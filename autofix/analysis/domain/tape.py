"""What a run has saved, written and backpropagated, and where those collide."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import repeat
from typing import TYPE_CHECKING, NamedTuple

from autofix.analysis.domain.graph import (
    TENSOR,
    Conflict,
    Node,
    SaveEvent,
    Storage,
    WriteEvent,
    disjoint,
)
from autofix.analysis.domain.paths import Paths, compatible
from autofix.analysis.domain.values import ALWAYS, PathCondition, Site
from autofix.analysis.limits import MAX_LIVE_SAVES
from autofix.index.closure import reachable

if TYPE_CHECKING:
    from autofix.analysis.domain.frames import Frame, Round


class Way(NamedTuple):
    path_condition: PathCondition
    models: frozenset[Storage]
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
        pending = deque([(self.start, Way(self.event.path_condition, frozenset()))])
        while pending:
            node, way = pending.popleft()
            is_cut = node.is_unresolved and node.model is None and not self.is_lenient
            if (
                node not in found
                and not is_cut
                and compatible(node.path_condition, way.path_condition)
            ):
                models = way.models | {node.model} if node.model else way.models
                found[node] = onward = Way(way.path_condition | node.path_condition, models)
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
        self.last_retained: Pass | None = None  # The last pass, if it kept its graph.
        self.asks_to_retain = False  # The code around the entry point does.
        self.any_invalidated = False
        self.was_observed = False  # A run has shown that the code fails.
        self.gradients_have_graphs = False  # `backward` was called with `create_graph`.
        self.backward_calls = 0
        self.changes = 0  # Saves, backward passes, and writes that may meet a save.

    def save(self, node: Node, event: SaveEvent) -> None:
        storage = event.tensor.storage
        # A made-up weight stands for nothing until an optimizer is seen to step it.
        self.changes += not (event.role == "weight" and event.doubt and not storage.writes)
        node.saves.append(event)
        self.saves.append(event)
        live = storage.saves
        live.append(event)
        if len(live) > MAX_LIVE_SAVES:
            del live[0]

    def write(self, event: WriteEvent) -> None:
        storage = event.tensor.storage
        event.saves_before = len(self.saves)
        self.changes += bool(storage.saves or storage.trained)
        self.writes.append(event)
        storage.writes.append(event)
        if storage.perhaps_of is not None:
            storage.perhaps_of.storage.writes.append(event)
        for save in storage.saves:
            if compatible(save.path_condition, event.path_condition):
                self._invalidate(save, event)

    def _invalidate(self, save: SaveEvent, event: WriteEvent) -> None:
        """Only the first write to a save is to blame, on each path."""
        if event.tensor.through_data and disjoint(event.tensor, save.tensor):
            return
        path_condition = _excluding(save.path_condition | event.path_condition, save.released)
        if path_condition is not None:
            earlier = [each for each, _ in save.invalidated]
            path_condition = _excluding(path_condition, earlier) if len(earlier) < 4 else None
        if path_condition is not None:
            save.invalidated.append((path_condition, event))
            self.any_invalidated = True

    def backward(
        self,
        starts: list[Node],
        path_condition: PathCondition,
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
        ways = cache(partial(_ways, starts))
        resolved = cache(partial(_resolved_from, starts, self.asks_to_retain or retain))
        while pending:
            node = pending.pop()
            if node.leaf is not None:
                node.leaf.has_gradient, node.leaf.gradient_condition = True, path_condition
            for save in node.saves:
                for invalidated, write in save.invalidated:
                    live = _excluding(invalidated | path_condition, save.released)
                    if live is not None and write.tensor.storage.trained:
                        live = self._on_the_likeliest_way(ways, node, live, write)
                    if live is not None and _is_from_another_round(save, write, where):
                        live = live if node in resolved(save.tensor.storage) else None
                    if live is not None and compatible(invalidated, path_condition):
                        found = Conflict("saved", write, live, save.grad, save, None, where)
                        (self.replayed if save.replayed else self.conflicts).append(found)
                if not retain and len(save.released) < 4:
                    save.released.append(path_condition)
            if node.backward is not None:
                node.backward()
            for parent in node.parents:
                if parent not in visited and (only is None or parent in only):
                    visited.add(parent)
                    pending.append(parent)
        return visited

    def unconfirmed(self) -> bool:
        """Whether a write invalidates a replayed save, and no real save from the same line."""
        if not self.replayed:
            return False
        real = {(each.write.site, each.save.site) for each in self.conflicts if each.save}
        return any(
            each.save and (each.write.site, each.save.site) not in real
            for each in self.replayed
            if each.write.tensor.storage.kind == TENSOR
        )

    def _on_the_likeliest_way(
        self,
        ways: Callable[..., dict[Node, PathCondition]],
        goal: Node,
        path_condition: PathCondition,
        step: WriteEvent,
    ) -> PathCondition | None:
        """None if the graph is cut wherever the step is taken, as by `if done: step(); detach()`.

        A step on some iterations only may go together with the cut in a way that cannot be seen, so
        what keeps the graph whole then becomes a condition.
        """
        found = ways(path_condition, ALWAYS).get(goal)
        if found is None or not step.control:
            return None if found is None else path_condition
        if not (found - path_condition).isdisjoint(self.paths.unusual):
            defaults = frozenset(-each for each in self.paths.unusual - path_condition)
            found = ways(path_condition, defaults).get(goal, found)
        return found


def _ways(
    starts: list[Node], path_condition: PathCondition, assumed: PathCondition
) -> dict[Node, PathCondition]:
    """For each node that can be reached under the path condition, that of the way there."""
    found: dict[Node, PathCondition] = {}
    pending, holding = deque((node, path_condition) for node in starts), path_condition | assumed
    while pending:
        node, taken = pending.popleft()
        if node not in found:
            found[node] = taken
            if not node.path_condition or compatible(node.path_condition, holding):
                later = zip(
                    node.parents,
                    repeat(taken | node.path_condition if node.path_condition else taken),
                )
                (pending.extendleft if node.path_condition <= taken else pending.extend)(later)
    return found


def _is_from_another_round(
    save: SaveEvent, step: WriteEvent, where: tuple[Site, Frame, tuple[Round, ...]] | None
) -> bool:
    """What an unresolved model gave then has often been detached since, also by unresolved code."""
    is_apart = save.loops != step.loops or (where is not None and save.loops != where[2])
    return is_apart and save.tensor.storage.made_up


def _resolved_from(starts: list[Node], is_retained: bool, model: Storage) -> set[Node]:
    """A model that is fed its own state has not detached it, or the graph would not be retained."""

    def parents(node: Node) -> list[Node]:
        is_cut = node.is_unresolved and not (is_retained and node.model is model)
        return [] if is_cut else node.parents

    return set(reachable(starts, parents))


def _excluding(path_condition: PathCondition, others: list[PathCondition]) -> PathCondition | None:
    """The path condition, narrowed to where none of the others holds. None if one always does."""
    for other in others:
        if compatible(other, path_condition):
            extra = other - path_condition
            if not extra:
                return None
            path_condition = path_condition | {-max(extra, key=abs)}
    return path_condition
