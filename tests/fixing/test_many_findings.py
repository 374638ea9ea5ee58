"""Fixes that do not touch each other are checked in one analysis."""

import torch
from support import findings, run_program, run_with_snapshots, write

import autofix
from autofix.fixing import finder

CHAIN = """
def chain(x):
%s    return x
start = torch.linspace(-1, 1, 5, requires_grad=True)
chain(start).sum().backward()
"""
BLOCK = "    x = torch.relu(x)\n    x += 1\n"
# The second write spoils the same save as the first.
TWO_WRITES = "    y = x.exp()\n    z = y[:]\n    y[0] = 0\n    z[1] = 0\n    x = y + z\n"


def test_independent_fixes_take_one_analysis(monkeypatch):
    calls, reanalyse = [], finder.reanalyse
    monkeypatch.setattr(finder, "reanalyse", lambda *args: calls.append(1) or reanalyse(*args))
    write("main.py", CHAIN % (BLOCK * 8))
    assert [each.fix.strategy for each in findings()] == ["out-of-place"] * 8
    assert len(calls) == 1


def test_checking_together_changes_no_fix(monkeypatch):
    write("main.py", CHAIN % (BLOCK * 2 + TWO_WRITES + BLOCK))
    expected = run_with_snapshots()["start"].grad
    together = [each.fix for each in findings()]
    autofix.apply(verify=False)
    torch.testing.assert_close(run_program()["start"].grad, expected)
    write("main.py", CHAIN % (BLOCK * 2 + TWO_WRITES + BLOCK))
    monkeypatch.setattr(finder, "MIN_BATCH", 99)
    assert [each.fix for each in findings()] == together
