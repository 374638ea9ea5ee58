"""The cache and the process pool change how long a check takes, and nothing else."""

import subprocess
from pathlib import Path

import pytest
from support import COMMAND, write

import autofix
from autofix.pipeline import scheduler

MODEL = """
    from layers import activation

    class Net(nn.Module):
        def forward(self, x):
            y = activation(x)
            y += 1
            return y
"""


@pytest.fixture
def analysed(monkeypatch):
    """The names of the files that get interpreted."""
    names, analyse_file = [], scheduler.analyse_file

    def recording(modules, task):
        names.append(Path(task.path).name)
        return analyse_file(modules, task)

    monkeypatch.setattr(scheduler, "analyse_file", recording)
    write("model.py", MODEL)
    write("layers.py", "from torch import tanh as activation\n")
    write("other.py", "answer = 42\n")
    return names


def test_a_second_run_interprets_nothing_and_reports_the_same(analysed):
    first = autofix.check()
    analysed.clear()
    assert first.findings[0].fix
    assert autofix.check() == first
    assert analysed == []


def test_a_change_to_an_import_is_seen_and_other_files_are_spared(analysed):
    assert autofix.check().findings
    analysed.clear()
    write("layers.py", "from torch import sin as activation\n")
    assert not autofix.check().findings
    assert "other.py" not in analysed


def test_a_new_caller_is_seen():
    write("helper.py", "def blank(x):\n    x[0] = 0\n")
    write("main.py", "")
    assert not autofix.check("helper.py").findings
    write(
        "main.py",
        "from helper import blank\ny = nn.Linear(2, 2).bias.exp()\nblank(y)\ny.backward()\n",
    )
    assert autofix.check("helper.py").findings


@pytest.mark.parametrize(
    "damage",
    [lambda d: b"", lambda d: d[:-9], lambda d: d.replace(b"tanh", b"relu"), lambda d: b"\xff" + d],
)
def test_a_damaged_cache_is_ignored(damage, analysed):
    first = autofix.check()
    for entry in Path(".autofix_cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert autofix.check() == first


def test_no_cache_and_an_unusable_folder_leave_no_trace(analysed):
    first = autofix.check(cache=False)
    assert not Path(".autofix_cache").exists()
    Path(".autofix_cache").write_text("in the way")
    assert autofix.check() == first


def test_runs_at_the_same_time_agree(analysed):
    runs = [
        subprocess.Popen([*COMMAND, "check", "--strict"], stdout=subprocess.PIPE) for _ in range(3)
    ]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert {run.returncode for run in runs} == {1}
    assert autofix.check() == autofix.check(cache=False)


def test_several_processes_find_what_one_does(analysed, monkeypatch):
    alone = autofix.check(cache=False, jobs=1)
    analysed.clear()
    monkeypatch.setattr(scheduler, "PARALLEL_BYTES", 0)
    assert autofix.check(cache=False, jobs=2) == alone
    assert "other.py" not in analysed
