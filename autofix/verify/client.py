"""Start the worker when it is first needed, and hand it jobs."""

import contextlib
import importlib.util
import json
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import IO, Self

from autofix.portable.codec import decode, encode
from autofix.verify.protocol import Job, Verdict, unverified

HOW_TO_INSTALL = (
    "install torch-autofix with its [verify] extra, or name your project's Python with --python"
)
STARTUP_SECONDS = 120
_PACKAGE = Path(__file__).resolve().parent.with_name("__init__.py")
# Loads this very package by its path, so that the rest of its environment stays out of the way.
_BOOTSTRAP = """
import sys
if sys.version_info < (3, 11):
    print('{"missing": "Python 3.11 or later"}')
    sys.exit()
import importlib.util
spec = importlib.util.spec_from_file_location("autofix", sys.argv[1])
sys.modules["autofix"] = package = importlib.util.module_from_spec(spec)
spec.loader.exec_module(package)
from autofix.verify.worker.main import serve
serve()
"""
_PYTHON_IN_AN_ENVIRONMENT = (("bin", "python"), ("Scripts", "python.exe"), ("python.exe",))
_KEPT_VARIABLES = (
    "PATH", "PYTHON", "HOME", "USER", "LANG", "LC_", "LD_", "DYLD_", "CONDA_", "VIRTUAL_ENV",
    "SYSTEM", "WINDIR", "APPDATA", "LOCALAPPDATA", "OPENBLAS_", "MKL_", "COMSPEC", "PROCESSOR_",
    "NUMBER_OF_PROCESSORS", "KMP_",
)  # fmt: skip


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
        process = self._process
        if self._unavailable or process is None or process.stdin is None:
            return unverified(self._unavailable or "the worker was stopped")
        with contextlib.suppress(OSError, ValueError):
            process.stdin.write(json.dumps(encode(job)) + "\n")
            process.stdin.flush()
        # The worker keeps to the budget itself, unless one call into torch outlasts it.
        reply = self._reply(job.budget.seconds * 1.5 + 5)
        if reply:
            return decode(Verdict, json.loads(reply))
        self.close()
        if reply is None:
            return unverified(f"the code did not finish in {job.budget.seconds:g} seconds")
        return unverified("the worker stopped while running the code")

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
                [self._python, "-B", "-c", _BOOTSTRAP, str(_PACKAGE)],
                cwd=self._scratch.name,
                env=_environment(self._scratch.name),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                encoding="utf-8",
                errors="replace",
            )
        except OSError as error:
            self.close()
            return f"cannot start {self._python}: {error.strerror}"
        self._replies = queue.Queue()
        reader = threading.Thread(target=_relay, args=(self._process.stdout, self._replies))
        reader.daemon = True
        reader.start()
        greeting = self._reply(STARTUP_SECONDS)
        while greeting and not greeting.startswith('{"missing":'):  # A start-up script may print.
            greeting = self._reply(STARTUP_SECONDS)
        missing = json.loads(greeting)["missing"] if greeting else None
        if greeting and missing is None:
            return None
        self.close()
        if missing is None:
            return f"the worker did not start in {self._python}"
        if self._python != sys.executable:
            return f"verification needs {missing}, which {self._python} does not have"
        return f"{missing} is not installed; {HOW_TO_INSTALL}"

    def _reply(self, seconds: float) -> str | None:
        """Empty if the worker has gone, None if it takes too long."""
        try:
            return self._replies.get(timeout=seconds)
        except queue.Empty:
            return None


def _executable(python: str) -> str:
    """From a command, a path or an environment's folder. Resolving a link would leave a venv."""
    within = [os.path.join(python, *place) for place in _PYTHON_IN_AN_ENVIRONMENT]
    found = next(filter(os.path.isfile, within), None) or shutil.which(python)
    return os.path.abspath(found) if found else python


def _relay(stream: IO[str], replies: "queue.Queue[str]") -> None:
    with stream:
        for line in stream:
            replies.put(line)
    replies.put("")


def _environment(scratch: str) -> dict[str, str]:
    """Only what Python needs to start, so that no token or key reaches the user's code."""
    kept = {k: v for k, v in os.environ.items() if k.upper().startswith(_KEPT_VARIABLES)}
    folders = ("TMPDIR", "TEMP", "TMP", "HYPOTHESIS_STORAGE_DIRECTORY", "XDG_CACHE_HOME")
    fixed = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
    return kept | dict.fromkeys(folders, scratch) | fixed | {"MPLBACKEND": "Agg"}
