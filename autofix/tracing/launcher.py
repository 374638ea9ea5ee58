"""Run a command with every Python process in it watched, and leave none of them behind."""

import contextlib
import json
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from autofix.config.environments import environment_of_command
from autofix.guard import landlock
from autofix.guard.warden import Warden
from autofix.hazard import release_name
from autofix.portable.codec import decode, encode
from autofix.portable.comparing.record import Record
from autofix.portable.comparing.sketches import Sketch
from autofix.probe import OLDEST_PYTHON, OLDEST_TORCH
from autofix.probe.events import REQUEST_FILE, Event, Request, RuntimeEvent
from autofix.source.environment import Environment

# After one process has taken its steps, how long the other ranks get to finish theirs.
GRACE_SECONDS = 5.0
_POLL_SECONDS = 0.05
_HALTS = frozenset({"stopped", "cut", "ended"})
# A short name, since the path of a socket within it has little room.
_TEMPORARY = ".t"
_INSTEAD = (
    "`autofix check --python PYTHON` reads the code for any release, and `--traceback` adds its "
    "error; `autofix apply --python PYTHON` verifies from Python 3.8 and torch 1.10 on"
)


@dataclass
class Run:
    runtime_events: list[RuntimeEvent] = field(default_factory=list)
    records: dict[str, Record[Sketch]] = field(default_factory=dict)
    """By process, if they were asked for."""
    cells: dict[str, str] = field(default_factory=dict)
    """The code of each IPython cell in a runtime event, by the path that its frames have."""
    python: str | None = None
    """The interpreter that ran the backward passes."""
    passes: int = 0
    stopped: bool = False
    compiled: bool = False
    replaced: set[str] = field(default_factory=set)
    ran: set[tuple[str, int]] = field(default_factory=set)
    """The watched lines that it ran."""
    failure: str | None = None
    """Why the command does not show that the code is right, if it does not."""
    status: int | None = None
    """That of the command, if it ended by itself."""
    dies_after: int | None = None
    """The number of the backward pass in or after which it raised, or would have untraced."""
    cut: str | None = None
    """Why it was ended early, if that was to keep it from changing a file."""
    fell_short: bool = False
    """It was cut before it got as far as the command's first run, so it shows nothing."""


def run(command: Sequence[str], request: Request) -> Run:
    if obstacle := _too_old(environment_of_command(command)):
        return Run(failure=f"{obstacle}; {_INSTEAD}")
    request = replace(request, confined=landlock.is_available())
    scratch = tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True)
    with interrupted_by_signals(), scratch as name:
        folder = Path(name)
        (folder / REQUEST_FILE).write_text(json.dumps(encode(request)), encoding="utf-8")
        shutil.copy(Path(__file__).parents[1] / "probe" / "startup.py", folder / "sitecustomize.py")
        (folder / _TEMPORARY).mkdir()
        sys.stderr.flush()
        writable = request.writable(name) if request.sealed and request.confined else None
        # Windows would look for `python` beside autofix's own interpreter before it tries PATH.
        words = [shutil.which(command[0]) or command[0], *command[1:]]
        warden = Warden(words, name, writable, env=_environment(name, request), stdout=2)
        logs = _EventLogs(folder)
        try:
            status = _wait(warden, logs, folder)
        except OSError as error:
            return Run(failure=f"cannot run the command: {error.strerror}")
        except KeyboardInterrupt:
            if request.comparable:  # Half a run decides nothing, and more runs would follow.
                raise
            status = -signal.SIGINT
        finally:
            warden.end()
        return _summary(folder, logs.read(), status)


def _too_old(environment: Environment | None) -> str | None:
    if environment is not None:
        for name, found, oldest in (
            ("Python", environment.python_release, OLDEST_PYTHON),
            ("torch", environment.torch, OLDEST_TORCH),
        ):
            if found is not None and found < oldest:
                needed = release_name(oldest)
                return f"tracing needs {name} {needed} or later, not {release_name(found)}"
    return None


