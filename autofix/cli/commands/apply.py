"""`autofix apply`."""

import contextlib
import shutil
import sys
from dataclasses import replace
from typing import Annotated

import typer

from autofix.cli import inputs, options, output
from autofix.cli.interactive import Asker
from autofix.pipeline import commands
from autofix.report.concise import printable

DiffOption = Annotated[bool, typer.Option("--diff", help="Print a patch, and write nothing.")]
Interactive = Annotated[bool, typer.Option("--interactive", "-i", help="Ask about each fix.")]
RunOption = Annotated[
    str | None,
    typer.Option(
        "--run", metavar="COMMAND", help="Also watch this command, and verify on its data."
    ),
]
NoVerify = Annotated[bool, typer.Option("--no-verify", help="Run none of your code.")]
RequireVerified = Annotated[
    bool, typer.Option("--require-verified", help="Apply only fixes that were verified.")
]
UnsafeFixes = Annotated[
    bool, typer.Option("--unsafe-fixes", help="Also apply fixes that rest on an assumption.")
]
Prefer = Annotated[
    str | None,
    typer.Option(
        "--prefer",
        metavar="STRATEGY",
        help="Apply this kind of fix where there is one: recompute, detach-input, ...",
    ),
]


def apply(
    context: typer.Context,
    paths: options.PathArguments = None,
    traceback: options.Traceback = None,
    diff: DiffOption = False,
    interactive: Interactive = False,
    run: RunOption = None,
    no_verify: NoVerify = False,
    require_verified: RequireVerified = False,
    unsafe_fixes: UnsafeFixes = False,
    prefer: Prefer = None,
    output_format: options.OutputFormat = output.Format.full,
    output_file: options.OutputFile = None,
    strict: options.Strict = False,
    exit_zero: options.ExitZero = False,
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
    examples: options.Examples = None,
    seconds: options.Seconds = None,
    seed: options.Seed = None,
) -> None:
    """Fix what is found, check values and gradients, and save the files."""
    from autofix.pipeline.apply import Choices, unknown_strategy
    from autofix.source.atomic import FileUpdate

    if problem := unknown_strategy(prefer):
        output.fail(f"--prefer: {problem}")
    if no_verify and require_verified:
        output.fail("--require-verified cannot be met with --no-verify")
    is_piped = stdin_filename is not None or inputs.STDIN in (paths or ())
    if interactive and is_piped:
        output.fail("--interactive needs standard input for its answers")
    if run is not None and is_piped:
        output.fail("--run needs the files on disk, not standard input")
    if interactive and traceback == inputs.STDIN:
        output.fail("--interactive needs standard input for its answers")
    data, failure = inputs.read(context.params)
    in_memory: list[FileUpdate] = []
    choices = Choices(not diff, unsafe_fixes, require_verified, prefer=prefer)
    if interactive:
        choices = replace(choices, confirm=Asker(unsafe_fixes))
    elif data is not None:
        choices = replace(choices, save=in_memory.extend)
    # A progress bar would draw over the questions, or over the command's output.
    bar = contextlib.nullcontext() if interactive or run else output.progress()
    with inputs.failing_on_bad_settings(), bar as progress:
        effort = commands.Effort(jobs, not no_cache and data is None, progress)
        targets = inputs.find(context.params, data)
        if failure is None:
            report = commands.apply(targets, effort, choices, not no_verify, run)
        elif run is None:
            report = commands.explain(targets, effort, failure, choices, not no_verify)
        else:
            report = commands.explain_with_run(
                targets, effort, failure, choices, not no_verify, run
            )
    report = replace(report, arguments=inputs.to_repeat(context.params))
    # A patch or a source has standard output to itself.
    output.emit(
        report, output_format, output_file, sys.stderr if diff or data is not None else None
    )
    status = output.status(report, strict)
    if diff:
        _print_patch(report.patch)
        status = max(status, output.FINDINGS if report.patch else output.OK)
    elif data is not None:
        sys.stdout.buffer.write(in_memory[0].new if in_memory else data)
        shutil.copyfileobj(sys.stdin.buffer, sys.stdout.buffer)  # The rest, if it was too large.
    raise typer.Exit(output.OK if exit_zero and status == output.FINDINGS else status)


def _print_patch(patch: str) -> None:
    if sys.stdout.isatty():
        sys.stdout.write("\n".join(printable(line.rstrip("\r")) for line in patch.split("\n")))
    else:
        sys.stdout.buffer.write(patch.encode(errors="surrogateescape"))
