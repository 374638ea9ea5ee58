"""Draw and shrink examples with Hypothesis, which the user's Python therefore need not have."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from unittest import mock

import hypothesis
from hypothesis import configuration, errors, strategies

from autofix.portable.protocol import Drawn, Trial, Wanted

_ELEMENTS = strategies.floats(-4, 4, width=32, allow_subnormal=False)
_LEADING = strategies.lists(strategies.lists(_ELEMENTS, max_size=6).map(tuple), max_size=3)
_EXAMPLES = strategies.builds(
    Drawn,
    seed=strategies.integers(0, 2**31 - 1),
    scale=strategies.sampled_from([1.0, 0.1, 3.0]),
    leading=_LEADING.map(tuple),
)


class _Failed(Exception):
    pass


class _Stop(BaseException):
    """Not an Exception, which Hypothesis would try to shrink."""


def offer(wanted: Wanted, attempt: Callable[[Drawn], Trial], scratch: str) -> None:
    """Until enough examples have passed, or one that failed is as small as it gets."""
    # Or else it leaves a `.hypothesis` folder in the user's project.
    configuration.set_hypothesis_home_dir(scratch)

    @hypothesis.seed(wanted.seed)
    @hypothesis.settings(
        max_examples=wanted.examples,
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(_EXAMPLES)
    def holds(example: Drawn) -> None:
        outcome = attempt(example).outcome
        if outcome == "stop":
            raise _Stop
        if outcome == "failed":
            raise _Failed
        hypothesis.assume(outcome == "passed")

    try:
        with (
            _without_local_constants(),
            suppress(_Failed, _Stop, errors.Unsatisfiable, errors.Flaky),
        ):
            holds()
    finally:
        configuration.set_hypothesis_home_dir(None)


def _without_local_constants() -> ExitStack:
    """Hypothesis parses every loaded module outside site-packages, for constants to draw.

    That takes longer than the examples do, and makes them depend on what has been imported. It has
    no setting for this, and a release without these private names is only slower.
    """
    stack = ExitStack()
    with suppress(ImportError, AttributeError):
        from hypothesis.internal.conjecture import providers
        from hypothesis.internal.constants_ast import Constants

        stack.enter_context(mock.patch.object(providers, "_get_local_constants", Constants))
    return stack
