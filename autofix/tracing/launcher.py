"""Run a command with every Python process in it watched, and leave none of them behind."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autofix.portable.codec import decode, encode
from autofix.tracing import cleanup
from autofix.tracing.probe.events import REQUEST_FILE, Event, Request, Sighting

# After one process has taken its steps, how long the other ranks get to finish theirs.
GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.05


@dataclass
class Run:
    sightings: list[Sighting] = field(default_factory=list)
    losses: list[list[float]] = field(default_factory=list)
    """For each process, those of its first passes."""
    passes: int = 0
    stopped: bool = False
    compiled: bool = False
    replaced: set[str] = field(default_factory=set)
    failure: str | None = None
    """Why the command does not show that the code is right, if it does not."""


def run(command: Sequence[str], request: Request) -> Run:
    with tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        (folder / REQUEST_FILE).write_text(json.dumps(encode(request)), encoding="utf-8")
        shutil.copy(Path(__file__).parent / "probe" / "startup.py", folder / "sitecustomize.py")
        sys.stderr.flush()
        try:
            process = subprocess.Popen(
                command, env=_environment(name), stdout=2, start_new_session=True
            )
        except OSError as error:
            return Run(failure=f"cannot run the command: {error.strerror}")
        journals = _Journals(folder)
        try:
            with _interrupted_by_signals():
                status = _wait(process, journals)
        except KeyboardInterrupt:
            status = -signal.SIGINT
        finally:
            cleanup.end(process, folder)
        return _summary(folder, journals.read(), status)


def _environment(folder: str) -> dict[str, str]:
    path = filter(None, (folder, os.environ.get("PYTHONPATH")))
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(path),
        "AUTOFIX_PACKAGE": str(Path(__file__).resolve().parent.with_name("__init__.py")),
        # Compiled code hides its saves and writes, so it runs as written.
        "TORCHDYNAMO_DISABLE": "1",
        "TORCH_COMPILE_DISABLE": "1",
    }


class _Journals:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events: dict[Path, list[Event]] = {}
        self._done: dict[Path, int] = {}

    def read(self) -> list[list[Event]]:
        """Each process's events so far."""
        for path in self._folder.glob("*.events"):
            with path.open("rb") as file:
                file.seek(self._done.get(path, 0))
                whole = [line for line in file if line.endswith(b"\n")]
            self._done[path] = self._done.get(path, 0) + sum(map(len, whole))
            self._events.setdefault(path, []).extend(decode(Event, json.loads(n)) for n in whole)
        return list(self._events.values())


def _wait(process: "subprocess.Popen[bytes]", journals: _Journals) -> int | None:
    """The exit status. None if the command has taken enough steps."""
    deadline = None
    while process.poll() is None:
        time.sleep(_POLL_SECONDS)
        names = [{event.name for event in events} for events in journals.read()]
        stopped = ["stopped" in each for each in names if "backward" in each]
        if any(stopped):
            deadline = deadline or time.monotonic() + GRACE_SECONDS
            if all(stopped) or time.monotonic() > deadline:
                return None
    return process.returncode


@contextlib.contextmanager
def _interrupted_by_signals() -> Iterator[None]:
    """The command has a session of its own, so what ends autofix would not reach it."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    numbers = [each for each in numbers if signal.getsignal(each) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)


def _summary(folder: Path, journals: list[list[Event]], status: int | None) -> Run:
    events = [event for journal in journals for event in journal]
    names = {event.name for event in events}
    losses = ([e.loss for e in journal if e.loss is not None] for journal in journals)
    result = Run(
        sightings=list(dict.fromkeys(event.sighting for event in events if event.sighting)),
        losses=sorted(filter(None, losses)),
        passes=max((sum(e.name == "backward" for e in each) for each in journals), default=0),
        stopped=status is None,
        compiled="compiled" in names,
        replaced={event.text for event in events if event.name == "replaced"},
    )
    trouble = [event.text for event in events if event.name == "trouble"]
    if "torch" not in names and (folder / "trouble").exists():
        trouble.append((folder / "trouble").read_text(encoding="utf-8"))
    if trouble:
        result.failure = f"the tracer could not start: {trouble[0]}"
    elif status:
        how = f"failed with status {status}" if status > 0 else f"was ended by signal {-status}"
        when = "" if result.passes else " before any backward pass"
        hint = "" if "torch" in names else ", and never imported torch"
        result.failure = f"the command {how}{when}{hint}"
    elif "torch" not in names:
        result.failure = "no Python in the command imported torch (-E, -I and -S turn tracing off)"
    elif not result.passes:
        result.failure = "the command ran no backward pass in the thread that imported torch"
    return result
