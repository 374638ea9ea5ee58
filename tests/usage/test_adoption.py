"""What a project needs in order to take the tool on: silencing, skipping, piping, a baseline."""

import json
import os
import subprocess

import pytest
from saved_forms import NOTEBOOKS
from support import COMMAND
from usage_support import BROKEN, FIXED, INDEXED, cli, configure, found, report, save


@pytest.mark.parametrize(
    ("line", "silenced"),
    [
        ("y += 1  # noqa", True),
        ("y += 1  #NOQA:E501,af102 because", True),
        ("y += 1  # type: ignore  # noqa: AF102", True),
        ("y += (\n    1\n)  # noqa: AF102", True),
        ("# autofix: noqa\ny += 1", True),
        ("y += 1\n# autofix: noqa: AF102", True),
        ("# autofix: noqa: AF101\ny += 1", False),
        ("z = 1  # autofix: noqa\ny += 1", False),
        ("y += 1  # noqa: AF101", False),
        ("# noqa\ny += 1", False),
        ("y += len('# noqa')", False),
    ],
)
def test_noqa(line, silenced):
    save("a.py", BROKEN.replace("y += 1", line))
    assert found() == ([] if silenced else ["a.py AF102"])


@pytest.fixture
def repository():
    save(".git/info/exclude", "private.py\n")
    save(".gitignore", "\ufeff/runs/\r\n*_old.py\r\n!keep_old.py\r\n[z-a]\r\n!\r\n")
    save("src/.gitignore", "!back_old.py\n/local.py\n")
    kept = ["keep_old.py", "local.py", "src/back_old.py", "src/runs/a.py"]
    ignored = ["private.py", "runs/deep/a.py", "src/a_old.py", "src/local.py"]
    for name in [*kept, *ignored, ".venv/a.py", "node_modules/a.py", "env3/a.py", "conda/a.py"]:
        save(name)
    save("env3/pyvenv.cfg", "")
    save("conda/conda-meta/history", "")
    return kept, ignored


def paths(*args):
    return [each.split()[0] for each in found(*args)]


def test_what_git_ignores_and_the_usual_folders_are_skipped(repository):
    kept, ignored = repository
    assert paths() == kept
    assert paths("src") == kept[2:]
    assert paths("--no-respect-gitignore") == sorted(kept + ignored)


def test_an_ignored_path_is_checked_when_named_and_its_neighbours_are_callers(repository):
    save("runs/layers.py", "def double(t):\n    t *= 2\n    return t\n")
    save("runs/train.py", BROKEN.replace("y += 1", "from layers import double\ndouble(y)"))
    assert paths("runs/deep", "private.py") == ["private.py", "runs/deep/a.py"]
    assert paths("runs/layers.py") == ["runs/layers.py"]


def test_a_folder_without_code_is_a_warning_and_a_missing_path_an_error():
    result = cli("check")
    assert (result.exit_code, result.stderr[:24]) == (0, "warning: no Python files")
    result = cli("check", "gone.py", "--exit-zero")
    assert result.exit_code == 2
    assert "No problems" not in result.stdout


def test_standard_input_stands_for_the_named_file_in_its_project():
    on_disk = save("pkg/layers.py", "def double(t):\n    return t * 2\n")
    save("pkg/train.py", BROKEN.replace("y += 1", "from layers import double\ny = double(y)"))
    edited = "def double(t):\n    t *= 2\n    return t\n"
    (finding,) = report("check", "--stdin-filename", "pkg/layers.py", "-", stdin=edited)["findings"]
    assert (finding["path"], finding["line"]) == ("pkg/layers.py", 2)

    result = cli("apply", "--no-verify", "--stdin-filename", "pkg/layers.py", stdin=edited)

    assert result.stdout == edited.replace("t *= 2", "t = t * 2")
    assert "Fixed 1" in result.stderr
    assert on_disk.read_text() == "def double(t):\n    return t * 2\n"


def test_a_piped_notebook_is_verified_and_comes_back_fixed(shared_worker, project):
    saved = NOTEBOOKS["colab"]
    result = cli("apply", "--examples", "2", "--stdin-filename", "nb.ipynb", stdin=saved(BROKEN))
    assert result.stdout_bytes == saved(FIXED)
    assert "(1 verified)" in result.stderr
    assert not list(project.iterdir())


@pytest.mark.parametrize(
    ("data", "flags", "status"),
    [
        (FIXED.encode(), [], 0),
        (b"print 'old'\r\n", [], 2),
        (b"'\xff", [], 2),
        (b"#" * 6_000_000, [], 2),
        (BROKEN.encode(), ["--stdin-filename", "dist/a.py", "--force-exclude"], 0),
    ],
    ids=["clean", "python-2", "undecodable", "too-large", "excluded"],
)
def test_piped_source_that_is_not_fixed_comes_back_whole(data, flags, status):
    result = cli("apply", "--no-verify", "-", *flags, stdin=data)
    assert (result.exit_code, result.stdout_bytes == data) == (status, True)


@pytest.mark.parametrize("flags", ["- a.py", "- --interactive", "- --run x"])
def test_what_cannot_go_with_standard_input(flags):
    result = cli("apply", *flags.split(), stdin=BROKEN)
    assert result.exit_code == 2
    assert "standard input" in result.stderr


def test_exit_zero():
    save("a.py")
    for arguments in (["check"], ["apply", "--diff", "--no-verify"]):
        assert cli(*arguments).exit_code == 1
        assert cli(*arguments, "--exit-zero").exit_code == 0


