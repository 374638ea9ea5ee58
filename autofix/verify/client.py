"""Start the worker when it is first needed, and hand it jobs."""

import contextlib
import importlib.util
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Self

from autofix.guard import landlock
from autofix.portable import protocol
from autofix.portable.protocol import Answer, Draw, Drawn, Job, Trial, Wanted
from autofix.verify.verdict import Verdict, unverified, verdict_of

if TYPE_CHECKING:
    from autofix.guard.warden import Warden

HOW_TO_INSTALL = "name the Python of an environment that has torch with --python"
STARTUP_SECONDS = 300
# The worker keeps to its budget of CPU time itself. This many budgets by the clock are for one
# that hangs so that it cannot.
PATIENCE = 20
_BOOTSTRAP = Path(__file__).resolve().parents[1] / "worker" / "bootstrap.py"
_PYTHON_IN_AN_ENVIRONMENT = (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",))
# Whole names, since a prefix such as LANG would let LANGCHAIN_API_KEY in.
_KEPT_VARIABLES = frozenset(
    "PATH HOME USER LOGNAME LANG LANGUAGE LC_ALL LC_CTYPE TZ "
    "PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONNOUSERSITE PYTHONPLATLIBDIR PYTHONUTF8 "
    "PYTHONPYCACHEPREFIX VIRTUAL_ENV CONDA_PREFIX CONDA_DEFAULT_ENV PYENV_VERSION "
    "LD_LIBRARY_PATH LD_PRELOAD DYLD_LIBRARY_PATH DYLD_FALLBACK_LIBRARY_PATH DYLD_FRAMEWORK_PATH "
    "MKL_THREADING_LAYER MKL_INTERFACE_LAYER MKL_SERVICE_FORCE_INTEL MKL_NUM_THREADS "
    "OPENBLAS_CORETYPE OPENBLAS_NUM_THREADS KMP_DUPLICATE_LIB_OK KMP_INIT_AT_FORK "
    "SYSTEMROOT SYSTEMDRIVE WINDIR COMSPEC PATHEXT USERNAME USERPROFILE APPDATA LOCALAPPDATA "
    "PROCESSOR_ARCHITECTURE PROCESSOR_IDENTIFIER NUMBER_OF_PROCESSORS".split()
)


class _Gone(BaseException):
    """The worker ended. Not an Exception, which Hypothesis would try to shrink."""

    def __init__(self, status: int | None) -> None:
        self.status = status


class Worker:
    """One process serves many jobs, so torch loads once. One that hangs or dies is replaced."""

    def __init__(self, python: str | None = None) -> None:
        self._python = _executable(python) if python else sys.executable
        self._warden: Warden | None = None
        self._replies: queue.Queue[str] | None = None
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._unavailable: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def start(self) -> None:
        """Have it import torch while the caller does other work. `verify` starts it otherwise."""
        if self._warden is None and self._unavailable is None:
            self._unavailable = self._start()

    def verify(self, job: Job) -> Verdict:
        self.start()
        if self._replies is None and self._unavailable is None:
            self._unavailable = self._await_greeting()
        if self._unavailable:
            return unverified(self._unavailable)
        try:
            return verdict_of(self._answer(job))
        except _Gone as gone:
            self.close()
            return unverified(_why_gone(gone.status, job.budget.seconds))
        except BaseException:
            self.close()  # It is in the middle of a job.
            raise

    def _answer(self, job: Job) -> Answer:
        seconds = job.budget.seconds * PATIENCE + STARTUP_SECONDS

        def attempt(example: Drawn) -> Trial:
            trial: Trial = self._ask(Draw(example), seconds)
            return trial

        reply: Wanted | Answer = self._ask(job, seconds)
        while isinstance(reply, Wanted):
            from autofix.verify.examples import offer  # Hypothesis is slow to import.

            offer(reply, attempt, self._scratch.name if self._scratch else os.devnull)
            reply = self._ask(Draw(None), seconds)
        return reply

    def _ask(self, message: object, seconds: float) -> Any:
        warden = self._warden
        if warden is None or warden.process.stdin is None or self._replies is None:
            raise _Gone(None)
        with contextlib.suppress(OSError, ValueError):
            if message is not None:
                warden.process.stdin.write(protocol.to_line(message))
                warden.process.stdin.flush()
        try:
            line = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise _Gone(protocol.OUT_OF_TIME) from None
        if not line:
            raise _Gone(warden.wait())
        return protocol.from_line(line)

    def close(self) -> None:
        warden, scratch, self._warden, self._scratch = self._warden, self._scratch, None, None
        replies, self._replies = self._replies, None
        if warden is not None:
            warden.end()
            if replies is None and warden.process.stdout is not None:  # Or else `_relay` does.
                warden.process.stdout.close()
            with contextlib.suppress(OSError):
                if warden.process.stdin is not None:
                    warden.process.stdin.close()
        if scratch is not None:
            scratch.cleanup()

    def _start(self) -> str | None:
        """Returns why there can be no verification, if there cannot."""
        if self._python == sys.executable and importlib.util.find_spec("torch") is None:
            return f"torch is not installed; {HOW_TO_INSTALL}"
        self._scratch = tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True)
        try:
            self._launch(self._scratch.name)
        except OSError as error:
            return self._cannot_start(error)
        return None

    def _cannot_start(self, error: OSError) -> str:
        self.close()
        return f"cannot start {self._python}: {error.strerror}"

    def _await_greeting(self) -> str | None:
        """Returns why there can be no verification, if there cannot."""
        # No thread runs before this, since the analysis may fork.
        self._replies = queue.Queue()
        args = self._warden and self._warden.process.stdout, self._replies
        threading.Thread(target=_relay, args=args, daemon=True).start()
        importlib.import_module("autofix.verify.examples")  # While the worker imports torch.
        try:
            missing = self._ask(None, STARTUP_SECONDS).missing
        except OSError as error:
            return self._cannot_start(error)
        except _Gone:
            self.close()
            return f"{self._python} stopped before it could verify; check that it can import torch"
        if missing is None:
            return None
        self.close()
        return f"verification needs {missing}, which {self._python} does not have"

    def _launch(self, folder: str) -> None:
        from autofix.guard.warden import Warden  # psutil is slow to import.

        scratch, is_confined = os.path.join(folder, "scratch"), landlock.is_available()
        os.mkdir(scratch)
        self._warden = Warden(
            [self._python, "-B", str(_BOOTSTRAP), *[protocol.CONFINED] * is_confined],
            folder,
            writable=[scratch] if is_confined else None,
            offline=True,
            cwd=scratch,
            env=_environment(scratch),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            encoding="utf-8",
            errors="replace",
        )


def _why_gone(status: int | None, seconds: float) -> str:
    if status == protocol.OUT_OF_TIME:
        return f"the code did not finish in {seconds:g} seconds; allow more with --seconds"
    if status == protocol.IDLE:
        return "the code waited for something that did not come; pass --run to use your own command"
    return "Python stopped while running the code; pass --run to use your own command"


def _executable(python: str) -> str:
    """From a command, a path or an environment's folder. Resolving a link would leave a venv."""
    within = [os.path.join(python, *place) for place in _PYTHON_IN_AN_ENVIRONMENT]
    found = next(filter(os.path.isfile, within), None) or shutil.which(python)
    return os.path.abspath(found) if found else python


def _relay(stream: IO[str], replies: "queue.Queue[str]") -> None:
    with stream:
        for line in stream:
            if line.startswith(protocol.MARK):
                replies.put(line)
    replies.put("")


def _environment(scratch: str) -> dict[str, str]:
    """Only what Python needs to start, so that no token or key reaches the user's code."""
    kept = {k: v for k, v in os.environ.items() if k.upper() in _KEPT_VARIABLES}
    folders = ("TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME")
    fixed = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    return kept | dict.fromkeys(folders, scratch) | fixed | {"MPLBACKEND": "Agg"}
