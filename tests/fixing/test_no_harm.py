"""Without verification, a fix still changes nothing that a program computes.

`SHARING_PROGRAMS=3000 pytest tests/fixing/test_no_harm.py` is the long run.
"""

import torch
from hypothesis import assume, event, given
from random_programs import lay_out, programs, seeded
from support import run_program, run_with_snapshots

import autofix


@seeded("SHARING_PROGRAMS", 120)
@given(programs())
def test_no_fix_changes_a_result(program):
    broken, meant = program
    lay_out(meant)
    try:
        expected = run_with_snapshots()["result"]
    except RuntimeError:
        assume(False)
    lay_out(broken)

    report = autofix.apply(verify=False, cache=False)

    assert not report.errors
    try:
        actual = run_program()["result"]
        event("repaired" if report.patch else "was correct")
    except RuntimeError as error:
        # A hazard that was missed must leave the error as it is, and the values too.
        assert "inplace" in str(error) or "in-place" in str(error), report.patch
        event("still raises")
        if not all(each.applied for each in report.findings) or "leaf" in str(error):
            return
        actual = run_with_snapshots()["result"]
    torch.testing.assert_close(actual, expected, msg=lambda text: f"{text}\n{report.patch}")
