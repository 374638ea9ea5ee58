"""Run analysis tasks: in this process, or on all cores when there is enough to do."""

import contextlib
import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from autofix.analysis.driver.engine import interpreting
from autofix.analysis.driver.files import Result, Task, analyse_file
from autofix.analysis.execution.modules import Modules
from autofix.hazard import Release
from autofix.index.project import ParsedFiles
from autofix.source.environment import Environment
from autofix.source.file import SourceFile
from autofix.source.project import Project

if TYPE_CHECKING:
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing.connection import Connection

Progress = Callable[[str, int, int], None]
# Below this much source, starting processes takes longer than it saves.
PARALLEL_BYTES = 1_500_000
_worker_modules: list[Modules] = []


class Scheduler:
    def __init__(
        self, project: Project, jobs: int | None, parsed: ParsedFiles | None, progress: Progress
    ) -> None:
        self._project = project
        self._jobs = jobs or _cores()
        self._modules = Modules(project, parsed)
        self.parsed: ParsedFiles = {}
        """Once closed: the trees that need not be parsed again."""
        self._progress = progress
        self._pool: ProcessPoolExecutor | None = None

    def run(self, tasks: list[Task]) -> Iterator[Result]:
        for done, result in enumerate(self._results(tasks), 1):
            self._progress("Analysing", done, len(tasks))
            yield result

    def close(self) -> None:
        self.parsed = self._modules.close()
        if self._pool is not None:
            if sys.exception() is not None:
                self._stop.send(None)  # Or their tasks would be waited for.
            self._pool.shutdown(cancel_futures=True)

    def _results(self, tasks: list[Task]) -> Iterator[Result]:
        done = 0
        if self._jobs > 1 and len(tasks) > 1 and _size(tasks) > PARALLEL_BYTES:
            from concurrent.futures import BrokenExecutor

            # Where processes cannot be had, or one dies, the rest is done here.
            with contextlib.suppress(BrokenExecutor, OSError, NotImplementedError, ImportError):
                for result in self._started_pool().map(_work, tasks, chunksize=4):
                    done += 1
                    yield result
        for task in tasks[done:]:
            yield analyse_file(self._modules, task)

    def _started_pool(self) -> "ProcessPoolExecutor":
        from concurrent.futures import ProcessPoolExecutor
        from multiprocessing import Pipe

        if self._pool is None:
            project = self._project
            stopped, self._stop = Pipe(duplex=False)
            facts = project.environment, project.oldest_torch
            given = stopped, project.root, project.overlay, facts
            self._pool = ProcessPoolExecutor(self._jobs, initializer=_start, initargs=given)
        return self._pool


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _size(tasks: list[Task]) -> int:
    return sum(os.path.getsize(task.path) for task in tasks if os.path.isfile(task.path))


def _start(
    stopped: "Connection",
    root: str,
    overlay: dict[str, SourceFile],
    facts: tuple[Environment, Release | None],
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_the_parent, args=[stopped], daemon=True).start()
    gc.disable()  # `Modules` collects when there is something to gain.
    project = Project(root, overlay)
    project.environment, project.oldest_torch = facts
    _worker_modules.append(Modules(project))


def _end_with_the_parent(stopped: "Connection") -> None:
    from multiprocessing import connection, parent_process

    parent = parent_process()
    connection.wait([stopped, parent.sentinel] if parent else [stopped])
    os._exit(1)


def _work(task: Task) -> Result:
    with interpreting():
        return analyse_file(_worker_modules[0], task)
