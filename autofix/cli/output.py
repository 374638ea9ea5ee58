"""Print a report, show progress, and pick the exit status."""

import contextlib
import importlib
import sys
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NoReturn, TextIO

import typer

from autofix.findings import Report
from autofix.report import concise

OK, FINDINGS, TROUBLE = 0, 1, 2


class Format(StrEnum):
    full = "full"
    concise = "concise"
    agent = "agent"
    json = "json"
    sarif = "sarif"
    rdjson = "rdjson"
    github = "github"
    gitlab = "gitlab"


# A format's module in `autofix.report` has its name, but for these. Each loads when it is used.
_MODULES = {
    Format.full: "concise",  # The same when there is no finding, and needs no rich.
    Format.json: "json_format",
}


def fail(message: str) -> NoReturn:
    print(f"error: {concise.printable(message)}", file=sys.stderr)
    raise typer.Exit(TROUBLE)


def emit(
    report: Report, output_format: Format, file: Path | None, stream: TextIO | None = None
) -> None:
    if output_format is not Format.agent:  # It holds them itself, within its bound.
        sys.stderr.write(remarks(report, with_notes=output_format is not Format.json))
    write_report(report, output_format, file, stream)


def remarks(report: Report, with_notes: bool = True) -> str:
    """The lines for standard error."""
    lines = [f"error: {error.path}: {error.message}" for error in report.errors]
    lines += (f"note: {note}" for note in report.notes if with_notes)
    return "".join(f"{concise.printable(line)}\n" for line in lines)


def write_report(
    report: Report, output_format: Format, file: Path | None, stream: TextIO | None = None
) -> None:
    if file is None:
        _write(report, output_format, stream or sys.stdout)
        return
    try:
        with file.open("w", encoding="utf-8") as opened:
            _write(report, output_format, opened)
    except OSError as error:
        fail(f"{file}: cannot write: {error.strerror}")


def _write(report: Report, output_format: Format, stream: TextIO) -> None:
    if output_format is not Format.full or not report.findings:
        name = _MODULES.get(output_format, output_format.value)
        stream.write(importlib.import_module(f"autofix.report.{name}").render(report))
        return
    from rich.console import Console

    from autofix.report import full
    from autofix.report.suggestions import text_of

    text = full.render(report, partial(text_of, report))
    Console(file=stream, soft_wrap=True).print(text, end="")


def status(report: Report, strict: bool) -> int:
    failing = report.explained is False or any(
        strict or each.severity == "error" for each in report.findings if not each.applied
    )
    failing |= strict and any(each.kind == "cell" for each in report.omissions)
    return TROUBLE if report.errors else FINDINGS if failing else OK


@contextlib.contextmanager
def progress() -> Iterator[Callable[[str, int, int], None] | None]:
    """A bar on standard error, if that is a terminal. It leaves no trace."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Starting", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )
