"""`autofix.watch()`: the tracer, for a block of code in this process."""

import contextlib
import sys
from collections.abc import Iterator
from functools import partial

from autofix.findings import Finding


class Watch:
    """What `watch` saw. It is filled in when the block ends."""

    def __init__(self) -> None:
        self.findings: tuple[Finding, ...] = ()


@contextlib.contextmanager
def watch() -> Iterator[Watch]:
    """Report each in-place write that breaks a backward pass within the block.

    The forward pass belongs in the block too. Findings are printed to standard error when it ends.
    A backward pass that raises without it still raises, once it has met all its hazards.
    """
    from rich.console import Console

    from autofix.inprocess.tracer import Tracer
    from autofix.report import full
    from autofix.report.suggestions import source_of

    watched, tracer = Watch(), Tracer()
    try:
        with tracer.tracing():
            yield watched
    finally:
        report = tracer.report()
        watched.findings = report.findings
        if report.findings:
            console = Console(file=sys.stderr, soft_wrap=True, force_jupyter=False)
            console.print(full.render(report, partial(source_of, report)), end="")
        elif not tracer.watcher.passes:
            print("autofix.watch() saw no backward pass, so nothing was checked", file=sys.stderr)
