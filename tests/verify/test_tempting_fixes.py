"""Wrong fixes that agree with the right one in the obvious places."""

import contextlib
import io

import pytest
import torch
from support import write
from tempting_fixes import TEMPTING

from autofix.config.budget import Budget
from autofix.config.settings import Settings
from autofix.pipeline.compare import compare


def judged(worker, before, after):
    write("old/main.py", before)
    write("new/main.py", after)
    return compare("old", "new", worker, Settings(budget=Budget(examples=1)))


def shown(code, use):
    names = {"torch": torch, "nn": torch.nn}
    torch.manual_seed(0)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(f"{code}\n{use}", names | {"printed": output.getvalue, "keep": names.update})
    return names


@pytest.mark.parametrize("case", TEMPTING.values(), ids=TEMPTING)
def test_only_the_right_fix_is_verified(case, shared_worker):
    right, wrong = case.version(case.right), case.version(case.wrong)
    seen = [shown(each, f"{case.use}\nkeep(shown=shown)")["shown"] for each in (right, wrong)]
    assert not (torch.equal(*seen) if torch.is_tensor(seen[0]) else seen[0] == seen[1])
    verdicts = [judged(shared_worker, case.version(), each) for each in (right, wrong)]
    assert [each.status for each in verdicts] == ["verified", case.caught_as], verdicts
    assert verdicts[0].reproduced


def test_a_list_that_holds_the_leaf_of_a_refused_write_raises_no_doubt(shared_worker):
    before = (
        "net, total = nn.Linear(2, 2), torch.zeros(1, requires_grad=True)\n"
        "total += net(torch.randn(2)).sum()\ntotal.backward()\nkept = [total]\n"
    )
    after = before.replace("total +=", "total = total +")
    assert judged(shared_worker, before, after).status == "verified"
