"""Find the part of a backward pass's graph that is left from an earlier step, and cut it off."""

from __future__ import annotations

from collections import Counter
from contextlib import contextmanager
from typing import Any, Iterator, Sequence

import torch

from autofix.portable.comparing.record import AT_PASS, AT_SOURCE, AT_STEP, Cut, LoopRecord


def walk(losses: Sequence[Any]) -> list[Any]:
    """The nodes of a graph, in an order that every run of the same code repeats."""
    nodes = list(dict.fromkeys(each.grad_fn for each in losses if each.grad_fn is not None))
    seen = set(nodes)
    for node in nodes:
        for parent, _ in node.next_functions:
            if parent is not None and parent not in seen:
                seen.add(parent)
                nodes.append(parent)
    return nodes


def leaves_of(tensors: Sequence[Any]) -> list[torch.Tensor]:
    """Those that a backward pass from the tensors would reach."""
    below = [node.variable for node in walk(tensors) if hasattr(node, "variable")]
    return [*(each for each in tensors if each.grad_fn is None), *below]


def paths(nodes: Sequence[Any], losses: Sequence[Any], cuts: Sequence[Any]) -> dict[int, int]:
    """By the `id` of each leaf, the number of ways to it from the losses."""
    parents = {node: [p for p, _ in node.next_functions if p is not None] for node in nodes}
    waiting = Counter(parent for each in parents.values() for parent in each)
    ways = Counter(each.grad_fn for each in losses)
    ready = [node for node in nodes if not waiting[node]]
    for node in ready:
        for parent in parents[node]:
            ways[parent] += 0 if node in cuts else ways[node]
            waiting[parent] -= 1
            if not waiting[parent]:
                ready.append(parent)
    return {id(node.variable): ways[node] for node in nodes if hasattr(node, "variable")}


@contextmanager
def cut(nodes: Sequence[Any]) -> Iterator[None]:
    def block(inputs: tuple[Any, ...], outputs: object) -> tuple[Any, ...]:
        return tuple(None for _ in inputs)

    handles = [node.register_hook(block) for node in nodes]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def running_node() -> str:
    """The name of the one that a backward pass is at, where this torch tells."""
    node = getattr(torch._C, "_current_autograd_node", lambda: None)()
    return node.name() if node else ""


def _newest() -> int | None:
    """The number that autograd gives its next node, where this torch tells."""
    with torch.enable_grad():
        node: Any = (torch.zeros((), requires_grad=True) + 1).grad_fn
    return node._sequence_nr() if hasattr(node, "_sequence_nr") else None


class _Rounds:
    """A round of the loop ends at the last mark before a backward pass is repeated."""

    def __init__(self) -> None:
        self.places: set[object] = set()
        self.marked: set[object] = set()
        self.mark: tuple[int, int | None] = (0, None)
        self.start: tuple[int, int | None] = (0, None)

    def note(self, passes: int) -> None:
        self.mark, self.marked = (passes, _newest()), set(self.places)

    def enter(self, place: object) -> None:
        if place in self.marked:
            self.start, self.places, self.marked = self.mark, set(), set()
        self.places.add(place)


class History:
    """The graphs of a run's backward passes."""

    def __init__(self) -> None:
        self._walks: list[dict[Any, int]] = []
        self._first_pass: dict[Any, int] = {}
        self._rounds = {AT_STEP: _Rounds(), AT_PASS: _Rounds()}
        self._edges: dict[str, list[tuple[int, int, Any]]] = {AT_STEP: [], AT_PASS: []}

    def stepped(self) -> None:
        self._rounds[AT_STEP].note(len(self._walks))

    def add(self, place: object, nodes: list[Any], losses: Sequence[Any]) -> None:
        number = len(self._walks)
        self._walks.append({node: position for position, node in enumerate(nodes)})
        for node in nodes:
            self._first_pass.setdefault(node, number)
        for kind, rounds in self._rounds.items():
            rounds.enter(place)
            old = {node for node in nodes if self._is_old(node, *rounds.start)}
            reached = {each.grad_fn for each in losses}
            reached |= {p for node in nodes if node not in old for p, _ in node.next_functions}
            self._edges[kind] += [(number, rounds.start[0], node) for node in old & reached]
        self._rounds[AT_PASS].note(number + 1)

    def _is_old(self, node: Any, passes: int, newest: int | None) -> bool:
        if hasattr(node, "variable"):
            return False
        return self._first_pass[node] < passes or bool(newest and node._sequence_nr() < newest)

    def report(self, record: LoopRecord) -> None:
        edges = self._edges[AT_STEP]
        if not edges:
            return
        for kind, found in self._edges.items():
            record.cuts[kind] = sorted((n, self._walks[n][node]) for n, _, node in found)
        nodes = {node for _, _, node in edges}
        everywhere: list[Cut] = [
            (n, walked[node]) for n, walked in enumerate(self._walks) for node in nodes & {*walked}
        ]
        record.cuts[AT_SOURCE] = sorted(everywhere)
        record.stuck = len({(start, node) for _, start, node in edges}) > len(nodes)
        record.dated = _newest() is not None
