"""What Windows lacks is hidden from the command and from every process that it starts."""

import json
import ntpath
import os
import types

import pytest
from support import command
from usage_support import BROKEN, FIXED, save

from autofix.source import globs

WITHOUT_POSIX = """
import multiprocessing, os, signal, sys

if "bootstrap.py" not in str(sys.orig_argv):
    import psutil  # Its half for Linux needs what is hidden below.
    from autofix.guard import landlock
    landlock.is_available = lambda: False
multiprocessing.set_start_method("spawn")
sys.modules.update(dict.fromkeys(["resource", "pty", "termios"]))
for name in "fork forkpty chown fchmod killpg setsid sched_getaffinity".split():
    vars(os).pop(name, None)
for name in "SIGALRM SIGHUP SIGUSR1 alarm setitimer".split():
    vars(signal).pop(name, None)
with open({log!r}, "a") as log:
    print(sys.orig_argv, file=log)
"""


def test_analysis_on_several_cores_and_verification_need_nothing_of_posix(tmp_path):
    log = tmp_path / "processes.txt"
    save(tmp_path / "site/sitecustomize.py", WITHOUT_POSIX.format(log=str(log)))
    padding = "#" * 1_000_000  # Enough source to be worth several processes.
    files = [save(f"my models/{name}.py", BROKEN + padding) for name in ("a", "é")]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONIOENCODING": "cp437"}

    result = command("apply", "-j2", "--examples=2", "--output-format=json", env=environment)

    findings = json.loads(result.stdout)["findings"]
    assert [each["verification"]["status"] for each in findings] == ["verified"] * 2
    assert [each.read_text() == FIXED + padding for each in files] == [True] * 2
    assert "spawn_main" in log.read_text()
    assert "bootstrap.py" in log.read_text()


def test_a_console_that_cannot_show_a_character_still_gets_the_report():
    save("a.py", BROKEN.replace("y += 1", "y += len('梯度')"))
    result = command("check", env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert result.returncode == 1
    assert "len('\\u68af\\u5ea6')" in result.stdout


@pytest.mark.parametrize(
    ("pattern", "matches"),
    [("old/*.py", True), ("old\\*.py", True), ("model.PY", True), ("./model.py", False)],
)
def test_globs_match_windows_paths(monkeypatch, pattern, matches):
    monkeypatch.setattr(globs, "os", types.SimpleNamespace(path=ntpath, sep="\\"))
    assert globs.Glob(pattern, "C:\\My Work").matches("c:\\my work\\Old\\Model.py") == matches
