"""The fix of a write has to keep each optimizer's steps, in whatever order they are built."""

import pytest
from test_tempting_fixes import judged

FIRST = "first = torch.optim.SGD(a.parameters(), lr=0.5)\n"
SECOND = "second = torch.optim.SGD(b.parameters(), lr=0.25)\n"
BROKEN = f"""a, b = nn.Linear(3, 3), nn.Linear(3, 1)
{FIRST}{SECOND}schedule = torch.optim.lr_scheduler.StepLR(first, 1, 0.5)
for _ in range(2):
    h = a(torch.randn(4, 3)).sigmoid()
    h *= 2
    b(h).sum().backward()
    first.step(); schedule.step()
    second.step()
"""
FIXED = BROKEN.replace("h *= 2", "h = h * 2")


@pytest.mark.parametrize(
    ("old", "new", "status", "reason"),
    [
        (FIRST + SECOND, SECOND + FIRST, "verified", ""),
        ("second.step()", "second.step(); second.step()", "refuted", "steps of `second` is 4"),
        ("first.step(); schedule.step()", "schedule.step(); first.step()", "refuted", "step 1 of"),
    ],
)
def test_a_fix_that_also_touches_the_optimizers(shared_worker, old, new, status, reason):
    found = judged(shared_worker, BROKEN, FIXED.replace(old, new))
    assert (found.status, reason in (found.reason or "")) == (status, True), found
