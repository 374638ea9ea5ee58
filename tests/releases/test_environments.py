"""Which environment is chosen, what is read from it, and what its release of torch decides."""

import os
import sys
from pathlib import Path

import pytest
from support import write

import autofix
from autofix.config.environments import choose_environment, environment_of_command
from autofix.config.settings import Settings
from autofix.pipeline.traced.trace import trace

START = "x = nn.Linear(4, 4)(torch.randn(3, 4))\n"
MEAN = START + "x -= x.mean(1, keepdim=True)\nx.sum().backward()\n"
RELU = START + "y = x.relu()\ny += 1\ny.sum().backward()\n"
ROUTING = START + (
    "b = torch.zeros(3, 4)\nfor _ in range(3):\n    v = b.softmax(1) * x\n    b += v\n"
    "v.sum().backward()\n"
)
NORMED = "net = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3))\nx = torch.randn(4, 3)\n"
WRAPPED = NORMED + "ddp = nn.parallel.DistributedDataParallel(net)\n"
TWICE = "(ddp(x) * ddp(x)).sum().backward()\n"


@pytest.fixture(autouse=True)
def nothing_active(monkeypatch):
    for name in ("AUTOFIX_PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", "")


def environment(folder, torch="1.13.1", python="3.8"):
    """Its interpreter leaves a mark if it is run. Returns its `site-packages`."""
    folder = Path(folder).absolute()
    write(folder / "bin/python", f"#!/bin/sh\ntouch {Path.cwd()}/ran\n", prelude="").chmod(0o755)
    write(folder / "pyvenv.cfg", f"home = /nowhere/bin\nversion = {python}.1\n", prelude="")
    site = folder / f"lib/python{python}/site-packages"
    site.mkdir(parents=True)
    if torch:
        write(site / "torch/version.py", f"__version__ = '{torch}+cu117'\n", prelude="")
    return site


def judged(program, **settings):
    write("main.py", program)
    settings = {key.replace("_", "-"): value for key, value in settings.items()}
    return autofix.check("main.py", settings=settings).findings


def test_the_first_environment_with_torch_is_chosen(project, monkeypatch):
    def chosen(python=None, command=()):
        settings = Settings(python=python)
        return choose_environment(settings, str(project), environment_of_command(command)).torch

    assert choose_environment(Settings(), str(project)).python == sys.executable
    for name, torch in {"conda": "1.10.2", "bare": "", "docker": "2.5.1"}.items():
        environment(name, torch)
    monkeypatch.setenv("PATH", str(project / "docker/bin"))
    assert chosen() == (2, 5)
    environment("venv", "1.9.1")
    assert chosen() == (1, 9)
    environment(".venv", "2.1.0")
    assert chosen() == (2, 1)
    monkeypatch.setenv("CONDA_PREFIX", "conda")
    monkeypatch.setenv("VIRTUAL_ENV", "bare")
    assert chosen() == (1, 10)
    monkeypatch.setenv("VIRTUAL_ENV", "venv")
    assert chosen() == (1, 9)
    monkeypatch.setenv("AUTOFIX_PYTHON", "docker/bin/python")
    assert chosen() == (2, 5)
    assert chosen(command=[".venv/bin/python", "train.py"]) == (2, 1)
    assert chosen("conda", [".venv/bin/python", "train.py"]) == (1, 10)


def test_a_shim_of_pyenv_leads_to_the_selected_version(project, tmp_path, monkeypatch):
    def chosen():
        return choose_environment(Settings(), str(project))

    pyenv = tmp_path / "pyenv"
    for name, torch in {"3.8.9": "1.9.1", "3.8.18": "1.13.1", "paper": "2.1.0"}.items():
        environment(pyenv / "versions" / name, torch)
    write(pyenv / "shims/python", "#!/bin/sh\n", prelude="").chmod(0o755)
    write(pyenv / "version", "3.8.9\n", prelude="")
    monkeypatch.setenv("PATH", str(pyenv / "shims"))
    assert chosen().torch == (1, 9)
    write(".python-version", "3.8\r\n", prelude="")
    assert chosen().python == str(pyenv / "versions/3.8.18/bin/python")
    environment("committed", "2.5.1")
    write(".python-version", "../../project/committed\n", prelude="")
    assert chosen().python == sys.executable
    monkeypatch.setenv("PYENV_VERSION", "absent:paper")
    assert chosen().torch == (2, 1)


