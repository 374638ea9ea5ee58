"""Check or fix each target in turn, and join the reports."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from autofix.config.environments import (
    OF_THE_COMMAND,
    choose_environment,
    environment_note,
    environment_of_command,
)
from autofix.config.settings import SettingsError
from autofix.config.targets import Target, Targets
from autofix.findings import FileError, Finding, Report
from autofix.source.discovery import shown
from autofix.source.environment import Environment, read_environment

if TYPE_CHECKING:
    from autofix.pipeline.apply import Choices
    from autofix.pipeline.inspection import Inspection
    from autofix.tracebacks.failure import Failure
    from autofix.verify.client import Worker

_NOT_RUN = "the command was not run, since a run cannot show where a loss lost its graph"
_NOT_HIT = "the command did not hit this error, so only the traceback was used"


class Effort(NamedTuple):
    """How the analysis is run, which never changes what it finds."""

    jobs: int | None = None
    cache: bool = True
    progress: Callable[[str, int, int], None] | None = None

    def tell(self, stage: str, done: int, total: int) -> None:
        if self.progress is not None:
            self.progress(stage, done, total)


def check(targets: Targets, effort: Effort) -> Report:
    inspections = (_inspect(target, effort) for target in targets.found)
    return _joined(
        targets, [_naming_it(each, each.report(each.findings())) for each in inspections]
    )


def explain(
    targets: Targets,
    effort: Effort,
    failure: "Failure",
    choices: "Choices | None" = None,
    verify: bool = False,
) -> Report:
    """`check` with the cause of a failure first. With `choices`, that alone is repaired."""
    from autofix.pipeline import explanation
    from autofix.pipeline.apply import fix
    from autofix.verify.client import Worker

    def read(target: Target) -> "Inspection":
        environment = choose_environment(target.settings, target.project.root)
        if choices and verify:
            workers(environment.python).start()  # It imports torch during the analysis.
        return _inspect(target, effort, environment)

    def repair(inspection: "Inspection", keys: frozenset[object]) -> Report:
        assert choices is not None
        own = replace(choices, budget=inspection.settings.budget, only=keys)
        worker = workers(inspection.project.environment.python) if verify else None
        return fix(inspection, worker, own, effort.tell)

    for target in targets.found if choices else ():
        target.project.pin_all(target.files)
    with ExitStack() as stack:
        workers = cache(lambda python: stack.enter_context(Worker(python)))
        found = explanation.explain(failure, targets.found, read)
        reports = [_naming_it(n.read, n.report(repair if choices else None)) for n in found]
    report = explanation.with_verdict(_joined(targets, reports), failure, found)
    return replace(report, traceable=is_traceable(failure))


def is_traceable(failure: "Failure") -> bool:
    """The tracer watches saves and writes, and a loss that lost its graph has neither."""
    return failure.kind != "no-graph"


def explain_with_run(
    targets: Targets, effort: Effort, failure: "Failure", choices: "Choices", verify: bool, run: str
) -> Report:
    """Fix what the command hits. If that is not the failure, the traceback decides alone."""
    if not is_traceable(failure):
        report = explain(targets, effort, failure, choices, verify)
        return replace(report, notes=(*report.notes, _NOT_RUN))
    ran = apply(targets, effort, choices, verify, run, failure)
    if any(each.explains for each in ran.findings):
        ordered = sorted(ran.findings, key=lambda each: not each.explains)
        return replace(ran, findings=tuple(ordered), explained=True)
    # A command that cannot run is a mistake to correct first, so then nothing is written.
    read = explain(targets, effort, failure, None if ran.errors else choices, verify)
    notes = (*ran.notes, *read.notes, _NOT_HIT)
    errors = (*ran.errors, *read.errors)
    return replace(read, notes=tuple(dict.fromkeys(notes)), errors=tuple(dict.fromkeys(errors)))


def apply(
    targets: Targets,
    effort: Effort,
    choices: "Choices",
    verify: bool,
    run: str | None = None,
    failure: "Failure | None" = None,
) -> Report:
    from autofix.pipeline.apply import fix
    from autofix.verify.client import Worker

    reports = []
    with ExitStack() as stack:
        workers = cache(lambda python: stack.enter_context(Worker(python)) if verify else None)
        for target in targets.found:
            # Before the analysis, so that a file which changes during it is not written.
            target.project.pin_all(target.files)
            own = replace(choices, budget=target.settings.budget)
            if run is None:
                environment = choose_environment(target.settings, target.project.root)
                if worker := workers(environment.python):
                    worker.start()  # It imports torch during the analysis.
                inspection = _inspect(target, effort, environment)
                reports.append(_naming_it(inspection, fix(inspection, worker, own, effort.tell)))
            else:
                reports.append(_apply_with_run(target, effort, own, run, workers, failure))
    return _joined(targets, reports)


def _apply_with_run(
    target: Target,
    effort: Effort,
    choices: "Choices",
    run: str,
    workers: Callable[[str], "Worker | None"],
    failure: "Failure | None",
) -> Report:
    """A command such as `conda run` or `sh train.sh` shows its environment only once it runs."""
    from autofix.pipeline.explanation import Explanation
    from autofix.pipeline.traced.apply import fix_with_run
    from autofix.tracebacks.program import Program

    def read_for(of_command: Environment | None) -> tuple["Inspection", "Worker | None"]:
        environment = choose_environment(target.settings, target.project.root, of_command)
        return _inspect(target, effort, environment), workers(environment.python)

    def reopen(python: str) -> tuple["Inspection", "Worker | None"] | None:
        used = read_environment(python, OF_THE_COMMAND)
        is_other = target.settings.python is None and used != target.project.environment
        return read_for(used) if is_other else None

    inspection, worker = read_for(environment_of_command(run.split()))
    fits = None
    if failure is not None:
        fits = Explanation(failure, inspection, Program(target.project, failure)).fits
    report = fix_with_run(inspection, run, worker, choices, effort.tell, reopen, fits)
    return _naming_it(inspection, report)


def update_baselines(targets: Targets, effort: Effort) -> tuple[dict[str, int], list[FileError]]:
    """Accept every finding. Returns how many each baseline now holds, and the errors."""
    from autofix.config.baseline import Baseline
    from autofix.source.atomic import WriteError

    baselines: dict[str, Baseline] = {}
    errors = list(targets.errors)
    for target in targets.found:
        path = target.settings.baseline
        if path is None:
            raise SettingsError("name the baseline with --baseline FILE, or set `baseline`")
        if path not in baselines:
            baselines[path] = Baseline.load(path, missing_ok=True)
        inspection = _inspect(target, effort)
        failed = inspection.analysis.errors
        errors += [FileError(path=shown(file), message=why) for file, why in failed.items()]
        judged = [file for file in target.files if file not in failed]
        baselines[path].accept(judged, inspection.identities(inspection.selected))
    sizes = {}
    for path, baseline in baselines.items():
        try:
            baseline.save()
            sizes[shown(path)] = len(baseline.entries)
        except WriteError as error:
            errors.append(FileError(path=shown(path), message=str(error)))
    return sizes, errors


def _inspect(
    target: Target, effort: Effort, environment: Environment | None = None
) -> "Inspection":
    from autofix.pipeline.inspection import inspect

    project, files, settings = target
    return inspect(
        project, files, effort.jobs, effort.tell, None, effort.cache, settings, environment
    )


def _naming_it(inspection: "Inspection", report: Report) -> Report:
    """Say which environment was used, unless it is our own and no code ran in it."""
    environment = inspection.project.environment
    verdicts = (each.verification for each in report.findings)
    if environment.origin or any(each and each.scope for each in verdicts):
        return replace(report, notes=(*report.notes, environment_note(environment)))
    return report


def _joined(targets: Targets, reports: list[Report]) -> Report:
    # A write in one target whose flag is set in another is found by both.
    findings: dict[object, Finding] = {}
    for finding in (each for report in reports for each in report.findings):
        identity = _place(finding), finding.message, finding.related
        if identity not in findings or finding.applied:
            findings[identity] = finding
    return Report(
        findings=tuple(sorted(findings.values(), key=_place)),
        errors=(*targets.errors, *(error for report in reports for error in report.errors)),
        files=sum(report.files for report in reports),
        notes=tuple(dict.fromkeys(note for report in reports for note in report.notes)),
        omissions=tuple(each for report in reports for each in report.omissions),
        patch="".join(report.patch for report in reports),
        texts={place: text for report in reports for place, text in report.texts.items()},
    )


def _place(finding: Finding) -> tuple[str, int, int, int]:
    return finding.path, finding.cell or 0, finding.line, finding.column
