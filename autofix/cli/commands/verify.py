"""`autofix verify`."""

import json
import os
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from autofix.cli import inputs, options, output, plain

if TYPE_CHECKING:
    from autofix.verify.revisions import Revisions


class VerdictFormat(StrEnum):
    full = "full"
    concise = "concise"
    json = "json"


Paths = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="BEFORE AFTER",
        help="The file or folder with the bug, and the fixed one. With --base, at most one path.",
    ),
]
Base = Annotated[
    str | None,
    typer.Option(
        "--base", metavar="REVISION", help="Compare the working tree with this, such as HEAD."
    ),
]
OutputFormat = Annotated[
    VerdictFormat, typer.Option("--output-format", help="How to print the verdict.")
]
Run = Annotated[
    str | None,
    typer.Option("--run", metavar="COMMAND", help="Compare what this command computes with each."),
]


def verify(
    paths: Paths = None,
    base: Base = None,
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
    from autofix.pipeline.compare import FixComparison
    from autofix.pipeline.traced.compare import compare_with_run
    from autofix.portable.codec import encode
    from autofix.report import concise
    from autofix.verify.client import Worker
    from autofix.verify.revisions import ComparisonError

    try:
        change = _revisions(paths or [], base)
        folder = change.before if os.path.isdir(change.before) else os.path.dirname(change.before)
        settings = load_settings(folder, overrides)
        environment = choose_environment(settings, folder)
        if environment.origin:
            print(concise.printable(f"note: {environment_note(environment)}"), file=sys.stderr)
        with Worker(environment.python) as worker:
            worker.start()
            if run is None:
                with output.progress() as progress:
                    verification = FixComparison(change, worker, settings, progress).verdict
            else:
                verification = compare_with_run(change, run, worker, settings)
    except (ComparisonError, SettingsError) as error:
        output.fail(str(error))
    if output_format is VerdictFormat.json:
        text = json.dumps(encode(verification), indent=2)
    else:
        text = concise.printable(concise.verdict(verification))
    plain.emit(f"{text}\n", output_file)
    raise typer.Exit(output.OK if verification.status == "verified" else output.FINDINGS)


def _revisions(paths: list[str], base: str | None) -> "Revisions":
    from autofix.review.errors import ReviewError
    from autofix.review.git import Repository
    from autofix.verify import revisions

    if base is None and len(paths) == 2:
        return revisions.of_paths(*paths)
    if base is None or len(paths) > 1:
        output.fail("give BEFORE and AFTER, or --base HEAD to check the working tree's changes")
    # Git gives its root without links.
    place = os.path.realpath(paths[0] if paths else ".")
    try:
        repository = Repository()
        changes = repository.since(base).changes.values()
    except ReviewError as error:
        output.fail(str(error))
    names = {each.path: None for each in changes} | {e.previous_path: e.before for e in changes}
    earlier = {os.path.normpath(os.path.join(repository.root, n)): names[n] for n in names}
    return revisions.of_working_tree(place, earlier)