def _environment(folder: str, request: Request) -> dict[str, str]:
    path = filter(None, (folder, os.environ.get("PYTHONPATH")))
    return {
        **({"PYTHONHASHSEED": "0"} if request.comparable else {}),
        **os.environ,
        "PYTHONPATH": os.pathsep.join(path),
        # A sealed process still needs temporary files.
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP"), os.path.join(folder, _TEMPORARY)),
        "AUTOFIX_PACKAGE": str(Path(__file__).resolve().parent.parent),
        # Compiled code hides its saves and writes, so it runs as written.
        "TORCHDYNAMO_DISABLE": "1",
        "TORCH_COMPILE_DISABLE": "1",
    }


class _EventLogs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._events: dict[Path, list[Event]] = {}
        self._done: dict[Path, int] = {}

    def read(self) -> list[list[Event]]:
        """Each process's events so far."""
        for path in sorted(self._folder.glob("*.events"), key=lambda each: int(each.stem)):
            with path.open("rb") as file:
                file.seek(self._done.get(path, 0))
                whole = [line for line in file if line.endswith(b"\n")]
            self._done[path] = self._done.get(path, 0) + sum(map(len, whole))
            self._events.setdefault(path, []).extend(decode(Event, json.loads(n)) for n in whole)
        return list(self._events.values())


def _wait(warden: Warden, logs: _EventLogs, folder: Path) -> int | None:
    """The exit status. None if the command was halted, or cannot be traced."""
    deadline = None
    while (status := warden.poll()) is None:
        time.sleep(_POLL_SECONDS)
        names = [{event.name for event in events} for events in logs.read()]
        if any("trouble" in each for each in names) or (folder / "trouble").exists():
            return None
        if any(each & _HALTS for each in names):
            deadline = deadline or time.monotonic() + GRACE_SECONDS
            all_halted = all(each & _HALTS for each in names if "backward" in each)
            if all_halted or time.monotonic() > deadline:
                return None
    return status


@contextlib.contextmanager
def interrupted_by_signals() -> Iterator[None]:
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


def _summary(folder: Path, logs: list[list[Event]], status: int | None) -> Run:
    events = [event for log in logs for event in log]
    names = {event.name for event in events}
    trained = [each for each in logs if any(e.name == "backward" for e in each)]
    pythons = (e.path for each in (*trained, *logs) for e in each if e.name == "torch")
    if status is None and not names & {"stopped", "cut"}:
        status = max((int(e.text) for e in events if e.name == "ended"), default=None)
    cuts = [event.text for event in events if event.name == "cut"]
    cuts += [f"it met {event.text}" for event in events if event.name == "refused" and status]
    result = Run(
        runtime_events=list(
            dict.fromkeys(event.runtime_event for event in events if event.runtime_event)
        ),
        cells={event.path: event.text for event in events if event.name == "cell"},
        python=next(pythons, None),
        passes=max((sum(e.name == "backward" for e in each) for each in logs), default=0),
        stopped=status is None and "stopped" in names,
        compiled="compiled" in names,
        replaced={event.text for event in events if event.name == "replaced"},
        ran={(event.path, int(event.text)) for event in events if event.name == "ran"},
        status=status,
        dies_after=_dies_after(logs, failed=bool(status or cuts)),
        cut=next(iter(cuts), None),
    )
    for event in events:
        if event.record is not None and event.text in result.records:
            result.records[event.text].extend(event.record)
        elif event.record is not None:
            result.records[event.text] = event.record
    trouble = [event.text for event in events if event.name == "trouble"]
    if (folder / "trouble").exists():
        trouble.append((folder / "trouble").read_text(encoding="utf-8"))
    if trouble:
        result.failure = f"the command could not be watched: {trouble[0]}; {_INSTEAD}"
    elif result.cut:
        return result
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


def _dies_after(logs: list[list[Event]], failed: bool) -> int | None:
    """A run that failed for a reason of its own may get further with a fix too."""
    counts, deaths = [], []
    for log in logs:
        passes = 0
        for event in log:
            passes += event.name == "backward"
            deaths += [passes] * bool(event.runtime_event and not event.runtime_event.silent)
        counts.append(passes)
    return min(deaths, default=max(counts, default=0) if failed else None)
