"""Sets of things that only grow, and the tasks that run again when one that they read grows."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from autofix.ownership.callgraph.things import NOTHING, UNKNOWN, Things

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


class _Cell:
    __slots__ = ("readers", "things")

    def __init__(self) -> None:
        self.things: Things = NOTHING
        self.readers: set[Task] = set()


class _Object:
    """The cells of one owner, by key. Those who read them all are readers of `ANY_KEY`."""

    __slots__ = ("cells", "patterns")

    def __init__(self) -> None:
        self.cells: dict[str, _Cell] = defaultdict(_Cell)
        self.patterns: list[str] = []


class Heap:
    def __init__(self, on_overflow: Callable[[Things], None]) -> None:
        self.task = Task(lambda: None, 0)
        self.loads = 0
        self.unbounded: set[Hashable] = set()
        """Variables, and owners with a key, that may hold more than `MAX_THINGS`."""
        self._on_overflow = on_overflow
        self._variables: dict[Hashable, _Cell] = defaultdict(_Cell)
        self._objects: dict[Hashable, _Object] = defaultdict(_Object)
        self._tasks: dict[Hashable, Task] = {}
        self._queue: list[tuple[int, int, Task]] = []
        self._clock = 0

    def load(self, owner: Hashable, key: str | None = None) -> Things:
        """Without a key, the owner is a variable. See `add`."""
        if key is None:
            return self._read(self._variables[owner])
        if key.endswith(ANY_KEY):
            return frozenset().union(*(v for k, v in self.items(owner) if _may_match(key, k)))
        held = self._objects[owner]
        found = self._read(held.cells[key])
        for pattern in held.patterns:
            if key.startswith(pattern[:-1]):
                found = found | held.cells[pattern].things
        return found

    def exactly(self, owner: Hashable, key: str) -> Things:
        """Without what was stored under a pattern."""
        return self._read(self._objects[owner].cells[key])

    def _read(self, cell: _Cell) -> Things:
        self.loads += 1
        cell.readers.add(self.task)
        return cell.things

    def derived(self, name: Hashable, compute: Callable[[], Things]) -> Things:
        """What a lookup gives. It runs once for all who ask, and again if what it read grows."""
        self.run_now(name, lambda: self.add(name, compute()))
        return self._read(self._variables[name])

    def items(self, owner: Hashable) -> list[tuple[str, Things]]:
        cells = self._objects[owner].cells
        cells[ANY_KEY].readers.add(self.task)
        return [(key, cell.things) for key, cell in cells.items() if cell.things]

    def add(self, variable: Hashable, things: Things) -> None:
        if self._grows(cell := self._variables[variable], things, variable):
            self._wake(cell)

    def store(self, owner: Hashable, key: str, things: Things) -> None:
        held = self._objects[owner]
        if self._grows(held.cells[key], things, (owner, key)):
            is_pattern = key.endswith(ANY_KEY)
            if is_pattern and key not in held.patterns:
                held.patterns.append(key)
            for each in held.cells.keys() if is_pattern else held.cells.keys() & (key, ANY_KEY):
                self._wake(held.cells[each])

    def _grows(self, cell: _Cell, things: Things, name: Hashable) -> bool:
        old = cell.things
        if things <= old:
            return False
        if len(new := old | things) > MAX_THINGS and name not in self.unbounded:
            self._on_overflow(new)
            new = old | {UNKNOWN}
        cell.things = new
        return len(new) > len(old)

    def _wake(self, cell: _Cell) -> None:
        for task in cell.readers:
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
