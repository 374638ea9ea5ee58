"""The further runs that somebody's fix needs, since it may change more than a write."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import replace

from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.judging.trial import TrialResult, Trials
from autofix.worker.session.examples import Example
from autofix.worker.session.intermediates import (
    first_difference,
    holds_another_value,
    loses_a_write,
)

# Of the budget: what both versions may take to run their loops to the end.
WHOLE_RUN_SHARE = 0.25
KEEPS_ANOTHER_VALUE = (
    "a container or an object keeps a tensor whose value the fix changes; check who reads it"
)


def to_the_end(trials: Trials, example: Example) -> TrialResult | None:
    """With no loop cut short, if the budget allows."""
    with suppress(OutOfBudget), budget.share(WHOLE_RUN_SHARE):
        return trials.compare(replace(example, rounds=sys.maxsize))
    return None


def look_inside(trials: Trials, example: Example) -> None:
    """Compare the values on the way, and the ways from the losses to each leaf."""
    job, evidence = trials.job, trials.evidence
    comparison = trials.compare(replace(example, keeps_intermediates=True))
    expected, actual = comparison.expected, comparison.actual
    if actual is None or not comparison.agrees:
        return
    evidence.coverage.has_same_graph = expected.has_same_graph(actual)
    ours, theirs = expected.intermediates, actual.intermediates
    loses_an_array = expected.facts.written_arrays - actual.facts.written_arrays
    if holds_another_value(ours, theirs) or loses_a_write(ours, theirs) or loses_an_array:
        evidence.coverage.differs_inside = True
        evidence.doubt = evidence.doubt or KEEPS_ANOTHER_VALUE
    changed = {*job.changed, *job.changed_rows}
    place = first_difference(ours, theirs, changed, job.calls)
    if place is not None:
        evidence.coverage.differs_inside = True
        line = job.after[place[0]].lines.index(place[1]) + 1
        evidence.doubt = evidence.doubt or (
            f"line {line} of the fixed {os.path.basename(place[0])} computes another value, "
            "though no result showed it; check that it never matters"
        )
