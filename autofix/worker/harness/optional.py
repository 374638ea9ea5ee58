"""The statements of a script that a hazard does not need, but that could notice a wrong fix.

They run where they can. The first run finds those that fail or take long. From then on these are
left out in both versions, and the variables that they would have read are compared instead.
"""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from autofix.worker.recording.examples import OutOfTime
from autofix.worker.recording.results import Place
from autofix.worker.recording.session import Session

# The name by which the script's code knows this object.
OPTIONAL = "__optional_for_autofix__"
# In CPU seconds: for one statement, and for all of them in one run.
MAX_SECONDS_EACH, MAX_SECONDS = 0.3, 0.8


class _LeftOut(BaseException):
    """Not an Exception, so that no handler within the statement takes it."""


class OptionalStatements:
    def __init__(self) -> None:
        self.is_learning = True
        self.is_off = False
        self._left_out: set[Place] = set()
        self._spent = 0.0
        self._depth = 0

    def enter(self, place: Place, is_safe: bool) -> None:
        if self.is_off or not is_safe or place in self._left_out:
            raise _LeftOut

    @contextmanager
    def optional(
        self, place: Place, names: tuple[str, ...], binds: bool, variables: Mapping[str, Any]
    ) -> Iterator[None]:
        session, began = Session.current, time.process_time()
        deadline, is_timed = session.deadline, self.is_learning and not self._depth
        if is_timed:
            session.deadline = min(
                deadline, began + min(MAX_SECONDS_EACH, MAX_SECONDS - self._spent)
            )
        self._depth += 1
        try:
            yield
        except _LeftOut:
            for name in names:
                if name in variables:
                    session.note_read(place, name, variables[name])
                    session.may_be_kept += [(place, name, variables[name])] * binds
        except (Exception, SystemExit, OutOfTime) as error:
            is_late = isinstance(error, OutOfTime)
            if not self.is_learning or (
                is_late and (not is_timed or time.process_time() > deadline)
            ):
                raise
            self._left_out.add(place)
        else:
            self._spent += (time.process_time() - began) * is_timed
        finally:
            self._depth -= 1
            session.deadline = deadline
