"""The `autofix` command."""

import gc
import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from autofix.cli import commands
from autofix.cli.output import TROUBLE
from autofix.config.settings import SettingsError
from autofix.report.concise import printable
from autofix.version import VERSION

# Syntax trees make up most objects, and walking them for garbage costs as much as parsing.
RARELY = 3_000_000

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False)
for found in pkgutil.iter_modules(commands.__path__):
    module = importlib.import_module(f"{commands.__name__}.{found.name}")
    settings = getattr(module, "CONTEXT_SETTINGS", None)
    app.command(context_settings=settings)(getattr(module, found.name))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"autofix {VERSION}")
        raise typer.Exit


@app.callback()
def _autofix(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    """Find, fix and verify the in-place write that breaks PyTorch's backward()."""


def main() -> None:
    # A report must not fail on a terminal that cannot show one of its characters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    if sys.argv[1:2] == ["check"]:
        gc.set_threshold(RARELY)
    try:
        app(prog_name="autofix")
    except SettingsError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(TROUBLE)
    finally:
        gc.freeze()
