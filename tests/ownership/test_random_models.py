"""A fix that is written with no verification changes nothing that a program computes.

`RANDOM_MODELS=0:10000 pytest -s tests/ownership/test_random_models.py` is the long run.
"""

import os
from collections import Counter
from pathlib import Path

import torch
from random_models import program
from support import run_program, run_with_snapshots

import autofix

SEEDS = range(*map(int, os.environ.get("RANDOM_MODELS", "0:80").split(":")))
# The share of the broken programs that has to be repaired. Some have no safe fix.
FLOOR = 0.7


def raises():
    try:
        run_program()
    except RuntimeError as error:
        assert "inplace" in str(error)
        return True
    return False


def outcome(seed):
    for name, text in program(seed).items():
        Path(name).write_text(text)
    expected = run_with_snapshots()["result"]
    was_broken = raises()
    report = autofix.apply(verify=False, cache=False)
    assert not report.errors, seed
    if not report.patch:
        return "left" if was_broken else "correct"
    try:
        torch.testing.assert_close(run_with_snapshots()["result"], expected)
    except Exception as error:
        print(f"seed {seed}: {error}\n{report.patch}")
        return "harmed"
    if was_broken and raises():
        print(f"seed {seed}: still raises\n{report.patch}")
        return "uncured"
    return "repaired" if was_broken else "correct"


def test_no_program_is_harmed_and_enough_are_repaired():
    counts = Counter(map(outcome, SEEDS))
    print(counts)
    assert not counts["harmed"]
    assert counts["repaired"] >= FLOOR * (counts.total() - counts["correct"]) > 0


def test_no_patch_leaves_out_the_save_of_a_layer_that_a_hidden_caller_gives():
    assert "uncured" not in map(outcome, (820, 1176, 7535))
