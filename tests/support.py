"""Writing small projects, and running them and the command."""

import contextlib
import io
import os
import runpy
import subprocess
import sys
import textwrap
from pathlib import Path

import autofix

REPOSITORY = Path(__file__).resolve().parent.parent
FIXTURES = REPOSITORY / "fixtures"
COMMAND = [sys.executable, "-m", "autofix"]
PRELUDE = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


def write(name, code, prelude=PRELUDE):
    """Write a file under the working directory."""
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((prelude + textwrap.dedent(code)).encode())
    return path


def command(*args, **options):
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=300, **options)


def run_program(path="main.py"):
    """Run a script in this process, seeded, and return its variables."""
    import torch

    folder = str(Path(path).resolve().parent)
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True
    torch.manual_seed(0)
    before = set(sys.modules)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return runpy.run_path(str(path), run_name="__main__")
    finally:
        sys.path.remove(folder)
        for name in sys.modules.keys() - before:
            module = sys.modules[name]
            if str(vars(module).get("__file__") if module else "").startswith(folder + os.sep):
                del sys.modules[name]
        sys.path_importer_cache.pop(folder, None)


def run_with_snapshots(path="main.py"):
    """The gradients that a broken program means: every saved tensor is copied."""
    import torch

    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t):
        return run_program(path)


def line_of(finding):
    return Path(finding.path).read_text().split("\n")[finding.line - 1].strip()


def findings(*paths):
    report = autofix.check(paths or ".", cache=False)
    assert not report.errors
    return report.findings
