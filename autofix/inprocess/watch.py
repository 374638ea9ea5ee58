"""`autofix.watch()`: the tracer, for a block of code in this process."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from autofix.findings import Finding, Location, Report
from autofix.hazard import Span
from autofix.source.file import SourceFile

if TYPE_CHECKING:
    from autofix.tracing.probe.events import Sighting

CELLS = "<ipython>"


class Watch:
    """What `watch` saw. It is filled in when the block ends."""

    def __init__(self) -> None:
        self.findings: tuple[Finding, ...] = ()


@contextlib.contextmanager
def watch() -> Iterator[Watch]:
    """Report each in-place write that breaks a backward pass within the block.

    The forward pass belongs in the block too. Findings are printed to standard error when it ends.
    A backward pass that would have raised goes on, with the values as they were saved.
    """
    from autofix.tracing.probe.watcher import Listener, Watcher

    sightings: list[Sighting] = []

    class Collector(Listener):
        def sighted(self, sighting: Sighting) -> None:
            sightings.append(sighting)

    watched, watcher = Watch(), Watcher(Collector())
    try:
        with _uncompiled(), watcher.watching():
            yield watched
    except RuntimeError as error:
        watcher.failed(error)
        raise
    finally:
        if sightings:
            report = _report(sightings)
            watched.findings = report.findings
            _show(report)
        elif not watcher.passes:
            print("autofix.watch() saw no backward pass, so nothing was checked", file=sys.stderr)


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Compiled code hides its saves and writes, so it runs as written."""
    import torch

    if hasattr(torch.compiler, "set_stance"):
        stance: Any = torch.compiler.set_stance("force_eager")
    else:
        import torch._dynamo

        stance = torch._dynamo.config.patch(disable=True)
    return stance  # type: ignore[no-any-return]


class _Cell(SourceFile):
    """Numbered as in IPython's prompt."""

    def __init__(self, path: str, text: str, number: int) -> None:
        super().__init__(path, text)
        self.number = number

    def locate(self, span: Span, shown_path: str) -> Location:
        return replace(super().locate(span, CELLS), cell=self.number)


def _cells(sightings: list[Sighting]) -> dict[str, _Cell]:
    import linecache

    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    numbers = getattr(getattr(shell, "compile", None), "_filename_map", {})
    stacks = (stack for s in sightings for stack in (s.write, s.save, s.backward, s.configured))
    paths = {frame.path for stack in stacks for frame in stack} & set(numbers)
    return {path: _Cell(path, "".join(linecache.getlines(path)), numbers[path]) for path in paths}


def _report(sightings: list[Sighting]) -> Report:
    from autofix.pipeline.traced.evidence import ONLY_BY_RUNNING
    from autofix.pipeline.traced.trace import evidence_of
    from autofix.source.discovery import project_root
    from autofix.source.project import Project

    cells = _cells(sightings)
    project = Project(project_root(os.getcwd()), cells)
    findings = [
        replace(each, notes=tuple(n for n in each.notes if not each.cell or n != ONLY_BY_RUNNING))
        for each in evidence_of(project, sightings).findings()
    ]
    texts: dict[tuple[str, int | None], str] = {(CELLS, c.number): c.text for c in cells.values()}
    for each in findings:
        for place in (each, *each.related, *(each.fix.edits if each.fix else ())):
            if place.cell is None:
                texts[place.path, None] = project.pin(os.path.abspath(place.path)).text
    return Report(findings=tuple(findings), texts=texts)


def _show(report: Report) -> None:
    from rich.console import Console

    from autofix.report import full

    def text_of(place: Location) -> SourceFile:
        return SourceFile(place.path, report.texts[place.path, place.cell])

    if report.findings:
        console = Console(file=sys.stderr, soft_wrap=True, force_jupyter=False)
        console.print(full.render(report, text_of), end="")
