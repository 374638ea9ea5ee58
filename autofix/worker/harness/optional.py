"""The statements of a script that a hazard does not need, but that could notice a wrong fix.

They run where they can. The first run finds those that fail or take long. From then on these are
left out in both versions, and the variables that they would have read are compared instead.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from autofix.portable.syntax.trees import Place
from autofix.worker.budget import OutOfBudget, budget
from autofix.worker.session.session import Session

# The name by which the script's code knows this object.
OPTIONAL = "__optional_for_autofix__"
# For one statement, and for all of them in one run.
MAX_STEPS_EACH, MAX_STEPS = 50_000, 130_000


class _LeftOut(BaseException):
    """Not an Exception, so that no handler within the statement takes it."""


class OptionalStatements:
    def __init__(self) -> None:
        self.is_learning = True
        self.is_off = False
        self._left_out: set[Place] = set()
        self._spent = 0
        self._depth = 0

    def enter(self, place: Place, is_safe: bool) -> None:
        if self.is_off or not is_safe or place in self._left_out:
            raise _LeftOut

    @contextmanager
    def optional(
        self, place: Place, names: tuple[str, ...], binds: bool, variables: Mapping[str, Any]
    ) -> Iterator[None]:
        session, began = Session.current, budget.steps
        is_limited = self.is_learning and not self._depth
        steps = min(MAX_STEPS_EACH, MAX_STEPS - self._spent) if is_limited else math.inf
        self._depth += 1
        try:
            with budget.limit(steps):
                yield
        except _LeftOut:
            for name in names:
                if name in variables:
                    session.note_read(place, name, variables[name])
                    session.may_be_kept += [(place, name, variables[name])] * binds
        except (Exception, SystemExit, OutOfBudget) as error:
            if not self.is_learning or (isinstance(error, OutOfBudget) and not is_limited):
                raise
            self._left_out.add(place)
        else:
            self._spent += (budget.steps - began) * is_limited
        finally:
            self._depth -= 1
