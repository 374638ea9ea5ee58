"""`autofix verify`."""

import json
import os
import sys
from enum import StrEnum
from typing import Annotated

import typer

from autofix.cli import inputs, options, output, plain


class VerdictFormat(StrEnum):
    full = "full"
    concise = "concise"
    json = "json"


Before = Annotated[str, typer.Argument(metavar="BEFORE", help="The file or folder with the bug.")]
After = Annotated[str, typer.Argument(metavar="AFTER", help="The same, with the fix.")]
OutputFormat = Annotated[
    VerdictFormat, typer.Option("--output-format", help="How to print the verdict.")
]
Run = Annotated[
    str | None,
    typer.Option("--run", metavar="COMMAND", help="Compare what this command computes with each."),
]


def verify(
    before: Before,
    after: After,
    run: Run = None,
    output_format: OutputFormat = VerdictFormat.full,
    output_file: options.OutputFile = None,
    python: options.Python = None,
    examples: options.Examples = None,
    seconds: options.Seconds = None,
    seed: options.Seed = None,
) -> None:
    """Check that a fix keeps the values and gradients that the broken code meant."""
    overrides = inputs.overrides(locals())
    from autofix.config.environments import choose_environment, environment_note
    from autofix.config.settings import SettingsError, load_settings
    from autofix.pipeline.compare import ComparisonError, compare
    from autofix.pipeline.traced.compare import compare_with_run
    from autofix.portable.codec import encode
    from autofix.report import concise
    from autofix.verify.client import Worker

    try:
        folder = os.path.abspath(before)
        folder = folder if os.path.isdir(folder) else os.path.dirname(folder)
        settings = load_settings(folder, overrides)
        environment = choose_environment(settings, folder)
        if environment.origin:
            print(concise.printable(f"note: {environment_note(environment)}"), file=sys.stderr)
        with Worker(environment.python) as worker:
            if run is None:
                verification = compare(before, after, worker, settings)
            else:
                verification = compare_with_run(before, after, run, worker, settings)
    except (ComparisonError, SettingsError) as error:
        output.fail(str(error))
    if output_format is VerdictFormat.json:
        text = json.dumps(encode(verification), indent=2)
    else:
        text = concise.printable(concise.verdict(verification))
    plain.emit(f"{text}\n", output_file)
    raise typer.Exit(output.OK if verification.status == "verified" else output.FINDINGS)
