"""The tracer within this process, for `watch()`, `%%autofix` and `pytest --autofix`."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from autofix.findings import Report
from autofix.tracing.probe.events import Sighting
from autofix.tracing.probe.watcher import Listener, Watcher


class Recorder(Listener):
    def __init__(self) -> None:
        self.sightings: list[Sighting] = []
        self.watcher = Watcher(self)

    def start_afresh(self) -> None:
        """A watcher reports each write once."""
        self.sightings, self.watcher = [], Watcher(self)

    def sighted(self, sighting: Sighting) -> None:
        self.sightings.append(sighting)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """A save from one block is still watched in the next."""
        try:
            with _uncompiled(), self.watcher.watching():
                yield
        except RuntimeError as error:
            self.watcher.failed(error)
            raise

    def report(self) -> Report:
        """On what was seen since the last report."""
        if not self.sightings:
            return Report()
        from autofix.inprocess.session import CELLS, running_code
        from autofix.pipeline.traced.evidence import ONLY_BY_RUNNING
        from autofix.pipeline.traced.trace import evidence_of
        from autofix.source.environment import own_environment

        sightings, self.sightings = self.sightings, []
        project, cells = running_code()
        evidence = evidence_of(project, cells.sightings(sightings), None, own_environment())
        findings = [
            replace(each, notes=tuple(note for note in each.notes if note != ONLY_BY_RUNNING))
            if each.path == CELLS
            else each
            for each in evidence.findings()
        ]
        return Report(findings=tuple(findings), texts=evidence.inspection.texts_for(findings))


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Compiled code hides its saves and writes, so it runs as written."""
    if hasattr(torch.compiler, "set_stance"):
        stance: Any = torch.compiler.set_stance("force_eager")
    else:
        from torch import _dynamo

        stance = _dynamo.config.patch(disable=True)
    return stance  # type: ignore[no-any-return]