def test_statistics():
    for name, text in {"a.py": INDEXED, "b.py": BROKEN, "c.py": BROKEN}.items():
        save(name, text)
    result = cli("check", "--statistics")
    assert result.exit_code == 1
    assert result.stdout.splitlines()[:2] == [
        "2  AF102  [*] augmented-assignment",
        "1  AF101  [*] index-assignment",
    ]
    first = report("check", "--statistics")["statistics"][0]
    assert first == {"code": "AF102", "rule": "augmented-assignment", "count": 2, "fixable": 2}
    assert cli("check", "--statistics", "--output-format", "sarif").exit_code == 2


def test_the_shell_completes_flags():
    words = {"COMP_WORDS": "autofix check --sta", "COMP_CWORD": "2"}
    environment = os.environ | words | {"_AUTOFIX_COMPLETE": "complete_bash"}
    result = subprocess.run(COMMAND, env=environment, capture_output=True, text=True, timeout=60)
    assert result.stdout.split() == ["--statistics"]


@pytest.mark.parametrize(
    ("answers", "fixed"),
    [("y\nn\ny\n", "ac"), ("n\nwhat\nA\n", "bc"), ("yes\nq\n", "a"), ("y\n", "a"), ("", "")],
)
def test_interactive(answers, fixed):
    files = {name: save(f"{name}.py") for name in "abc"}
    result = cli("apply", "--interactive", "--no-verify", stdin=answers)
    assert "+ y = y + 1\nunverified: verification was turned off\nApply this fix?" in result.stderr
    assert "".join(name for name, path in files.items() if path.read_text() == FIXED) == fixed
    assert result.exit_code == 1
    assert result.stdout.count("not applied: it was declined") == 3 - len(fixed)


def test_findings_that_share_a_fix_are_one_question():
    start = "import torch\nw = torch.ones(2, requires_grad=True)\n(w * w).sum().backward()\n"
    save("a.py", f"{start}w -= w.grad\nw *= 2\n")
    result = cli("apply", "--interactive", "--no-verify", stdin="y\n")
    assert (result.exit_code, result.stderr.count("Apply this fix?")) == (0, 1)


MODEL = """\
import torch

def first(x):
    y = torch.sigmoid(x)
    y[0] = x[1]
    return y
"""


@pytest.fixture
def baseline():
    configure('baseline = "ci/known.json"')
    save("ci/.keep", "")
    save("model.py", MODEL)
    save("other.py")
    result = cli("check", "--update-baseline")
    assert (result.exit_code, result.stdout) == (0, "ci/known.json now holds 2 findings.\n")


def test_a_baseline_hides_known_findings_wherever_their_lines_move(baseline, monkeypatch):
    save("model.py", "# new\n\n" + MODEL.replace("y[0] = x[1]", "y[0]=x[  # why\n        1\n    ]"))
    monkeypatch.chdir("ci")
    result = cli("check", "..", "--strict")
    assert result.exit_code == 0
    assert result.stderr == "note: known.json hides 2 known findings\n"
    assert len(found("..", "--baseline=")) == 2


def test_a_baseline_lets_a_copy_of_a_known_write_through(baseline):
    second = MODEL.replace("first", "second")
    twice = MODEL.replace("    return y", "    y = torch.tanh(y)\n    y[0] = x[1]\n    return y")
    path = save("model.py", second + twice)
    assert [each["line"] for each in report("check")["findings"]] == [5, 13]
    cli("apply", "--no-verify")
    assert path.read_text().count("clone") == 2


def test_updating_keeps_what_was_not_checked_and_drops_what_is_gone(baseline):
    def entries(*arguments):
        cli("check", "--update-baseline", *arguments)
        with open("ci/known.json") as file:
            return [each["path"] for each in json.load(file)["findings"]]

    assert entries("model.py") == ["../model.py", "../other.py"]
    save("model.py", "def broken(:")
    assert entries() == ["../model.py", "../other.py"]
    os.remove("other.py")
    save("model.py", FIXED)
    assert entries() == []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("<<<<<<< HEAD", "not a baseline"),
        ('{"version": 1, "findings": [{}]}', "not a baseline"),
        ('{"version": 2}', "baselines of version 1, not 2"),
    ],
)
def test_a_baseline_that_cannot_be_read_is_an_error_and_is_not_overwritten(content, message):
    save("a.py")
    path = save("known.json", content)
    for flags in ([], ["--update-baseline"]):
        result = cli("check", "--baseline", "known.json", *flags)
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert path.read_text() == content


def test_a_baseline_must_be_named_and_exist():
    save("a.py")
    assert "name the baseline with" in cli("check", "--update-baseline").stderr
    assert "--update-baseline` writes it" in cli("check", "--baseline", "typo.json").stderr


def on_a_terminal(*arguments):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    with subprocess.Popen([*COMMAND, *arguments], stdout=theirs, stderr=subprocess.PIPE) as process:
        notes = process.communicate(timeout=60)[1]
    os.write(theirs, b"\n")
    shown = os.read(ours, 100_000)
    os.close(ours)
    os.close(theirs)
    return shown + notes


def test_a_clean_check_of_torch_code_points_to_the_traceback_on_a_terminal_only():
    save("a.py", "import json\n")
    assert b"--traceback -" not in on_a_terminal("check")
    save("a.py", FIXED)
    assert b"--traceback -" in on_a_terminal("check")
    assert "--traceback -" not in cli("check").output
    save("a.py", BROKEN)
    assert b"--traceback -" not in on_a_terminal("check")


def test_a_patch_cannot_steer_the_terminal():
    save("a.py", BROKEN.replace("y += 1", "y += 1  # \x1b]0;title\x07"))
    shown = on_a_terminal("apply", "--diff", "--no-verify")
    assert b"+y = y + 1" in shown
    assert b"\x1b]" not in shown
