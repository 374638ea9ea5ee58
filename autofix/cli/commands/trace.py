"""`autofix trace`."""

import shlex
from dataclasses import replace
from typing import Annotated

import typer

from autofix.cli import options, output, plain
from autofix.probe import DEFAULT_STEPS

# The command's own options are not ours, with or without `--` before it.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}
Command = Annotated[
    list[str], typer.Argument(metavar="-- COMMAND...", help="The command that trains or tests.")
]
Steps = Annotated[
    int,
    typer.Option("--steps", min=1, help="Stop once the same backward pass has run this often."),
]


def trace(
    command: Command,
    steps: Steps = DEFAULT_STEPS,
    output_format: options.OutputFormat = output.Format.full,
    output_file: options.OutputFile = None,
) -> None:
    """Run a command, and report each write that breaks one of its backward passes."""
    from autofix.pipeline.traced import trace

    report, passes = trace.trace(command, steps)
    report = replace(report, arguments=("--run", shlex.join(command)))
    clean = f"No problems found in {passes} backward pass{'es' * (passes != 1)}.\n"
    if report.findings or output_format not in (output.Format.full, output.Format.concise):
        output.emit(report, output_format, output_file)
    else:
        plain.emit("" if report.errors else clean, output_file, report)
    raise typer.Exit(output.FINDINGS if report.findings else output.status(report, strict=True))
