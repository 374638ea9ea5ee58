"""The controls: what a run would have passed with anyway, it has not checked."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace

from autofix.portable.protocol import AFTER, BEFORE, Job
from autofix.portable.syntax.trees import Place
from autofix.worker.harness.obstacles import USE_RUN, places_of
from autofix.worker.judging.trial import TrialResult, Trials
from autofix.worker.planning.writes import flaw
from autofix.worker.session.examples import LONG_RUN, Example
from autofix.worker.session.results import RunFacts

MAX_WRITES = 6
# A clamp or a mask may act only on large, small or zero inputs, or in a later step.
_PROBES = (
    Example(seed=1, scale=3.0),
    Example(seed=2, scale=30.0),
    Example(seed=3, scale=0.01),
    Example(seed=4, scale=300.0),
    Example(seed=5, leading=((0.0,) * 4096,)),
    Example(seed=6, scale=1e-6),
    Example(seed=8, scale=1e-13),
    Example(seed=7, rounds=LONG_RUN),
)
# What code that is handed tensors often takes too. None of these has `clone`.
_NO_TENSORS = (lambda tensor: 1, lambda tensor: None, lambda tensor: tensor.detach().numpy().copy())


def sensitive_examples(
    trials: Trials, first: TrialResult, counts_arguments: bool
) -> Iterator[Example | str]:
    """For each write, an example on which it matters, or else why there is none."""
    for place, names in list(_writes(trials.job, first.expected.facts).items())[:MAX_WRITES]:
        deleted = frozenset((place, name) for name in names)
        for probe in (first.example, *_PROBES):
            like = first.example
            example = replace(probe, other_reading=like.other_reading, moves_copy=like.moves_copy)
            expected = first.expected if probe is like else trials.run(BEFORE, example)
            if flaw(trials.job, expected):
                continue
            without = trials.run(BEFORE, replace(example, deleted=deleted))
            found = [] if without.error else trials.differences(example, expected, without)
            seen = [each for each in found if counts_arguments or not each.is_in_argument]
            if without.error is not None or any(each.weight == "refutes" for each in seen):
                yield example
                break
        else:
            where = f" in {os.path.basename(place[0])}" if place[0] else ""
            yield (
                f"deleting the write{where} would pass too, as it changed nothing in these "
                f"examples; {USE_RUN}"
            )


def may_copy_no_tensor(trials: Trials, first: TrialResult) -> bool:
    """Whether a changed line clones an input, where the code would run on a number or the like.

    That this harness passed a tensor says nothing of other callers. It has to be the changed line
    or the write that needs one, since other lines may lie on one path only.
    """
    job = trials.job
    for site in sorted(first.actual.facts.marked_copies if first.actual else ()):
        needing = {site[0], (job.write[-1].path, job.write[-1].line)}
        for kind in _NO_TENSORS if site[0] in job.changed else ():
            error = trials.run(AFTER, replace(first.example, retyped=(site, kind))).error
            if error is None or needing.isdisjoint(places_of(error, job.after)):
                return True
    return False


def _writes(job: Job, facts: RunFacts) -> dict[Place, set[str]]:
    """This finding's that did the harm. Somebody's fix may also have touched others."""
    named = {(frame.path, frame.line) for frame in job.write[-1:] if not facts.offending}
    named |= set(job.changed if job.whole else ())
    others = {place: names for place, names in facts.writes.items() if place in named}
    found = (
        each for each in {**others, **facts.offending}.items() if each[0] not in job.other_writes
    )
    effective = (
        (place, {n for n in names if (place, n) in facts.effective}) for place, names in found
    )
    return {place: names for place, names in effective if names}