def test_packages_are_read_without_running_it_and_the_cache_tells_environments_apart(tmp_path):
    program = "from acts import act\n" + START + "y = act(x)\ny += 1\ny.sum().backward()\n"
    write(tmp_path / "source/acts.py", "def act(x):\n    return torch.tanh(x)\n")
    (environment(tmp_path / "saves") / "acts.pth").write_text(f"{tmp_path / 'source'}\nimport os\n")
    write(environment(tmp_path / "copies") / "acts.py", "def act(x):\n    return x + 1\n")
    assert len(judged(program, python=tmp_path / "saves")) == 1
    assert judged(program, python=tmp_path / "copies") == ()
    (note,) = autofix.check(settings={"python": tmp_path / "saves"}).notes
    assert "saves/bin/python (Python 3.8, torch 1.13)" in note
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    ("program", "torch", "target", "severity", "named"),
    [
        (MEAN, "1.13.1", None, "error", "on torch 1.13 to 2.1"),
        (MEAN, "2.0.1", None, "error", "on torch 1.13 to 2.1"),
        (MEAN, "1.10.2", None, "warning", "on torch 1.13 to 2.1"),
        (MEAN, "2.3.0", None, "warning", "on torch 1.13 to 2.1"),
        (MEAN, "2.5.1", None, None, ""),
        (MEAN, "2.13.0", "1.10", "error", "on torch 1.13 to 2.1"),
        (MEAN, "1.13.1", "2.5", None, ""),
        (RELU, "1.9.1", None, "warning", "on torch 1.10 and later"),
        (RELU, "1.4.0", "1.9", "error", "on torch 1.10 and later"),
        (RELU, "3.0.0", None, "error", "which backward needs"),
        (ROUTING, "2.13.0", None, "warning", "on torch 1.10 and earlier"),
        (ROUTING, "1.10.2", None, "error", "on torch 1.10 and earlier"),
        (ROUTING, "1.10.2", "1.11", None, ""),
        (WRAPPED + TWICE, "2.5.1", None, "error", "on torch 2.8 and earlier"),
        (WRAPPED + TWICE, "2.13.0", None, None, ""),
    ],
    ids=lambda value: str(value).strip()[-24:],
)
def test_the_release_decides_the_severity(program, torch, target, severity, named):
    environment(".venv", torch)
    findings = judged(program, **({"target_torch": target} if target else {}))
    assert [each.severity for each in findings] == [severity] * bool(severity)
    assert all(each.message.endswith(named) for each in findings)


@pytest.mark.parametrize(
    "program",
    [
        WRAPPED + "(ddp(x) * ddp.module(x)).sum().backward()",
        WRAPPED + "(ddp(x) * net(x)).sum().backward()",
        WRAPPED + "for _ in range(3):\n    ddp(x).sum().backward()",
        WRAPPED + "with torch.no_grad():\n    t = ddp(x)\n(ddp(x) * t).sum().backward()",
        WRAPPED + "with ddp.no_sync():\n    t = ddp(x)\n(ddp(x) * t).sum().backward()",
        WRAPPED.replace("(net)", "(net, broadcast_buffers=False)") + TWICE,
        WRAPPED.replace("(net)", "(nn.SyncBatchNorm.convert_sync_batchnorm(net))") + TWICE,
        WRAPPED.replace("BatchNorm1d", "LayerNorm") + TWICE,
        WRAPPED.replace("(net)", "(net, forward_sync_buffers=False)") + TWICE,
    ],
    ids=range(9),
)
def test_passes_that_no_broadcast_spoils(program):
    assert judged(program, target_torch="2.1") == ()


@pytest.mark.parametrize(
    ("given", "fixed"),
    [
        ("(net)", "(net, broadcast_buffers=False)"),
        ("(\n    (net),  # (wrapped)\n)", "(\n    (net), broadcast_buffers=False,  # (wrapped)\n)"),
        ("(net, broadcast_buffers=True)", "(net, broadcast_buffers=False)"),
    ],
)
def test_switching_the_broadcast_off_is_unsafe(given, fixed):
    path = write("main.py", WRAPPED.replace("(net)", given) + TWICE)
    options = {"verify": False, "settings": {"target-torch": "2.1"}}
    assert [each.applied for each in autofix.apply(**options).findings] == [False]
    assert [each.applied for each in autofix.apply(unsafe_fixes=True, **options).findings] == [True]
    assert "DistributedDataParallel" + fixed in path.read_text()


def test_a_save_that_only_cuda_makes_says_so():
    program = "out, _ = nn.GRU(8, 8){0}(torch.randn(4, 5, 8){0})\nout += 1\nout.sum().backward()\n"
    (finding,) = judged(program.format(".cuda()"))
    assert finding.severity == "warning" and "runs on CUDA" in finding.message
    assert judged(program.format("")) == ()


@pytest.mark.parametrize(
    ("torch", "python", "needed"),
    [("1.12.1", "3.9", "torch 1.13"), ("1.13.1", "3.7", "Python 3.8")],
)
def test_a_command_that_cannot_be_traced_is_not_started(torch, python, needed):
    environment("old", torch, python)
    (error,) = trace(["old/bin/python", "train.py"])[0].errors
    assert needed in error.message and "autofix check --python" in error.message
    assert not os.path.exists("ran")
