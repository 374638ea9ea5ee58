"""autofix on projects in old environments. `make test-old` and `make test-releases` run these.

`OLD_PYTHONS` lists the interpreters. Each program is labelled by running it there.
"""

import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import command, write

import autofix
from autofix.source.environment import read_environment

PYTHONS = os.environ["OLD_PYTHONS"].split()
each_python = pytest.mark.parametrize("python", PYTHONS, ids=lambda p: Path(p).parents[1].name)

MODEL = """
    class Block(nn.Module):
        def __init__(self, squash):
            super().__init__()
            self.fc, self.squash = nn.Linear(4, 4), {squash}

        def forward(self, x):
            out = self.squash(
                self.fc(x) * 2
            )
            out += x
            return out

    torch.manual_seed(0)
    net = Block(str.join("", ["Ta", "nh"]))
    net(torch.randn(3, 4)).pow(2).sum().backward()
    print(net.fc.weight.grad.tolist())
"""
SEEN, HIDDEN = (MODEL.format(squash=each) for each in ("nn.Tanh()", "getattr(nn, squash)()"))
WRITES = {
    "mean": "x -= x.mean(1, keepdim=True)\ny = x",
    "relu-input": "x += torch.relu(x)\ny = x",
    "relu-result": "y = torch.relu(x)\ny += 1",
    "stack": "y = torch.stack([x, x])\nx *= 2",
    "softmax": "y = F.softmax(x, 1)\nx *= 2",
    "conv": "x = x.view(1, 3, 4)\ny = nn.Conv1d(4, 2, 1)(x.transpose(1, 2))\nx *= 2",
    "softplus": "y = F.softplus(x)\ny += 1",
}
DISTRIBUTED = """
    from torch.nn.parallel import DistributedDataParallel
    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    net = DistributedDataParallel(nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3)))
    (net(torch.randn(4, 3)) * net(torch.randn(4, 3))).sum().backward()
"""


def run(python, path="main.py"):
    return subprocess.run([python, path], capture_output=True, text=True)


def torch_of(python):
    return read_environment(python, "").torch


def assert_repaired(python, program):
    write("reference.py", program.replace("out += x", "out = out + x"))
    assert run(python).stdout == run(python, "reference.py").stdout != ""


@each_python
def test_short_apply_verifies_in_the_active_environment(python, monkeypatch):
    monkeypatch.delenv("VIRTUAL_ENV", raising=False)
    monkeypatch.setenv("CONDA_PREFIX", str(Path(python).parents[1]))
    write("main.py", SEEN)
    assert "inplace operation" in run(python).stderr

    report = autofix.apply()

    (finding,) = report.findings
    assert any("the active conda environment" in note for note in report.notes)
    expected = "verified" if torch_of(python) >= (1, 10) else "unverified"
    assert (finding.applied, finding.verification.status) == (True, expected)
    assert_repaired(python, SEEN)


@each_python
def test_short_a_run_through_a_shell_is_traced_or_stopped_at_once(python):
    write("main.py", HIDDEN + "    open('trained', 'w')\n")

    report = autofix.apply(run=shlex.join(["sh", "-c", f"{python} main.py"]))

    if torch_of(python) < (1, 13):
        assert "needs torch 1.13" in report.errors[0].message and not Path("trained").exists()
        return
    (finding,) = report.findings
    assert (finding.line, finding.column, finding.end_column) == (14, 9, 17)
    assert (finding.verification.status, finding.verification.scope) == ("verified", "run")
    assert any(python in note for note in report.notes) and not report.errors
    assert_repaired(python, HIDDEN)


@each_python
def test_a_view_that_is_saved_and_then_written_is_verified(python):
    """Unpacking such a view calls back into Python with a lock held, on torch 2.1."""
    code = """
        class Net(nn.Module):
            def forward(self, x):
                h = torch.zeros(3, 2, 2)
                for t in range(2):
                    h[t + 1] = torch.tanh(h[t] @ x + 1)
                return h
    """
    write("model.py", code)
    (finding,) = autofix.apply(settings={"python": python}).findings
    expected = "verified" if torch_of(python) >= (1, 10) else "unverified"
    assert (finding.applied, finding.verification.status) == (True, expected)


@each_python
def test_an_error_is_what_raises_there(python):
    for name, lines in WRITES.items():
        write(f"{name}.py", f"x = nn.Linear(4, 4)(torch.randn(3, 4))\n{lines}\ny.sum().backward()")
    findings = autofix.check(settings={"python": python}).findings
    raising = {name for name in WRITES if "inplace" in run(python, f"{name}.py").stderr}
    assert {each.path[:-3] for each in findings if each.severity == "error"} == raising


@each_python
def test_the_buffer_broadcast_is_named_and_switched_off(python, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    write("main.py", DISTRIBUTED)
    assert "inplace operation" in run(python).stderr
    if torch_of(python) >= (1, 13):
        traced = command("trace", "--output-format", "json", "--", python, "main.py")
        assert [each["code"] for each in json.loads(traced.stdout)["findings"]] == ["AF108"]

    report = autofix.apply(unsafe_fixes=True, verify=False, settings={"python": python})

    assert [(f.code, f.severity, f.applied) for f in report.findings] == [("AF108", "error", True)]
    assert run(python).returncode == 0
