"""A verdict does not depend on the machine's speed, nor on what else the tool has loaded."""

import sys
import time
import types

import pytest
from support import write

from autofix.portable.protocol import Trial, Wanted
from autofix.verify.examples import offer
from autofix.worker.budget import STEPS_PER_SECOND, Budget, OutOfBudget


def steps_until_stopped(budget):
    began = budget.steps
    with pytest.raises(OutOfBudget):
        while True:
            budget.spend(1000)
    return budget.steps - began - 1000


def test_a_share_is_counted_in_steps_and_leaves_the_rest(monkeypatch):
    monkeypatch.setattr(time, "process_time", lambda: 0.0)
    budget = Budget()
    budget.start(4)
    with budget.share(0.25):
        assert steps_until_stopped(budget) == STEPS_PER_SECOND
    assert steps_until_stopped(budget) == 3 * STEPS_PER_SECOND - 1000


def test_time_stops_what_no_step_counts(monkeypatch):
    budget = Budget()
    budget.start(4)
    later = time.process_time() + 5
    monkeypatch.setattr(time, "process_time", lambda: later)
    assert steps_until_stopped(budget) == 0


def test_the_examples_owe_nothing_to_the_loaded_modules(tmp_path, monkeypatch):
    def drawn():
        found = []
        offer(Wanted(60, 0), lambda each: found.append(each) or Trial("passed"), str(tmp_path))
        return found

    first, module = drawn(), types.ModuleType("constants")
    module.__file__ = str(write("constants.py", f"SEEDS = {list(range(1000, 1500))}"))
    monkeypatch.setitem(sys.modules, "constants", module)
    assert drawn() == first
