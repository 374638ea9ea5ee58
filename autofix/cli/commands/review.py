"""`autofix review`."""

import io
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from autofix.cli import options, output
from autofix.report.concise import printable

if TYPE_CHECKING:
    from autofix.review.delivery import Delivery

GitHub = Annotated[bool, typer.Option("--github", help="Post a review on a pull request.")]
Repo = Annotated[
    str | None,
    typer.Option("--repo", metavar="OWNER/NAME", help="In Actions, the workflow's repository."),
]
Number = Annotated[
    int | None,
    typer.Option("--pr", metavar="N", min=1, help="In Actions, the event's pull request."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Print the review, and post nothing.")]
Base = Annotated[
    str | None,
    typer.Option("--base", metavar="REF", help="Print a review of the changes since REF."),
]
VerifyOption = Annotated[
    bool, typer.Option("--verify", help="Check the gradients, which runs the changed code.")
]
OutputFormat = Annotated[
    output.Format | None,
    typer.Option("--output-format", help="Print the new findings in this format."),
]


def review(
    github: GitHub = False,
    repo: Repo = None,
    pr: Number = None,
    dry_run: DryRun = False,
    base: Base = None,
    verify: VerifyOption = False,
    output_format: OutputFormat = None,
    output_file: options.OutputFile = None,
    strict: options.Strict = False,
    python: options.Python = None,
) -> None:
    """Suggest fixes for what a pull request breaks. Runs its code only with --verify."""
    from autofix.review import actions, delivery
    from autofix.review.errors import ReviewError

    # Taken out of the environment, so that no child process inherits it.
    token = os.environ.pop("GITHUB_TOKEN", "").strip()
    if github == (base is not None):
        _fail("give either --github, to post a review, or --base REF, to print one")
    if not github and (repo or pr):
        _fail("--repo and --pr go with --github")
    if github and strict:
        _fail("--strict goes with --base; a delivered review always exits 0")
    if output_file and not output_format:
        _fail("--output-file needs --output-format")
    if verify and (event := actions.event_with_secrets_for_forks()):
        _fail(f"--verify runs the pull request's code, which is refused under {event}")
    if github and not token:
        _fail("GITHUB_TOKEN is not set; `autofix review --base REF` needs none")
    try:
        if base is not None:
            outcome = delivery.review_locally(base, verify, python)
        else:
            name, number = actions.repository(repo), actions.pull_request_number(pr)
            outcome = delivery.review_on_github(name, number, token, verify, dry_run, _note, python)
    except ReviewError as error:
        _fail(str(error))
    _print(outcome, output_format, output_file)
    raise typer.Exit(output.OK if github else output.status(outcome.report, strict))


def _print(outcome: "Delivery", output_format: output.Format | None, file: Path | None) -> None:
    from autofix.report import ci, github
    from autofix.review.actions import inert

    report = outcome.report
    has_stdout = output_format is not None and file is None
    if output_format is not None:
        printed = io.StringIO()
        output.write_report(report, output_format, file, printed)
        text = printed.getvalue()
        text = ci.inert_json(text) if output_format is output.Format.json else text
        sys.stdout.write(text if output_format is output.Format.github else inert(text))
    if outcome.needs_annotations and not (has_stdout and output_format is output.Format.github):
        stream = sys.stderr if has_stdout else sys.stdout
        stream.write(github.render(replace(report, errors=())))
    if not has_stdout:
        print(inert(outcome.text))
    sys.stderr.write(inert(output.remarks(report)))


def _note(message: str) -> None:
    from autofix.review.actions import inert

    print(inert(printable(f"note: {message}")), file=sys.stderr)


def _fail(message: str) -> NoReturn:
    from autofix.review.actions import inert

    output.fail(inert(message))
