"""`pytest --autofix`.

pytest loads this module for every run. So it imports nothing more, and uses only what pytest 6.2
and pluggy 0.13 have.
"""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from autofix.findings import Report

_FLAG = "--autofix"
_MARKER = "no_autofix"
Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(parser: pytest.Parser, args: list[str]) -> Wrapper:
    """The flag is added last, and only if it is asked for: a project may have one of that name."""
    yield
    if {_FLAG, "--help", "-h"} & set(args):
        groups = [parser._anonymous, *parser._groups]
        if not any(_FLAG in option.names() for group in groups for option in group.options):
            parser.getgroup("autofix").addoption(
                _FLAG,
                action="store_true",
                dest="autofix_watches",
                help="fail each test in which an in-place write breaks a backward pass",
            )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: do not watch this test under --autofix")
    if config.getoption("autofix_watches", False):
        try:
            config.pluginmanager.register(_Watching(config), "autofix-watching")
        except ModuleNotFoundError as error:
            raise pytest.UsageError(f"--autofix needs {error.name}, which is missing") from None


class _Watching:
    """What raises without it still raises, so all that it can do to an outcome is to fail it."""

    def __init__(self, config: pytest.Config) -> None:
        from autofix.inprocess.tracer import Tracer

        self._recorder = Tracer()
        self._passes = 0
        undo = contextlib.ExitStack()
        undo.enter_context(self._recorder.sparing_compiled_code())
        config.add_cleanup(undo.close)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        """A fixture may run the forward pass."""
        self._recorder.start_afresh()
        yield from self._watched(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Wrapper:
        yield from self._watched(item)

    def _watched(self, item: pytest.Item) -> Wrapper:
        if item.get_closest_marker(_MARKER):
            yield
            return
        with self._recorder.tracing(compiles=True):
            yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        """Outermost, so that `xfail` cannot take the finding for the failure that it expects."""
        result = (yield).get_result()
        if result.when == "teardown":
            self._passes += self._recorder.watcher.passes
        if result.skipped or item.get_closest_marker(_MARKER):
            return
        if result.when == "call" or result.failed:
            if call.excinfo is not None:
                self._recorder.watcher.failed(call.excinfo.value)
            report = self._recorder.report()
            if report.findings:
                own = "" if _is_autograds(call) else result.longreprtext
                result.outcome, result.longrepr = "failed", f"{_text(report)}\n\n{own}".strip()
                vars(result).pop("wasxfail", None)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        # Under xdist the workers do the watching.
        if not terminalreporter.config.pluginmanager.has_plugin("dsession"):
            passes = f"{self._passes} backward pass{'es' * (self._passes != 1)}"
            terminalreporter.write_line(f"autofix watched {passes}")


def _is_autograds(call: pytest.CallInfo[None]) -> bool:
    """The finding says all that such an error does."""
    from autofix.tracebacks.failure import failure_in

    return call.excinfo is not None and failure_in(str(call.excinfo.value)) is not None


def _text(report: Report) -> str:
    from functools import partial

    from autofix.report import full
    from autofix.report.suggestions import source_of

    return "\n\n".join(e.plain for e in full.several(report.findings, partial(source_of, report)))
