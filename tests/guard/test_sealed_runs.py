"""A traced command changes no file that the user's own run would have left alone."""

import shlex
import sys
import zipfile
from pathlib import Path

import pytest
from guard_support import NEEDS_LANDLOCK, both_ways, files
from support import write

import autofix
from autofix.guard import landlock
from autofix.pipeline.traced.trace import trace

PYTHON = shlex.quote(sys.executable)
TRAIN = """
import os, shutil
w = torch.ones(3, requires_grad=True)
{before}
for step in range(3):
    y = w.exp()
    y += 1
    y.sum().backward()
    {after}
"""


@pytest.fixture(autouse=True)
def kernel(monkeypatch, has_kernel):
    monkeypatch.setattr(landlock, "is_available", lambda: has_kernel)


def train(before, after):
    write("main.py", TRAIN.format(before=before, after=after))
    for name in ("last.pt", "old/1.pt", "log"):
        write(name, "good\n", prelude="")
    return files(".")


@both_ways
def test_no_run_changes_a_file_and_the_fix_is_verified(shared_worker, capfd):
    before = train(
        "os.mkdir('new'); shutil.move('last.pt', 'old/2.pt'); open('log', 'a').write('start')",
        "torch.save(w, 'last.pt'); shutil.rmtree('old'); os.mkdir('old'); torch.load('last.pt')",
    )
    report = autofix.apply(run=f"{PYTHON} main.py", settings={"examples": 2})
    assert [(f.applied, f.verification.status) for f in report.findings] == [(True, "verified")]
    assert not report.errors and files(".") == before
    assert "will run more than once" in capfd.readouterr().err


@pytest.mark.parametrize("has_kernel", [False])
def test_trace_keeps_what_came_before_the_bug_and_nothing_after(project):
    before = train(
        "log = open('log', 'a'); log.write('start')",
        "log.write('x'); log.flush(); os.replace('last.pt', 'old/1.pt'); open('last.pt', 'x')",
    )
    report, passes = trace(["sh", "-c", f"{PYTHON} main.py && rm last.pt"])
    assert (len(report.findings), passes) == (1, 3)
    assert Path("log").read_text() == "good\nstart"
    assert files(".") | {"log": None} == before | {"log": None}


@both_ways
def test_another_program_is_refused_or_never_started():
    before = train("import subprocess", "subprocess.run(['rm', '-r', 'old'], check=True)")
    report, _ = trace([sys.executable, "main.py"])
    assert report.findings and any("stopped the command early" in n for n in report.notes)
    assert files(".") == before


@pytest.mark.parametrize("has_kernel", [pytest.param(True, marks=NEEDS_LANDLOCK)])
def test_a_command_that_cannot_be_sealed_ends_at_the_bug_with_its_archive_whole(shared_worker):
    before = train(
        "import zipfile; z = zipfile.ZipFile('a.zip', 'w'); z.writestr('early', '')\n"
        "mapped = torch.from_file('last.pt', shared=True, size=1)",
        "mapped.zero_(); z.writestr('late', '')",
    )
    report = autofix.apply(run=f"{PYTHON} main.py > output", settings={"examples": 2})
    assert [(f.applied, f.verification.status) for f in report.findings] == [(True, "verified")]
    assert not report.errors and files(".").items() >= before.items()
    with zipfile.ZipFile("a.zip") as archive:
        assert archive.namelist() == ["early"]
