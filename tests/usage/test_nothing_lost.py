"""Whatever goes wrong while saving, each file is wholly old or wholly new."""

import errno
import os
import subprocess
import sys

import pytest
from usage_support import BROKEN, FIXED, cli, report, save

import autofix
from autofix.verify.client import Worker
from autofix.verify.verdict import unverified

LAYERS = """\
class Wave:
    def __init__(self, t):
        self.t = t

    def run(self):
        return self.t.cos()
"""
MAIN = """\
import torch
from layers import Wave

x = torch.randn(4, requires_grad=True)
h = x * 2
alias = h[:2]
loss = Wave(h).run().sum() + h.sin().sum()
h[0] = 1
(loss + alias.sum()).backward()
"""
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs modes and links")


def contents(project):
    return {path.name: path.read_text() for path in project.iterdir() if path.is_file()}


@pytest.fixture
def spanning_fix(project):
    """One finding whose fix edits two files. Gives their contents."""
    save("layers.py", LAYERS)
    save("main.py", MAIN)
    (finding,) = report("check", "--no-cache")["findings"]
    assert {edit["path"] for edit in finding["fix"]["edits"]} == {"layers.py", "main.py"}
    return contents(project)


@pytest.fixture
def as_a_user(monkeypatch):
    """Root may write to anything, so the system's answer is replaced by the one a user gets."""
    monkeypatch.setattr(os, "access", lambda path, mode: bool(os.stat(path).st_mode & 0o200))


def fail_on_call(monkeypatch, name, number, error):
    real, calls = getattr(os, name), []

    def failing(*args):
        calls.append(args)
        if len(calls) == number:
            raise error
        return real(*args)

    monkeypatch.setattr(os, name, failing)


@posix_only
def test_mode_and_owner_survive():
    path = save("model.py")
    path.chmod(0o751)
    if os.getuid() == 0:
        os.chown(path, 1234, 4321)
    before = path.stat()
    cli("apply", "--no-verify")
    after = path.stat()
    assert path.read_text() == FIXED
    assert after[0:1] + after[4:6] == before[0:1] + before[4:6]


@posix_only
@pytest.mark.parametrize("named", [["a_link.py"], ["."], ["folder_link", "real"]])
def test_a_link_stays_a_link_and_its_target_is_fixed_once(named, project):
    target = save("real/model.py")
    (project / "a_link.py").symlink_to(target)
    (project / "folder_link").symlink_to(target.parent)
    result = report("apply", "--no-verify", *named)
    assert (len(result["findings"]), result["errors"]) == (1, [])
    assert (project / "a_link.py").is_symlink()
    assert target.read_text() == FIXED


def test_a_read_only_file_is_left_and_the_others_are_fixed(project, as_a_user):
    save("locked.py").chmod(0o444)
    save("open.py")
    result = cli("apply", "--no-verify")
    assert result.exit_code == 2
    assert "error: locked.py: the file is read-only; left alone" in result.stderr
    assert contents(project) == {"locked.py": BROKEN, "open.py": FIXED}


def test_a_file_edited_during_verification_is_left_alone(monkeypatch):
    path = save("model.py")

    def edit_meanwhile(self, job):
        save("model.py", BROKEN + "# more\n")
        return unverified("not run")

    monkeypatch.setattr(Worker, "verify", edit_meanwhile)
    result = report("apply")
    assert result["errors"] == [
        {"path": "model.py", "message": "changed since it was read; left alone"}
    ]
    assert not result["findings"][0]["applied"]
    assert path.read_text() == BROKEN + "# more\n"


def test_a_file_edited_during_the_analysis_is_left_alone():
    path = save("model.py")
    result = autofix.apply(verify=False, progress=lambda *_: save("model.py", "# new\n"))
    assert [each.message for each in result.errors] == ["changed since it was read; left alone"]
    assert path.read_text() == "# new\n"


def test_a_fix_that_spans_files_lands_in_all(spanning_fix, project):
    assert cli("apply", "--no-verify").exit_code == 0
    after = contents(project)
    assert after.keys() == spanning_fix.keys()
    assert all(".clone()" in text for text in after.values())


def test_one_read_only_file_holds_back_the_whole_fix(spanning_fix, project, as_a_user):
    (project / "main.py").chmod(0o444)
    assert cli("apply", "--no-verify").exit_code == 2
    assert contents(project) == spanning_fix


@pytest.mark.parametrize(
    ("step", "number"), [("fsync", 1), ("fsync", 3), ("replace", 1), ("replace", 2)]
)
@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=repr
)
def test_a_failure_at_any_step_lands_in_none(
    spanning_fix, project, monkeypatch, step, number, error
):
    fail_on_call(monkeypatch, step, number, error)
    result = cli("apply", "--no-verify", "--no-cache")
    assert contents(project) == spanning_fix
    if isinstance(error, OSError):
        assert result.exit_code == 2
        assert "cannot write: No space left on device" in result.stderr
    else:
        assert result.exit_code not in (0, 2)


def apply_in_a_process(preparation):
    code = f"import os\n{preparation}\nfrom autofix.cli.main import main\nmain()"
    arguments = [sys.executable, "-B", "-c", code, "apply", "--no-verify", "--no-cache"]
    return subprocess.run(arguments, capture_output=True, text=True, timeout=120)


@posix_only
def test_a_write_that_the_system_cuts_short_changes_nothing(project):
    save("model.py")
    result = apply_in_a_process("import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (40, 40))")
    assert "error: model.py: cannot write" in result.stderr
    assert contents(project) == {"model.py": BROKEN}


def test_dying_while_saving_leaves_whole_files():
    first, second = save("a.py"), save("b.py")
    # Like a kill, `_exit` runs no clean-up.
    result = apply_in_a_process(
        "steps = iter([int, os._exit]); os.fsync = lambda _: next(steps)(9)"
    )
    assert result.returncode == 9
    assert (first.read_text(), second.read_text()) == (FIXED, BROKEN)
    assert cli("apply", "--no-verify").exit_code == 0
    assert second.read_text() == FIXED
