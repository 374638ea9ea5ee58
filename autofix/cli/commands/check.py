"""`autofix check`."""

import contextlib
import re
import sys
from dataclasses import replace
from typing import Annotated

import typer

from autofix.cli import inputs, options, output, plain
from autofix.config.targets import Targets
from autofix.findings import Report
from autofix.pipeline import commands
from autofix.report.concise import counted, printable
from autofix.source.errors import SourceError

Statistics = Annotated[
    bool, typer.Option("--statistics", help="Count the findings of each rule, and list none.")
]
UpdateBaseline = Annotated[
    bool, typer.Option("--update-baseline", help="Accept today's findings into the baseline.")
]
_TRACE_HINT = (
    "If backward() still fails, start from its error: "
    "python train.py 2>&1 | autofix apply --traceback -"
)
_FOR_PEOPLE = (output.Format.full, output.Format.concise)


def check(
    context: typer.Context,
    paths: options.PathArguments = None,
    traceback: options.Traceback = None,
    output_format: options.OutputFormat = output.Format.full,
    output_file: options.OutputFile = None,
    statistics: Statistics = False,
    strict: options.Strict = False,
    exit_zero: options.ExitZero = False,
    update_baseline: UpdateBaseline = False,
    stdin_filename: options.StdinFilename = None,
    no_cache: options.NoCache = False,
    jobs: options.Jobs = None,
    select: options.Select = None,
    ignore: options.Ignore = None,
    per_file_ignores: options.PerFileIgnores = None,
    exclude: options.Exclude = None,
    extend_exclude: options.ExtendExclude = None,
    force_exclude: options.ForceExclude = None,
    respect_gitignore: options.RespectGitignore = None,
    target_torch: options.TargetTorch = None,
    baseline: options.BaselineFile = None,
    python: options.Python = None,
) -> None:
    """Report what breaks backward(), such as an in-place write. Runs none of your code."""
    if statistics and output_format not in (*_FOR_PEOPLE, output.Format.json):
        output.fail(f"--statistics cannot be printed as {output_format}; use full or json")
    data, failure = inputs.read(context.params)
    if update_baseline and failure is not None:
        output.fail("--update-baseline takes no traceback")
    with inputs.failing_on_bad_settings():
        targets = inputs.find(context.params, data)
        effort = commands.Effort(jobs, cache=not no_cache and data is None)
        if update_baseline:
            raise typer.Exit(_update_baselines(targets, effort))
        with output.progress() as progress:
            effort = effort._replace(progress=progress)
            if failure is None:
                report = commands.check(targets, effort)
            else:
                report = commands.explain(targets, effort, failure)
    report = replace(report, arguments=inputs.to_repeat(context.params))
    if statistics:
        plain.emit(_statistics(report, output_format), output_file, report)
    else:
        output.emit(report, output_format, output_file)
    on_a_terminal = output_format in _FOR_PEOPLE and output_file is None and sys.stdout.isatty()
    if on_a_terminal and not report.findings and not failure and _uses_torch(targets):
        print(_TRACE_HINT, file=sys.stderr)
    status = output.status(report, strict)
    raise typer.Exit(output.OK if exit_zero and status == output.FINDINGS else status)


def _update_baselines(targets: Targets, effort: commands.Effort) -> int:
    with output.progress() as progress:
        sizes, errors = commands.update_baselines(targets, effort._replace(progress=progress))
    lines = (f"{printable(path)} now holds {counted(n, 'finding')}.\n" for path, n in sizes.items())
    plain.emit("".join(lines), None, Report(errors=tuple(errors)))
    return output.TROUBLE if errors else output.OK


def _statistics(report: Report, output_format: output.Format) -> str:
    from autofix.report import statistics

    return (statistics.as_text if output_format in _FOR_PEOPLE else statistics.as_json)(report)


def _uses_torch(targets: Targets) -> bool:
    for project, files, _ in targets.found:
        for path in files:
            with contextlib.suppress(SourceError):
                if re.search(rb"(?:import|from) torch\b", project.data(path)):
                    return True
    return False
