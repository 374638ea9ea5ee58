"""`autofix verify --base`, which compares the working tree with a commit."""

import subprocess
from pathlib import Path

import pytest
from support import write
from test_verify_command import BROKEN, CLONED
from typer.testing import CliRunner

from autofix.cli.main import app

SCRIPT = "from model import Gate\nGate()(torch.randn(3, 4)).sum().backward()\n"
THROUGH_A_HELPER = "from copies import copy\n" + BROKEN.replace(
    "self.score(x).sigmoid()", "copy(self.score(x).sigmoid())"
)
WITH_A_HELPER = {"model.py": THROUGH_A_HELPER, "reproduce.py": SCRIPT}


def git(*args):
    identity = "-c", "user.name=test", "-c", "user.email=test@example.com"
    subprocess.run(["git", *identity, *args], check=True, capture_output=True)


def verify(*args):
    done = CliRunner().invoke(app, ["verify", "--examples", "2", *args])
    return done.exit_code, done.output


@pytest.fixture(autouse=True)
def committed(project, shared_worker):
    write("model.py", BROKEN)
    write("net.yaml", "depth: 1", prelude="")
    git("init")
    git("add", ".")
    git("commit", "-m", "Add a gate")


@pytest.mark.parametrize(
    ("files", "status", "words"),
    [
        ({"model.py": CLONED}, 0, "verified"),
        ({"model.py": CLONED, "reproduce.py": SCRIPT}, 0, "verified"),
        ({"model.py": BROKEN.replace("gate[", "gate.data["), "reproduce.py": SCRIPT}, 1, "refuted"),
        (WITH_A_HELPER | {"copies.py": "def copy(t): return t.clone()"}, 0, "verified"),
        (WITH_A_HELPER | {"copies.py": "def copy(t): return t.detach()"}, 1, "refuted"),
        ({"model.py": CLONED, "net.yaml": "depth: 2"}, 1, "unverified: net.yaml differs too"),
        ({}, 1, "unverified: the two versions have the same code"),
    ],
    ids=["right", "with a new script", "wrong", "new helper", "wrong helper", "config", "none"],
)
def test_the_working_tree_is_judged_and_left_as_it_is(files, status, words):
    written = {path: path.read_bytes() for path in map(write, files, files.values())}
    found, output = verify("--base", "HEAD")
    assert (found, output[: len(words)]) == (status, words), output
    assert written == {path: path.read_bytes() for path in written}


def test_a_committed_fix_and_a_path_that_leaves_out_other_changes():
    write("model.py", CLONED)
    Path("net.yaml").write_text("depth: 2")
    git("commit", "-am", "Copy the gate")
    assert verify("--base", "HEAD~", "model.py")[0] == 0


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["--base", "nowhere"], "no commit called nowhere"),
        (["--base", "HEAD", "gone.py"], "gone.py: no such file"),
        (["--base", "HEAD", "model.py", "model.py"], "give BEFORE and AFTER, or --base"),
        ([], "give BEFORE and AFTER, or --base"),
    ],
)
def test_what_cannot_be_compared_is_an_error(args, cause):
    status, output = verify(*args)
    assert status == 2
    assert cause in output
