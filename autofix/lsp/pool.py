"""Start analysts, hand them calls, and replace those that hang or die."""

import asyncio
import contextlib
import os
import pickle
import subprocess
import sys
import threading
from typing import Any, cast

from autofix.lsp.exchange import Diagnosis, Problem, Remedies, Replacement, Ruling, Trial, View

MAX_ANALYSTS = 3
# How long a call waits for a busy analyst, whose parsed files are worth having, before another.
PATIENCE_SECONDS = 0.5
TIME_LIMIT_SECONDS = 300
# The verifier holds torch in memory.
VERIFIER_IDLE_SECONDS = 300
_GRACE_SECONDS = 2
# Gives way to previews where cores are few, and still gets its turn beside a training run.
_BACKGROUND_NICENESS = 5


class AnalystError(Exception):
    """A call got no result. The message says why, on one line."""


class _Process:
    def __init__(self, niceness: int = 0) -> None:
        self.busy = False
        self._niceness = niceness
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> "subprocess.Popen[bytes]":
        if self._child is None or self._child.poll() is not None:
            self.stop()
            # Without -P, a project's own `random.py` would be imported in place of Python's.
            command = [sys.executable, "-P", "-m", "autofix.lsp.analyst"]
            self._child = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            if self._niceness and sys.platform != "win32":
                priority = os.getpriority(os.PRIO_PROCESS, 0) + self._niceness
                os.setpriority(os.PRIO_PROCESS, self._child.pid, priority)
        return self._child

    async def call(self, method: str, arguments: tuple[Any, ...], seconds: float | None) -> Any:
        """Cancelling the call stops the process."""
        try:
            async with asyncio.timeout(seconds):
                result, error = await asyncio.to_thread(_exchange, self.start(), method, arguments)
        except TimeoutError:
            self.stop()
            raise AnalystError(f"the analysis did not finish in {seconds:g} seconds") from None
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            self.stop()
            raise AnalystError("the analysis stopped unexpectedly") from None
        except asyncio.CancelledError:
            self.stop()
            raise
        if error is not None:
            raise AnalystError(error)
        return result

    def stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            threading.Thread(target=_end, args=(child,)).start()


def _exchange(child: "subprocess.Popen[bytes]", method: str, arguments: tuple[Any, ...]) -> Any:
    assert child.stdin is not None and child.stdout is not None
    child.stdin.write(pickle.dumps((method, arguments)))
    child.stdin.flush()
    return pickle.load(child.stdout)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """Closing the pipe first lets the analyst stop its own worker."""
    assert child.stdin is not None and child.stdout is not None
    deadline = threading.Timer(_GRACE_SECONDS, child.kill)
    deadline.start()
    with contextlib.suppress(OSError):
        child.stdin.close()
    child.wait()
    deadline.cancel()
    child.stdout.close()


class _Pool:
    """One analyst does the work until a slow document keeps others waiting."""

    def __init__(self, niceness: int = 0) -> None:
        self._pool = [_Process(niceness) for _ in range(MAX_ANALYSTS)]
        self._freed = asyncio.Event()

    def start(self) -> None:
        self._pool[0].start()

    def stop(self) -> None:
        for process in self._pool:
            process.stop()

    async def call(self, method: str, *arguments: Any) -> Any:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                process = await self._take(1)
        except TimeoutError:
            process = await self._take(MAX_ANALYSTS)
            # Later calls go straight to this one, and leave the slow document its own.
            self._pool.remove(process)
            self._pool.insert(0, process)

        def release(done: "asyncio.Task[Any]") -> None:
            process.busy = False
            self._freed.set()
            if not done.cancelled():
                done.exception()  # The caller may have gone, and asyncio would log it.

        call = asyncio.create_task(process.call(method, arguments, TIME_LIMIT_SECONDS))
        call.add_done_callback(release)
        # Editors cancel requests at every move of the cursor, which is not worth a process.
        return await asyncio.shield(call)

    async def _take(self, among: int) -> _Process:
        while not (free := [each for each in self._pool[:among] if not each.busy]):
            self._freed.clear()
            await self._freed.wait()
        free[0].busy = True
        return free[0]


class Analysts:
    """Previews have analysts of their own, so that they never wait for callers or fixes."""

    def __init__(self) -> None:
        self._quick, self._thorough = _Pool(), _Pool(_BACKGROUND_NICENESS)
        self._verifier = _Process()
        self._verifying = asyncio.Lock()
        self._idle: asyncio.TimerHandle | None = None

    def start(self) -> None:
        self._quick.start()
        self._thorough.start()

    def stop(self) -> None:
        for each in (self._quick, self._thorough, self._verifier):
            each.stop()

    async def preview(self, view: View, rulings: tuple[Ruling, ...]) -> tuple[Problem, ...]:
        return cast(tuple[Problem, ...], await self._quick.call("preview", view, rulings))

    async def diagnose(self, view: View, rulings: tuple[Ruling, ...] = ()) -> Diagnosis:
        return cast(Diagnosis, await self._thorough.call("diagnose", view, rulings))

    async def remedies(self, view: View, keys: list[str]) -> list[Remedies]:
        return cast(list[Remedies], await self._thorough.call("remedies", view, keys))

    async def fix_all(self, view: View, cell: int | None) -> tuple[Replacement, ...]:
        return cast(tuple[Replacement, ...], await self._thorough.call("fix_all", view, cell))

    async def verify(self, view: View, key: str) -> Trial:
        """Has a process to itself, which cancelling ends. The worker keeps its own time limit."""
        async with self._verifying:
            if self._idle is not None:
                self._idle.cancel()
            try:
                return cast(Trial, await self._verifier.call("verify", (view, key), None))
            finally:
                loop = asyncio.get_running_loop()
                self._idle = loop.call_later(VERIFIER_IDLE_SECONDS, self._verifier.stop)
