"""Sets of things that only grow, and the tasks that run again when one that they read grows."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from autofix.ownership.callgraph.things import NOTHING, UNKNOWN, Thing, Things

# Things in one cell. Past that they all escape, and the cell holds `UNKNOWN` for the rest.
MAX_THINGS = 40
ANY_KEY = "*"
"""A key that ends in this stands for every key that starts with the rest."""


Action = Callable[[], None]


@dataclass(eq=False, slots=True)
class Task:
    action: Action
    rank: int
    """Those that the write's file needs have rank 0."""
    runs: int = 0
    """A task that has run often waits for the others."""
    is_queued: bool = False


class _Cells:
    """Those of one owner, by key."""

    __slots__ = ("patterns", "readers", "things")

    def __init__(self) -> None:
        self.things: dict[str, frozenset[Thing]] = {}
        self.patterns: list[str] = []
        self.readers: dict[str, set[Task]] = defaultdict(set)


class Heap:
    def __init__(self, on_overflow: Callable[[Things], None]) -> None:
        self.task = Task(lambda: None, 0)
        self.loads = 0
        self.unbounded: set[tuple[Hashable, str]] = set()
        self._on_overflow = on_overflow
        self._owners: dict[Hashable, _Cells] = defaultdict(_Cells)
        self._tasks: dict[Hashable, Task] = {}
        self._queue: list[tuple[int, int, Task]] = []
        self._clock = 0

    def load(self, owner: Hashable, key: str = "") -> Things:
        if key.endswith(ANY_KEY):
            return frozenset().union(*(v for k, v in self.items(owner) if _may_match(key, k)))
        cells = self._owners[owner]
        found = self._read(cells, key)
        for pattern in cells.patterns:
            if key.startswith(pattern[:-1]):
                found = found | cells.things[pattern]
        return found

    def exactly(self, owner: Hashable, key: str) -> Things:
        """Without what was stored under a pattern."""
        return self._read(self._owners[owner], key)

    def _read(self, cells: _Cells, key: str) -> Things:
        self.loads += 1
        cells.readers[key].add(self.task)
        return cells.things.get(key, NOTHING)

    def derived(self, name: Hashable, compute: Callable[[], Things]) -> Things:
        """What a lookup gives. It runs once for all who ask, and again if what it read grows."""
        self.run_now(name, lambda: self.store(name, "", compute()))
        return self.exactly(name, "")

    def items(self, owner: Hashable) -> list[tuple[str, Things]]:
        cells = self._owners[owner]
        cells.readers[ANY_KEY].add(self.task)
        return list(cells.things.items())

    def store(self, owner: Hashable, key: str, things: Things) -> None:
        cells = self._owners[owner]
        old = cells.things.get(key, frozenset())
        if things <= old:
            return
        if len(new := old.union(things)) > MAX_THINGS and (owner, key) not in self.unbounded:
            self._on_overflow(new)
            if UNKNOWN in old:
                return
            new = old | {UNKNOWN}
        cells.things[key] = new
        if key.endswith(ANY_KEY) and not old:
            cells.patterns.append(key)
        for each in cells.readers if key.endswith(ANY_KEY) else (key, ANY_KEY):
            for task in cells.readers.get(each, ()):
                self._enqueue(task)

    def start(self, name: Hashable, action: Action, rank: int) -> None:
        """Have the task run, unless it has started with this rank already."""
        if task := self._promoted(name, action, rank):
            self._enqueue(task)

    def run_now(self, name: Hashable, action: Action) -> None:
        """Start a part of the current task as a task of its own, so that it runs again alone."""
        if task := self._promoted(name, action, self.task.rank):
            outer, self.task = self.task, task
            action()
            self.task = outer

    def _promoted(self, name: Hashable, action: Action, rank: int) -> Task | None:
        task = self._tasks.get(name)
        if task is None:
            task = self._tasks[name] = Task(action, rank)
        elif task.rank <= rank:
            return None
        task.rank = rank
        return task

    def settle(self, max_loads: int) -> bool:
        """Run tasks until none is due. False if that is too much work."""
        idle = self.task
        while self._queue and self.loads <= max_loads:
            self.task = heapq.heappop(self._queue)[2]
            self.task.is_queued = False
            self.task.action()
        self.task = idle
        return not self._queue

    def _enqueue(self, task: Task) -> None:
        if not task.is_queued:
            task.is_queued = True
            task.runs += 1
            self._clock += 1
            heapq.heappush(self._queue, (task.runs, self._clock, task))


def _may_match(pattern: str, key: str) -> bool:
    return key.startswith(pattern[:-1]) or (key.endswith(ANY_KEY) and pattern.startswith(key[:-1]))
