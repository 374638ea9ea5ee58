"""Everything within a Python process that keeps it from changing files."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from typing import Any, Callable, Tuple

from autofix.guard import redirect
from autofix.guard.layer import Layer
from autofix.guard.libraries import Libraries, database_file

Listener = Callable[[str, Tuple[Any, ...]], None]


class FileGuard:
    def __init__(self, layer: Layer, is_on: Callable[[], bool]) -> None:
        self.redirect = redirect.Redirect(layer, is_on)
        self.libraries = Libraries(self.redirect)
        with self.redirect.direct():  # Whoever answers `is_on` may not be ready.
            self.redirect.install()
            self.libraries.install()

    def listen(self, more: Mapping[str, Listener]) -> None:
        """Refuse the writes that were not redirected, and tell `more` of their audit events."""
        own: dict[str, Listener] = dict.fromkeys(redirect.EVENTS, self.redirect.audit)
        own["sqlite3.connect"] = self._connecting
        events = frozenset({*own, *more})

        def audit(event: str, args: tuple[Any, ...]) -> None:
            if event in events:
                for listeners in (own, more):
                    if event in listeners:
                        listeners[event](event, args)

        sys.addaudithook(audit)

    def _connecting(self, event: str, args: tuple[Any, ...]) -> None:
        path, only_reads = database_file(os.fsdecode(args[0]))
        if path is not None and not only_reads and self.redirect.is_on():
            self.redirect.check(path)
