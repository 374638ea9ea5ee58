"""One run of one version: what it imports, and the call that starts it."""

from __future__ import annotations

import ast
import inspect
import json
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Sequence

import torch

from autofix.portable.comparing.loops import SNAPSHOT, Runner
from autofix.portable.comparing.record import Setup
from autofix.portable.protocol import Frame, Job
from autofix.portable.recording.training import LoopRecorder
from autofix.portable.syntax.trees import RUNTIME
from autofix.worker.budget import RUN_STEPS, budget
from autofix.worker.loading.for_loops import OPERATIONS, instrumented
from autofix.worker.loading.imports import Finder
from autofix.worker.loading.loader import Loader
from autofix.worker.session.examples import Example
from autofix.worker.stubs.stub import facts
from autofix.worker.training import guesses
from autofix.worker.training.flow import LoopRuntime
from autofix.worker.training.operations import Operations
from autofix.worker.training.plan import Finished, LoopPlan, Stopped, Trace
from autofix.worker.training.stub_operations import StubOperations


class Runs:
    """Of both versions. Each is made once."""

    def __init__(self, job: Job) -> None:
        self._finders = [Finder(job.root, texts) for texts in (job.before, job.after)]
        self._traces: dict[tuple[int, LoopPlan, Setup], Trace] = {}

    def trace(self, version: int, plan: LoopPlan, setup: Setup = SNAPSHOT) -> Trace:
        key = version, plan, setup
        if key not in self._traces:
            with nullcontext() if plan.stubs else budget.until(guesses.REAL_SHARE):
                self._traces[key] = run(self._finders[version], plan, setup)
        return self._traces[key]

    def under(self, plan: LoopPlan) -> Runner:
        return lambda version, setup: self.trace(version, plan, setup).record


def run(finder: Finder, plan: LoopPlan, setup: Setup) -> Trace:
    budget.spend(RUN_STEPS)
    recorder = LoopRecorder(replace(setup, counts_paths=plan.stubs or plan.counts_paths))
    flow = LoopRuntime(plan, recorder)
    with Example(plan.seed).started(), recorder.recording():
        try:
            _Program(finder, flow).start(plan.entry)
        except (SystemExit, Finished):
            pass
        except (Exception, Stopped) as error:
            text = str(error).partition("\n")[0][:200]
            described = text if isinstance(error, Stopped) else f"{type(error).__name__}: {text}"
            recorder.record.error = recorder.record.error or described
        flow.settle()
        recorder.finish()
    return flow.trace


class _Program(Loader):
    def __init__(self, finder: Finder, flow: LoopRuntime) -> None:
        self._flow = flow
        self._operations = (StubOperations if flow.plan.stubs else Operations)(flow)
        self._inert: dict[str, Any] = {}
        self._undefined: dict[str, Any] = {}
        super().__init__(finder, {RUNTIME: flow, OPERATIONS: self._operations})

    def start(self, entry: Frame) -> None:
        if not entry.function:
            self.run_script(entry.path, instrumented(entry.path, *self.tree(entry.path).body))
            return
        operations = self._operations
        own_class, _, name = entry.function.rpartition(".")
        owner: Any = self.module(entry.path)
        if own_class:
            path, kind = entry.owner or (entry.path, own_class)
            owner = self.member(path, kind)
            given = {**self._arguments(owner.__init__, 1), **json.loads(entry.constructor)}
            owner = operations.call((0, 0, kind, False), owner, **given)
        function = getattr(owner, name)
        arguments = self._arguments(function)
        for number in self._flow.rounds(0, range(guesses.ROUNDS)):
            # A batch is new each time, where a model stays.
            fresh = {k: v[number] for k, v in arguments.items() if guesses.BATCH.fullmatch(k)}
            operations.call((0, 0, name, False), function, **{**arguments, **fresh})

    def _arguments(self, function: Any, skipped: int = 0) -> dict[str, Any]:
        """Stubs for those that have no default."""
        found = list(inspect.signature(function).parameters.values())[skipped:]
        named = (each for each in found if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
        return {p.name: self._operations.name(p.name) for p in named if p.default is p.empty}

    def run(self, path: str, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        """What it draws does not depend on who first needs it."""
        flow, noise = self._flow, self._operations.noise
        outer, noise.site = (noise.site, flow.statement), ()
        try:
            exec(instrumented(path, statement), namespace)
        finally:
            noise.site, flow.statement = outer

    def undefined(self, name: str, error: Exception) -> Any:
        if not self._inert and not self._flow.plan.stubs:  # Or an `import *` may have given it.
            raise error
        self._flow.trace.undefined.add(name)
        return self._undefined.setdefault(name, self._operations.name(name))

    def foreign(self, name: str, fromlist: Sequence[str]) -> Any:
        top = name.partition(".")[0]
        is_real = top in guesses.PURE_MODULES or top == "torch"
        is_real |= top in guesses.ARRAY_MODULES and not self._flow.plan.stubs
        if is_real and not guesses.EXTERNAL_TORCH.match(name):
            return super().foreign(name, fromlist)
        if top == "torch" and not fromlist:
            return torch
        if top not in self._inert:
            self._inert[top] = made = self._operations.name(top)
            if top in guesses.ARRAY_MODULES:
                made.random  # noqa: B018 - made first, so that it is not pure.
                facts(made).is_pure = True
        found = self._inert[top]
        for part in name.split(".")[1:] if fromlist else ():
            found = getattr(found, part)
        return found
