"""The `autofix` command."""

import gc
import importlib
import pkgutil
import signal
import sys
from typing import Annotated

import typer

from autofix.cli import commands, standard_output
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
    """Find, fix and verify the line that breaks PyTorch's backward().

    Start from the error: python train.py 2>&1 | autofix apply --traceback -
    """


def _clean_up_when_terminated() -> None:
    """As after Ctrl-C, workers end and scratch folders go."""
    for number in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP")):
        if number and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)


def main() -> None:
    if sys.argv[1:2] != ["lsp"]:
        standard_output.install()
        _clean_up_when_terminated()
    if sys.argv[1:2] == ["check"]:
        gc.set_threshold(RARELY)
    try:
        try:
            app(prog_name="autofix")
        finally:
            if not sys.stdout.closed:  # The language server closes it.
                sys.stdout.flush()
    except standard_output.OutputError as error:
        print(f"error: cannot write to standard output: {error}", file=sys.stderr)
        sys.exit(TROUBLE)
    except SettingsError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(TROUBLE)
    finally:
        gc.freeze()
