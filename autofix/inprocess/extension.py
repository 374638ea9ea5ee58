"""`%load_ext autofix`: explain a cell's error below its traceback, and offer `%%autofix`."""

import ast
import sys
import traceback
from dataclasses import replace
from typing import Any

from autofix.findings import Report
from autofix.inprocess.session import CELLS, imported_files, running_code
from autofix.pipeline.commands import is_traceable
from autofix.probe.events import TracedFrame
from autofix.report.concise import LOOK_AT_GRAD_FN
from autofix.source.project import Project
from autofix.tracebacks.failure import Failure, PrintedFrame, failure_in
from autofix.tracing.cells import Cells

_UNEXPLAINED = "autofix: reading the code does not settle what caused this."
_WATCH = (
    "Put %%autofix on the first line of a cell that runs both the forward and the backward pass, "
    "and run it."
)


def load_ipython_extension(shell: Any) -> None:
    shell.meta.autofix = _Extension(shell)
    shell.meta.autofix.load()


def unload_ipython_extension(shell: Any) -> None:
    shell.meta.pop("autofix").unload()


class _Extension:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._watched: Report | None = None

    def load(self) -> None:
        self._shell.events.register("post_run_cell", self._after_cell)
        self._shell.register_magic_function(self._watch_cell, "cell", "autofix")

    def unload(self) -> None:
        self._shell.events.unregister("post_run_cell", self._after_cell)
        del self._shell.magics_manager.magics["cell"]["autofix"]

    def _after_cell(self, result: Any) -> None:
        watched, self._watched = self._watched, None
        error = result and result.error_in_exec
        if watched is not None and watched.findings:
            _display(watched)
        elif isinstance(error, RuntimeError) and (failure := failure_in(str(error))):
            report = _explanation(failure, error)
            if report.findings:
                _display(report)
            if not any(each.explains for each in report.findings):
                print(_UNEXPLAINED, _WATCH if is_traceable(failure) else LOOK_AT_GRAD_FN)

    def _watch_cell(self, line: str, cell: str) -> Any:
        """Run the cell, and report each in-place write that breaks one of its backward passes.

        The forward pass belongs in the cell too.
        """
        from IPython.core.error import UsageError

        from autofix.inprocess.tracer import Tracer

        if line.strip():
            raise UsageError("%%autofix takes no arguments")
        tracer = Tracer()
        try:
            with tracer.tracing():
                value = self._run(cell)
        finally:
            self._watched = tracer.report()  # It is shown below any traceback.
        passes = tracer.watcher.passes
        if self._watched.findings:
            return value
        if passes:
            print(f"autofix: no problems found in {passes} backward pass{'es' * (passes != 1)}.")
        else:
            print("autofix: the cell ran no backward pass, so nothing was checked.")
        return value

    def _run(self, cell: str) -> Any:
        """As a cell runs: in the user's namespace, with the value of its last expression."""
        shell = self._shell
        code = "\n" + shell.transform_cell(cell)  # In place of the magic's line.
        number = len(shell.history_manager.input_hist_raw) - 1
        path = shell.compile.cache(code, number)
        tree = shell.transform_ast(ast.parse(code, path))
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(shell.compile(tree, path, "exec"), shell.user_ns)
        return last and eval(shell.compile(ast.Expression(last.value), path, "eval"), shell.user_ns)


def _explanation(failure: Failure, error: BaseException) -> Report:
    project, cells = running_code()
    failure = replace(failure, frames=_frames(error, project, cells))
    project.files = imported_files(project)
    report = _explained(failure, project, project.files)
    edited = {e.path for each in report.findings if each.fix for e in each.fix.edits} - {CELLS}
    # A fix to a module must also suit its callers that were never imported here.
    return _explained(failure, running_code()[0], project.files) if edited else report


def _explained(failure: Failure, project: Project, files: list[str]) -> Report:
    from autofix.config.settings import load_settings
    from autofix.config.targets import Target
    from autofix.pipeline.explanation import explain
    from autofix.pipeline.inspection import inspect
    from autofix.source.environment import own_environment

    environment = own_environment()
    failure = replace(failure, oldest_release=environment.torch or failure.oldest_release)
    target = Target(project, files, load_settings(project.root))
    (found,) = explain(
        failure,
        [target],
        lambda own: inspect(project, own.files, environment=environment),
        environment,
    )
    return found.report(with_others=False)


def _frames(error: BaseException, project: Project, cells: Cells) -> tuple[PrintedFrame, ...]:
    stack = tuple(
        TracedFrame(frame.f_code.co_filename, "", line, -1, line, -1)
        for frame, line in traceback.walk_tb(error.__traceback__)
    )
    return tuple(
        PrintedFrame(each.path.replace("\\", "/"), each.line) for each in cells.stack(stack)
    )


def _display(report: Report) -> None:
    from autofix.report import cell_output

    bundle = {"text/plain": cell_output.as_text(report), "text/html": cell_output.as_html(report)}
    sys.modules["IPython"].get_ipython().display_pub.publish(bundle)
