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
from typing import IO, Any, Self

from autofix.verify import protocol
from autofix.verify.protocol import Answer, Draw, Drawn, Job, Trial, Wanted
from autofix.verify.verdict import Verdict, unverified, verdict_of

HOW_TO_INSTALL = "name the Python of an environment that has torch with --python"
STARTUP_SECONDS = 300
# The worker keeps to its budget of CPU time itself. This many budgets by the clock are for one
# that hangs so that it cannot.
PATIENCE = 20
_BOOTSTRAP = Path(__file__).resolve().with_name("bootstrap.py")
_PYTHON_IN_AN_ENVIRONMENT = (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",))
_KEPT_VARIABLES = (
    "PATH", "PYTHON", "HOME", "USER", "LANG", "LC_", "LD_", "DYLD_", "CONDA_", "VIRTUAL_ENV",
    "SYSTEM", "WINDIR", "APPDATA", "LOCALAPPDATA", "OPENBLAS_", "MKL_", "COMSPEC", "PROCESSOR_",
    "NUMBER_OF_PROCESSORS", "KMP_",
)  # fmt: skip


class _Gone(BaseException):
    """The worker ended. Not an Exception, which Hypothesis would try to shrink."""

    def __init__(self, status: int | None) -> None:
        self.status = status


class Worker:
    """One process serves many jobs, so torch loads once. One that hangs or dies is replaced."""

    def __init__(self, python: str | None = None) -> None:
        self._python = _executable(python) if python else sys.executable
        self._process: subprocess.Popen[str] | None = None
        self._replies: queue.Queue[str] = queue.Queue()
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        self._unavailable: str | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def verify(self, job: Job) -> Verdict:
        if self._process is None and self._unavailable is None:
            self._unavailable = self._start()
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
        process = self._process
        if process is None or process.stdin is None:
            raise _Gone(None)
        with contextlib.suppress(OSError, ValueError):
            if message is not None:
                process.stdin.write(protocol.to_line(message))
                process.stdin.flush()
        try:
            line = self._replies.get(timeout=seconds)
        except queue.Empty:
            raise _Gone(protocol.OUT_OF_TIME) from None
        if not line:
            raise _Gone(process.wait())
        return protocol.from_line(line)

    def close(self) -> None:
        process, scratch, self._process, self._scratch = self._process, self._scratch, None, None
        if process is not None:
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                if process.stdin is not None:
                    process.stdin.close()
        if scratch is not None:
            scratch.cleanup()

    def _start(self) -> str | None:
        """Returns why there can be no verification, if there cannot."""
        if self._python == sys.executable and importlib.util.find_spec("torch") is None:
            return f"torch is not installed; {HOW_TO_INSTALL}"
        self._scratch = tempfile.TemporaryDirectory(prefix="autofix-", ignore_cleanup_errors=True)
        try:
            self._process = subprocess.Popen(
                [self._python, "-B", str(_BOOTSTRAP)],
                cwd=self._scratch.name,
                env=_environment(self._scratch.name),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                errors="replace",
                # A signal to our group must leave it the time to remove its folder.
                start_new_session=True,
            )
        except OSError as error:
            self.close()
            return f"cannot start {self._python}: {error.strerror}"
        self._replies = queue.Queue()
        reader = threading.Thread(target=_relay, args=(self._process.stdout, self._replies))
        reader.daemon = True
        reader.start()
        try:
            missing = self._ask(None, STARTUP_SECONDS).missing
        except _Gone:
            self.close()
            return f"the worker did not start in {self._python}; check that it can import torch"
        if missing is None:
            return None
        self.close()
        return f"verification needs {missing}, which {self._python} does not have"


def _why_gone(status: int | None, seconds: float) -> str:
    if status == protocol.OUT_OF_TIME:
        return f"the code did not finish in {seconds:g} seconds; allow more with --seconds"
    if status == protocol.IDLE:
        return "the code waited for something that did not come; --run uses your own command"
    return "the worker stopped while running the code; --run uses your own command"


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
    kept = {k: v for k, v in os.environ.items() if k.upper().startswith(_KEPT_VARIABLES)}
    folders = ("TMPDIR", "TEMP", "TMP", "XDG_CACHE_HOME")
    fixed = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    return kept | dict.fromkeys(folders, scratch) | fixed | {"MPLBACKEND": "Agg"}
