"""`pytest --autofix`. pytest loads this module for every run, so it imports nothing more."""

from collections.abc import Generator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from autofix.findings import Report

_MARKER = "no_autofix"
Phase = Generator[None, None, None]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("autofix").addoption(
        "--autofix",
        action="store_true",
        help="fail each test in which an in-place write breaks a backward pass",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}: do not watch this test under --autofix")
    if config.getoption("autofix"):
        try:
            config.pluginmanager.register(_Watching(), "autofix-watching")
        except ModuleNotFoundError as error:
            raise pytest.UsageError(f"--autofix needs {error.name}, which is missing") from None


class _Watching:
    def __init__(self) -> None:
        from autofix.inprocess.recorder import Recorder

        self._recorder = Recorder()
        self._passes = 0

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Phase:
        """A fixture may run the forward pass."""
        self._recorder.start_afresh()
        return (yield from self._watched(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Phase:
        __tracebackhide__ = True
        try:
            return (yield from self._watched(item))
        finally:
            self._passes += self._recorder.watcher.passes
            report = self._recorder.report()
            if report.findings:
                pytest.fail(_text(report), pytrace=False)

    def _watched(self, item: pytest.Item) -> Phase:
        if item.get_closest_marker(_MARKER):
            return (yield)
        with self._recorder.recording():
            return (yield)

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        # Under xdist the workers do the watching.
        if not terminalreporter.config.pluginmanager.has_plugin("dsession"):
            passes = f"{self._passes} backward pass{'es' * (self._passes != 1)}"
            terminalreporter.write_line(f"autofix watched {passes}")


def _text(report: "Report") -> str:
    from functools import partial

    from autofix.report import full
    from autofix.report.suggestions import source_of

    return "\n\n".join(full.one(each, partial(source_of, report)).plain for each in report.findings)
