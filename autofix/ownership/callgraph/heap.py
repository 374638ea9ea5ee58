"""Sets of things that only grow, and the tasks that run again when one that they read grows."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator

from autofix.ownership.callgraph.things import NOTHING, UNKNOWN, Thing, Things

# Things in one cell. Past that they all escape, and the cell holds `UNKNOWN` for the rest.
MAX_THINGS = 40
ANY_KEY = "*"
"""A key that ends in this stands for every key that starts with the rest."""


class Heap:
    def __init__(self, on_overflow: Callable[[Things], None]) -> None:
        self.task: Hashable = None
        self.loads = 0
        self.ranks: dict[Hashable, int] = {None: 0}
        """For each task that has started. Those that the write's file needs have rank 0."""
        self._on_overflow = on_overflow
        self._cells: dict[Hashable, dict[str, frozenset[Thing]]] = defaultdict(dict)
        self._patterns: dict[Hashable, list[str]] = defaultdict(list)
        self._readers: dict[Hashable, dict[str, set[Hashable]]] = defaultdict(dict)
        self._queue: list[tuple[int, int, Hashable]] = []
        self._queued: set[Hashable] = set()
        self._runs = Counter[Hashable]()  # A task that has run often waits for the others.
        self._clock = 0

    def load(self, owner: Hashable, key: str = "") -> Things:
        cells = self._cells[owner]
        if key.endswith(ANY_KEY):
            return frozenset().union(*(v for k, v in self.items(owner) if _may_match(key, k)))
        found = self.exactly(owner, key)
        for pattern in self._patterns.get(owner, ()):
            if key.startswith(pattern[:-1]):
                found = found | cells[pattern]
        return found

    def exactly(self, owner: Hashable, key: str) -> Things:
        """Without what was stored under a pattern."""
        self.loads += 1
        self._readers[owner].setdefault(key, set()).add(self.task)
        return self._cells[owner].get(key, NOTHING)

    def items(self, owner: Hashable) -> list[tuple[str, Things]]:
        self._readers[owner].setdefault(ANY_KEY, set()).add(self.task)
        return list(self._cells[owner].items())

    def store(self, owner: Hashable, key: str, things: Things) -> None:
        cells = self._cells[owner]
        old = cells.get(key, frozenset())
        if len(old) + len(things) > MAX_THINGS and len(old | things) > MAX_THINGS:
            self._on_overflow(old | things)
            things = {UNKNOWN}
        if things <= old:
            return
        cells[key], readers = old.union(things), self._readers[owner]
        if key.endswith(ANY_KEY) and not old:
            self._patterns[owner].append(key)
        for each in readers if key.endswith(ANY_KEY) else (key, ANY_KEY):
            for task in readers.get(each, ()):
                self._enqueue(task)

    def start(self, task: Hashable, rank: int) -> None:
        """Have the task run, unless it has started with this rank already."""
        if rank < self.ranks.get(task, rank + 1):
            self.ranks[task] = rank
            self._enqueue(task)

    def due(self) -> Iterator[Hashable]:
        """Each is the current task until the next one is taken."""
        while self._queue:
            self.task = heapq.heappop(self._queue)[2]
            self._queued.discard(self.task)
            yield self.task
        self.task = None

    def _enqueue(self, task: Hashable) -> None:
        if task is not None and task not in self._queued:
            self._queued.add(task)
            self._clock += 1
            self._runs[task] += 1
            heapq.heappush(self._queue, (self._runs[task], self._clock, task))


def _may_match(pattern: str, key: str) -> bool:
    return key.startswith(pattern[:-1]) or (key.endswith(ANY_KEY) and pattern.startswith(key[:-1]))
