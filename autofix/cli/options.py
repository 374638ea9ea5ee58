"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from autofix.cli.output import Format

PathArguments = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="PATH", help="Files or folders, or - for standard input. Default: here."
    ),
]
Traceback = Annotated[
    str | None,
    typer.Option(
        "--traceback",
        metavar="FILE",
        help="A log with the error, or - to pipe or paste it. Only its cause is shown or fixed.",
    ),
]
OutputFormat = Annotated[Format, typer.Option("--output-format", help="How to print the report.")]
OutputFile = Annotated[
    Path | None, typer.Option("--output-file", "-o", help="Write the report to this file.")
]
Strict = Annotated[
    bool, typer.Option("--strict", help="Also fail on a warning, or a cell that does not parse.")
]
NoCache = Annotated[bool, typer.Option("--no-cache", help="Neither read nor write the cache.")]
Jobs = Annotated[
    int | None,
    typer.Option("--jobs", "-j", min=1, help="Processes to use. The default is all cores."),
]
ExitZero = Annotated[bool, typer.Option("--exit-zero", help="Exit with 0 even if findings remain.")]
StdinFilename = Annotated[
    str | None,
    typer.Option(
        "--stdin-filename", metavar="PATH", help="Read standard input, as if it were this file."
    ),
]


def _setting(flag: str, metavar: str | None, text: str) -> Any:
    panel = "Settings (these override pyproject.toml)"
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


# Each of these goes with a parameter that has the name of its setting.
Select = Annotated[list[str] | None, _setting("--select", "RULES", "Report only these rules.")]
Ignore = Annotated[list[str] | None, _setting("--ignore", "RULES", "Do not report these rules.")]
PerFileIgnores = Annotated[
    list[str] | None, _setting("--per-file-ignores", "GLOB:RULE", "Ignore a rule in some files.")
]
Exclude = Annotated[
    list[str] | None, _setting("--exclude", "GLOBS", "Skip these in place of the usual folders.")
]
ExtendExclude = Annotated[
    list[str] | None, _setting("--extend-exclude", "GLOBS", "Skip these as well.")
]
ForceExclude = Annotated[
    bool | None,
    _setting("--force-exclude/--no-force-exclude", None, "Skip excluded paths even when named."),
]
RespectGitignore = Annotated[
    bool | None,
    _setting("--respect-gitignore/--no-respect-gitignore", None, "Skip what git ignores."),
]
TargetTorch = Annotated[
    str | None, _setting("--target-torch", "RELEASE", "The oldest torch that the code must run on.")
]
BaselineFile = Annotated[
    str | None, _setting("--baseline", "FILE", "Leave out the findings that this file lists.")
]
Python = Annotated[
    str | None, _setting("--python", "PATH", "The project's Python, or its environment's folder.")
]
Examples = Annotated[int | None, _setting("--examples", "N", "Examples to verify each fix on.")]
Seconds = Annotated[float | None, _setting("--seconds", "N", "Time to verify each fix in.")]
Seed = Annotated[int | None, _setting("--seed", "N", "The seed of the examples.")]
