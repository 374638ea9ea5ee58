"""`autofix trace`: run a command, and report the hazards that it meets."""

import contextlib
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from autofix.config.environments import OF_THE_COMMAND
from autofix.config.settings import Settings, load_settings
from autofix.findings import FileError, Report
from autofix.pipeline.inspection import inspect
from autofix.pipeline.traced.evidence import Evidence
from autofix.probe import DEFAULT_STEPS
from autofix.probe.events import Request, RuntimeEvent
from autofix.source.discovery import project_root
from autofix.source.environment import Environment, read_environment
from autofix.source.file import SourceError, SourceFile
from autofix.source.limits import is_notebook
from autofix.source.notebook import Notebook
from autofix.source.project import Project
from autofix.tracing import launcher
from autofix.tracing.cells import Cells
from autofix.tracing.hazards import hazards_of
from autofix.tracing.places import Places, is_installed

_MOST_LINES = 10_000


def trace(command: Sequence[str], steps: int = DEFAULT_STEPS) -> tuple[Report, int]:
    """The report, and how many backward passes were watched."""
    project = Project(project_root(os.getcwd()))
    settings = load_settings(os.getcwd())  # A mistake in them should not cost a run.
    run = launcher.run(command, Request(steps))
    used = read_environment(run.python, OF_THE_COMMAND) if run.python else None
    evidence = evidence_of(project, _in_notebooks(project, command, run), settings, used)
    report = evidence.inspection.report(evidence.findings())
    return with_outcome(
        replace(report, errors=(), notes=(), omissions=()), command, run, steps
    ), run.passes


def _in_notebooks(
    project: Project, command: Sequence[str], run: launcher.Run
) -> list[RuntimeEvent]:
    """The run's runtime events, with each frame of a cell moved to its notebook."""
    named = [os.path.abspath(each) for each in command if is_notebook(each)]
    notebooks = []
    for path in filter(is_notebook, [*named, *project.files] if run.cells else ()):
        with contextlib.suppress(SourceError):
            if isinstance(source := project.pin(path), Notebook):
                notebooks.append(source)
    return Cells(run.cells, notebooks).runtime_events(run.runtime_events)


def evidence_of(
    project: Project,
    runtime_events: list[RuntimeEvent],
    settings: Settings | None = None,
    environment: Environment | None = None,
) -> Evidence:
    """The files with a write are read too, so that findings and fixes are those of `check`."""
    _add_blank_sources(project, runtime_events)
    traced = hazards_of(runtime_events, Places(project))
    spans = (span for hazard in traced for span in (hazard.write.span, hazard.write.configured))
    paths = dict.fromkeys(span.path for span in spans if span)
    files = [path for path in paths if project.owns(path) and project.exists(path)]
    return Evidence(
        inspect(project, files, settings=settings, environment=environment),
        traced,
        only_traced=True,
    )


def _add_blank_sources(project: Project, runtime_events: list[RuntimeEvent]) -> None:
    """Code from `python -c` or from standard input has line numbers, and no text to show."""
    for stack in (each for seen in runtime_events for each in (seen.write, seen.save)):
        if not any(project.exists(f.path) and not is_installed(f.path) for f in stack):
            for frame in stack:
                if frame.path in ("<string>", "<stdin>"):
                    path = os.path.abspath(frame.path)
                    project.overlay[path] = project.overlay[frame.path] = SourceFile(
                        frame.path, "\n" * _MOST_LINES
                    )


def with_outcome(report: Report, command: Sequence[str], run: launcher.Run, steps: int) -> Report:
    """Add how the run ended. A failure is an error unless a finding accounts for it."""
    notes, errors = list(report.notes), list(report.errors)
    if run.compiled:
        notes.append("`torch.compile` was turned off, so the code ran as written")
    if run.stopped:
        passes = f"{steps} time{'s' * (steps != 1)}"
        notes.append(f"stopped the command once the same backward pass had run {passes}")
    if run.cut:
        notes.append(f"stopped the command early, to keep it from changing a file: {run.cut}")
    if run.failure and report.findings and run.runtime_events:
        refused = any(each.kind != "saved" for each in run.runtime_events)
        cause = "autograd refused a write" if refused else run.failure
        notes.append(f"{cause}, so the code after that point was not traced")
    elif run.failure:
        errors.append(FileError(path=shlex.join(command), message=run.failure))
    return replace(report, notes=tuple(notes), errors=tuple(errors))
