"""`verified` claims only what ran, however little time there is to run the loops."""

import re
import shlex
import sys

import pytest
import torch
from late_differences import LATE, STOP, WRITE, script
from support import write
from test_tempting_fixes import shown

from autofix.config.budget import Budget
from autofix.config.settings import Settings
from autofix.pipeline.compare import compare
from autofix.pipeline.traced.compare import compare_with_run
from autofix.report.concise import verdict
from autofix.verify.revisions import of_paths

# Too little to run the long loops to their ends, as with a real model.
SHORT = Settings(budget=Budget(examples=1, seconds=1.5))


def judged(worker, before, after, settings=SHORT):
    write("old/main.py", before)
    write("new/main.py", after)
    return compare("old", "new", worker, settings)


def outcome(code, use):
    try:
        return shown(code, f"{use}\nkeep(shown=shown)")["shown"]
    except (AttributeError, RuntimeError):
        return None


@pytest.mark.parametrize("case", LATE.values(), ids=LATE)
def test_a_difference_that_no_example_shows_is_not_verified(case, shared_worker):
    right, wrong = case.version(case.right), case.version(case.wrong)
    meant, got = outcome(right, case.use), outcome(wrong, case.use)
    assert got is None or not torch.allclose(meant, got)
    verdicts = [judged(shared_worker, case.version(), each) for each in (right, wrong)]
    assert verdicts[1].status != "verified"
    assert verdicts[0].status == "verified"


def test_a_loop_that_is_quick_runs_to_its_end(shared_worker):
    before = script(
        "y = net(x[: 3 if step == 29 else 6]).sigmoid()\ny /= len(y)\nloss = head(y).sum()", 30
    )
    settings = Settings(budget=Budget(examples=1))
    right = judged(shared_worker, before, before.replace("y /= ", "y = y * 1 / "), settings)
    wrong = judged(shared_worker, before, before.replace("y /= len(y)", "y = y / 6"), settings)
    assert (right.status, right.loops_cut_at, wrong.status) == ("verified", None, "refuted")


def test_the_verdict_says_when_loops_were_cut_short(shared_worker):
    before = script(WRITE + "loss = head(y).sum()", 10**6)
    found = judged(shared_worker, before, before.replace(*STOP))
    assert f"loops stopped after {found.loops_cut_at} iterations" in verdict(found)


def test_a_halted_command_does_not_vouch_for_a_late_cut(shared_worker):
    case = LATE["a cut behind a layer that is thawed later"]
    # Without an optimizer, since the first one doubles the time that torch takes to load.
    old, new = (re.sub(r".*optimizer.*", "", case.version(each)) for each in ((), case.wrong))
    path = write("old/main.py", old)
    write("new/main.py", new)
    found = compare_with_run(
        of_paths("old", "new"), shlex.join([sys.executable, str(path)]), shared_worker, SHORT
    )
    assert (found.status, found.scope) == ("unverified", "run")
    assert found.reason.startswith("new/main.py:11 adds `detach`")
