"""`autofix verify --run`, on programs that need an argument."""

import shlex
import sys

import pytest
from loop_repairs import RIGHT, versions

from autofix.config.settings import load_settings
from autofix.pipeline.traced.compare import compare_with_run
from autofix.verify.revisions import ComparisonError, of_paths

COMMAND = shlex.join([sys.executable, "main.py", "data"])
NEEDS_AN_ARGUMENT = "import sys\n\nassert sys.argv[1] == 'data'\n"
WRITE = """\
import torch

weight = torch.ones(3, requires_grad=True)
gate = weight.sigmoid()
gate[0] = 1
gate.sum().backward()
"""


@pytest.fixture
def judged(tmp_path, monkeypatch, shared_worker):
    def judge(before, after, command=COMMAND):
        for name, code in (("before", before), ("after", after)):
            (tmp_path / name).mkdir()
            (tmp_path / name / "main.py").write_text(NEEDS_AN_ARGUMENT + code)
        monkeypatch.chdir(tmp_path / "after")
        return compare_with_run(
            of_paths("../before", "."), command, shared_worker, load_settings(".", {})
        )

    return judge


def test_the_repair_of_a_loop_is_verified_on_the_command(judged):
    # With updates by hand: the first optimizer doubles the time that torch takes to load.
    found = judged(*versions(*RIGHT["delay-an-update-by-hand"]))
    assert (found.status, found.scope, found.reproduced) == ("verified", "run", True), found.reason


def test_a_fix_that_leaves_the_hazard_is_refuted(judged):
    found = judged(WRITE, WRITE.replace("gate[0]", "gate.data[0]"))
    assert (found.status, found.scope) == ("refuted", "run")
    assert "main.py:8" in found.reason


def test_a_command_that_cannot_start_is_an_error(judged):
    with pytest.raises(ComparisonError, match="cannot run the command"):
        judged(WRITE, WRITE.replace("gate[0] = 1\n", ""), "./no-such-program")
