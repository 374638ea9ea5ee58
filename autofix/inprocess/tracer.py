"""The tracer within this process, for `watch()`, `%%autofix` and `pytest --autofix`."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from autofix.findings import Report
from autofix.probe.events import RuntimeEvent
from autofix.probe.watching.watcher import Listener, Watcher


class Tracer(Listener):
    def __init__(self) -> None:
        self.runtime_events: list[RuntimeEvent] = []
        self.watcher = Watcher(self)

    def start_afresh(self) -> None:
        """A watcher reports each write once."""
        self.runtime_events, self.watcher = [], Watcher(self)

    def observed(self, runtime_event: RuntimeEvent) -> None:
        self.runtime_events.append(runtime_event)

    @contextlib.contextmanager
    def tracing(self, compiles: bool = False) -> Iterator[None]:
        """A save from one block is still watched in the next."""
        try:
            with contextlib.nullcontext() if compiles else _uncompiled(), self.watcher.watching():
                yield
        except RuntimeError as error:
            self.watcher.failed(error)
            raise

    @contextlib.contextmanager
    def sparing_compiled_code(self) -> Iterator[None]:
        """What `torch.compile` returns within it runs unwatched: it may fail only compiled."""
        compile_model = torch.compile

        def unwatched(function: Any) -> Any:
            @functools.wraps(function)
            def call(*args: Any, **kwargs: Any) -> Any:
                if torch._dynamo.is_compiling():
                    return function(*args, **kwargs)
                with self.watcher.paused():
                    return function(*args, **kwargs)

            return call

        @functools.wraps(compile_model)
        def compiling(model: Any = None, **options: Any) -> Any:
            if model is None:
                return functools.partial(compiling, **options)
            compiled = compile_model(model, **options)
            if not isinstance(compiled, torch.nn.Module):
                return unwatched(compiled)
            vars(compiled)["_call_impl"] = unwatched(compiled._call_impl)
            return compiled

        torch.compile = compiling
        try:
            yield
        finally:
            torch.compile = compile_model

    def report(self) -> Report:
        """On what was seen since the last report."""
        if not self.runtime_events:
            return Report()
        from autofix.inprocess.session import CELLS, running_code
        from autofix.pipeline.traced.evidence import ONLY_BY_RUNNING
        from autofix.pipeline.traced.trace import evidence_of
        from autofix.source.environment import own_environment

        runtime_events, self.runtime_events = self.runtime_events, []
        project, cells = running_code()
        evidence = evidence_of(
            project, cells.runtime_events(runtime_events), None, own_environment()
        )
        findings = [
            replace(each, notes=tuple(note for note in each.notes if note != ONLY_BY_RUNNING))
            if each.path == CELLS
            else each
            for each in evidence.findings()
        ]
        return Report(findings=tuple(findings), texts=evidence.inspection.texts_for(findings))


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Compiled code hides its saves and writes, so it runs as written."""
    if hasattr(torch.compiler, "set_stance"):
        stance: Any = torch.compiler.set_stance("force_eager")
    else:
        from torch import _dynamo

        stance = _dynamo.config.patch(disable=True)
    return stance  # type: ignore[no-any-return]
