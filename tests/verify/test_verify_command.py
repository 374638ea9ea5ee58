"""`autofix verify`."""

import json
import re

import pytest
from support import FIXTURES, command, write

from autofix.config.budget import Budget
from autofix.config.settings import Settings
from autofix.pipeline.compare import compare

VERSIONS = sorted(
    path for path in (FIXTURES / "cases").glob("*/*") if path.name.startswith(("wrong", "refer"))
)
QUICK = Settings(budget=Budget(examples=1))
BROKEN = """
class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.score = nn.Linear(4, 4)

    def forward(self, x):
        gate = self.score(x).sigmoid()
        gate[:, 0] = 0.5
        if x.ndim > 7:
            gate = gate * 2
        return gate * x
"""
CLONED = BROKEN.replace("sigmoid()", "sigmoid().clone()")


def judged(worker, after, before=BROKEN):
    write("old.py", before)
    write("new.py", after)
    return compare("old.py", "new.py", worker, QUICK)


@pytest.mark.parametrize("after", VERSIONS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_right_fixes_are_verified_and_wrong_ones_refuted(after, shared_worker):
    verification = compare(str(after.parent / "input"), str(after), shared_worker, QUICK)
    assert verification.status == ("verified" if after.name == "reference" else "refuted")


def test_a_module_without_a_script(shared_worker):
    verification = judged(shared_worker, CLONED)
    assert (verification.status, verification.reproduced) == ("verified", True)


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("sigmoid()", "sigmoid().detach()", r"the gradient of .* is \S+ instead of \S+ \(seed \d"),
        ("gate[:, 0]", "gate.data[:, 0]", r"the gradient of .* instead of"),
        ("gate[:, 0] = 0.5", "pass", r"the result is \S+ instead of"),
        ("gate * x", "x * gate", "the fixed code raises RuntimeError"),
    ],
)
def test_the_forums_fixes_are_refuted(shared_worker, old, new, reason):
    verification = judged(shared_worker, BROKEN.replace(old, new))
    assert verification.status == "refuted"
    assert re.match(reason, verification.reason)


@pytest.mark.parametrize(
    ("old", "new", "place"),
    [
        ("gate * 2", "gate * 3", "new.py:14"),
        ("gate * 2\n", "gate * 2\n            gate = gate.detach()\n", "new.py:15"),
        ("            gate = gate * 2\n", "            pass\n", "old.py:14"),
        ("gate * x\n", "gate * x\n\n    def unused(self):\n        return 1\n", "new.py:18"),
    ],
)
def test_a_changed_line_that_did_not_run_is_never_verified(shared_worker, old, new, place):
    verification = judged(shared_worker, CLONED.replace(old, new))
    assert verification.status == "unverified"
    assert verification.reason.startswith(f"{place} was changed and did not run; pass --run")


def test_comments_change_nothing(shared_worker):
    verification = judged(shared_worker, BROKEN + "# Fixed.\n")
    assert (verification.status, verification.examples) == ("unverified", 0)


def test_a_fix_for_what_reading_cannot_see(shared_worker):
    before = """
        def main():
            x = torch.randn(3, requires_grad=True)
            y = getattr(torch, str.join("", ["e", "xp"]))(x)
            y += 1
            y.square().sum().backward()

        if __name__ == "__main__":
            main()
    """
    right = judged(shared_worker, before.replace("y += 1", "y = y + 1"), before)
    wrong = judged(shared_worker, before.replace("y += 1", "y.data += 1"), before)
    assert (right.status, right.reproduced, wrong.status) == ("verified", True, "refuted")


def test_new_files_take_part_and_changed_settings_do_not_pass(shared_worker):
    write("old/model.py", BROKEN)
    write("new/copies.py", "def copy(t):\n    return t.clone()\n")
    fixed = BROKEN.replace("self.score(x).sigmoid()", "copy(self.score(x).sigmoid())")
    write("new/model.py", "from copies import copy\n" + fixed)
    script = "from model import Gate\nGate()(torch.randn(3, 4)).sum().backward()\n"
    for version in ("old", "new"):
        write(f"{version}/main.py", script)
    assert compare("old", "new", shared_worker, QUICK).status == "verified"

    write("old/net.yaml", "depth: 1", prelude="")
    write("new/net.yaml", "depth: 2", prelude="")
    assert "net.yaml differs too" in compare("old", "new", shared_worker, QUICK).reason


def test_the_command_prints_one_verification():
    write("old.py", BROKEN)
    write("new.py", CLONED)
    done = command("verify", "--output-format", "json", "--examples", "3", "old.py", "new.py")
    verification = json.loads(done.stdout)
    assert (done.returncode, verification["status"], verification["examples"]) == (0, "verified", 3)

    done = command("verify", "old.py", "old.py")
    assert (done.returncode, done.stdout) == (
        1,
        "unverified: the two versions have the same code\n",
    )


@pytest.mark.parametrize(
    ("after", "cause"), [("gone.py", "no such file"), (".", "two files"), ("bad.py", "line 4")]
)
def test_paths_that_cannot_be_compared(after, cause):
    write("old.py", BROKEN)
    write("bad.py", "def (")
    done = command("verify", "old.py", after)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
