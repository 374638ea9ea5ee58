"""The command's contract: output, exit statuses and bad input."""

import json
import subprocess
import sys
from pathlib import Path

from support import command, run_program, write

import autofix
from autofix.analysis.driver import files

BROKEN = """
    x = torch.randn(3, requires_grad=True)
    s = "\U0001f600"; y = x.sigmoid()
    s = "\U0001f600"; y += 1
    y.sum().backward()
"""
ONLY_A_WARNING = """
    def decode(raw):
        boxes = raw.sigmoid()
        boxes[:, 2:] *= 4
        return boxes
"""


def test_the_full_report_marks_the_save_and_the_write():
    write("main.py", BROKEN)
    done = command("check")
    assert done.returncode == 1
    assert done.stdout.startswith("error[AF102]: `y += 1` overwrites the result of `sigmoid`")
    for part in ("--> main.py:7:10", "`sigmoid` saves its result here", "^^^^^^ written here"):
        assert part in done.stdout
    assert "y = y + 1" in done.stdout
    assert "\x1b" not in done.stdout


def test_json_edits_reproduce_what_apply_writes():
    path = write("main.py", BROKEN)
    document = json.loads(command("check", "--output-format", "json").stdout)
    (finding,) = document["findings"]
    assert (document["version"], finding["line"], finding["column"]) == (1, 7, 10)
    assert [each["line"] for each in finding["related"] if each["role"] == "saved"] == [6]
    lines = path.read_text().split("\n")
    for edit in reversed(finding["fix"]["edits"]):
        old = lines[edit["line"] - 1]
        lines[edit["line"] - 1] = (
            old[: edit["column"] - 1] + edit["text"] + old[edit["end_column"] - 1 :]
        )
    assert command("apply", "--no-verify").returncode == 0
    assert path.read_text() == "\n".join(lines)


def test_diff_prints_a_patch_for_git_and_writes_nothing():
    path = write("main.py", BROKEN)
    before, done = path.read_text(), command("apply", "--diff", "--no-verify")
    assert (done.returncode, path.read_text()) == (1, before)
    subprocess.run(["git", "apply", "-"], input=done.stdout, text=True, check=True)
    run_program()


def test_warnings_fail_only_under_strict():
    write("boxes.py", ONLY_A_WARNING)
    done = command("check", "--output-format", "concise")
    assert (done.returncode, command("check", "--strict").returncode) == (0, 1)
    assert "boxes.py:7:5: warning AF102 [*]" in done.stdout
    assert "when the input of `decode` needs a gradient" in done.stdout


def test_bad_files_get_a_line_each_and_the_rest_is_fixed():
    write("main.py", BROKEN)
    write("old.py", "print 'hello'\n", prelude="")
    done = command("apply", "--no-verify", "main.py", "old.py", "absent.py")
    assert done.returncode == 2
    assert [line.split(": ")[1] for line in sorted(done.stderr.splitlines())] == [
        "absent.py",
        "old.py",
    ]
    run_program()


def test_an_internal_failure_costs_one_file(monkeypatch):
    write("main.py", BROKEN)
    write("unlucky.py", BROKEN)
    real = files.Definitions
    monkeypatch.setattr(files, "Definitions", lambda m: 1 / 0 if "unlucky" in m.path else real(m))
    report = autofix.check()
    assert [each.path for each in report.findings] == ["main.py"]
    assert [(e.path, e.message[:14]) for e in report.errors] == [("unlucky.py", "internal error")]


def test_version_and_explain():
    assert command("--version").stdout == f"autofix {autofix.__version__}\n"
    assert "sigmoid" in command("explain", "AF101").stdout
    assert command("explain", "AF999").returncode == 2


def test_check_imports_no_torch_and_for_a_usual_fix_no_libcst():
    write("main.py", BROKEN)
    probe = "import sys, autofix; autofix.check(); print([*{'torch', 'libcst'} & {*sys.modules}])"
    done = subprocess.run([sys.executable, "-c", probe], capture_output=True, text=True)
    assert done.stdout == "[]\n"


def test_check_runs_none_of_the_code():
    write("main.py", "open('ran', 'w')\n" + "import helper\n")
    write("helper.py", "open('ran', 'w')\n")
    assert command("check").returncode == 0
    assert not Path("ran").exists()
