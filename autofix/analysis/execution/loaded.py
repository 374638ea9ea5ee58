"""Which modules stay in memory. A syntax tree takes some forty times its source.

The collector is off while the analysis runs, and is called after each entry point. What was there
before is frozen, so that it does not walk the trees.
"""

import gc
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from autofix.analysis.domain.scopes import Module
from autofix.analysis.limits import KEPT_TEXT, MAX_LOADED_TEXT, NEIGHBOURS


class LoadedModules:
    """Least recently used first."""

    def __init__(self) -> None:
        self.by_path: OrderedDict[str, Module] = OrderedDict()
        self._importers: dict[str, set[str]] = defaultdict(set)
        self._finished: deque[str] = deque()
        self._size = 0

    def add(self, module: Module) -> None:
        self.by_path[module.path] = module
        self._size += len(module.source.text)

    def note_import(self, path: str, importer: str) -> None:
        """The importer's names may now hold values from that file."""
        self._importers[path].add(importer)

    def make_room(self) -> None:
        """Call this between files, when no entry point holds any value."""
        while self._size > MAX_LOADED_TEXT:
            self._unload(next(iter(self.by_path)))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        gc.freeze()
        yield
        gc.collect(0)

    def close(self) -> None:
        """Make room for fixing."""
        is_large = self._size >= KEPT_TEXT
        while is_large and self.by_path:
            self._unload(next(iter(self.by_path)))
        gc.unfreeze()

    def finish(self, path: str, used: Iterable[str]) -> None:
        """Let go of a file that nothing imports, once its neighbours have had the chance to."""
        for each in self.by_path.keys() & used:
            self.by_path.move_to_end(each)
        self._finished.append(path)
        if len(self._finished) > NEIGHBOURS:
            path = self._finished.popleft()
            if path not in self._importers and self._size >= KEPT_TEXT:
                self._unload(path)

    def _unload(self, path: str) -> None:
        """Its importers go too, or a class would exist twice once the file is read again."""
        pending = [path]
        while pending:
            path = pending.pop()
            pending += self._importers.pop(path, ())
            if (module := self.by_path.pop(path, None)) is not None:
                self._size -= len(module.source.text)
                module.close()
