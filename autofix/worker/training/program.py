"""One run of one version: its modules, its imports, and the call that starts it."""

from __future__ import annotations

import builtins
import importlib
import inspect
import json
import os
import sys
import types
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from typing import Any, Sequence

import torch

from autofix.portable.protocol import Frame, Job
from autofix.portable.syntax.trees import RUNTIME
from autofix.portable.training.comparison import SNAPSHOT, Runner
from autofix.portable.training.record import Setup
from autofix.portable.training.recorder import Recorder
from autofix.worker.budget import RUN_STEPS, budget
from autofix.worker.loading.for_loops import OPERATIONS, instrumented
from autofix.worker.loading.imports import Finder
from autofix.worker.loading.loader import Builtins
from autofix.worker.recording.examples import Example
from autofix.worker.stubs.stub import facts
from autofix.worker.training import guesses
from autofix.worker.training.flow import Flow
from autofix.worker.training.operations import Operations
from autofix.worker.training.plan import Finished, LoopPlan, Stopped, Trace
from autofix.worker.training.stub_operations import StubOperations


class Runs:
    """Of both versions. Each is made once."""

    def __init__(self, job: Job) -> None:
        self._finders = [
            Finder(job.root, {path: text.code for path, text in texts.items()})
            for texts in (job.before, job.after)
        ]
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
    recorder = Recorder(replace(setup, counts_paths=plan.stubs or plan.counts_paths))
    flow = Flow(plan, recorder)
    with Example(plan.seed).started(), recorder.recording(), ExitStack() as stack:
        try:
            _Program(finder, flow, stack).start(plan.entry)
        except (SystemExit, Finished):
            pass
        except (Exception, Stopped) as error:
            text = str(error).partition("\n")[0][:200]
            described = text if isinstance(error, Stopped) else f"{type(error).__name__}: {text}"
            recorder.record.error = recorder.record.error or described
        flow.settle()
        recorder.finish()
    return flow.trace


class _Program:
    def __init__(self, finder: Finder, flow: Flow, cleanup: ExitStack) -> None:
        self._finder, self._flow, self._cleanup = finder, flow, cleanup
        self._operations = (StubOperations if flow.plan.stubs else Operations)(flow)
        self._modules: dict[str, types.ModuleType] = {}
        self._inert: dict[str, Any] = {}

    def start(self, entry: Frame) -> None:
        if not entry.function:
            self._module(entry.path, "__main__")
            return
        operations = self._operations
        *classes, name = entry.function.split(".")
        owner: Any = self._module(entry.path)
        if classes:
            path, kind = entry.owner or (entry.path, ".".join(classes))
            owner = self._module(path)
            for part in kind.split("."):
                owner = getattr(owner, part)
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

    def _module(self, path: str, name: str = "") -> types.ModuleType:
        key = name or path
        if key in self._modules:
            return self._modules[key]
        module = types.ModuleType(name or f"autofix_trained_{len(self._modules)}")
        self._modules[key] = module
        scope: Builtins = Builtins(lambda each: scope.setdefault(each, self._undefined(each)))
        scope.update({**vars(builtins), RUNTIME: self._flow, OPERATIONS: self._operations})
        scope["__import__"] = lambda *args, **kwargs: self._import(path, *args, **kwargs)
        vars(module).update(
            __builtins__=scope, __file__=path, __getattr__=lambda each: self._member(path, each)
        )
        if not name:
            sys.modules[module.__name__] = module  # `dataclass` looks a class's module up.
            self._cleanup.callback(sys.modules.pop, module.__name__, None)
        noise = self._operations.noise
        site, noise.site = noise.site, ()
        try:
            exec(instrumented(path, self._finder.source(path)), vars(module))
        finally:
            noise.site = site
        return module

    def _undefined(self, name: str) -> Any:
        if not self._inert:  # Else it may come from an `import *` of what is inert.
            if not self._flow.plan.stubs:
                raise KeyError(name)
        self._flow.trace.undefined.add(name)
        return self._operations.name(name)

    def _member(self, path: str, name: str) -> Any:
        found = None if name.startswith("__") else self._finder.submodule(path, name)
        if found is None:
            raise AttributeError(f"{os.path.basename(path)} has no `{name}`")
        return self._module(found)

    def _import(
        self,
        importer: str,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        top = name.partition(".")[0]
        path = self._finder.resolve(importer, name if fromlist else top, level)
        if path is not None and len(self._modules) < guesses.MAX_MODULES:
            return self._module(path)
        is_real = top in guesses.PURE_MODULES or top == "torch"
        is_real |= top in guesses.ARRAY_MODULES and not self._flow.plan.stubs
        if is_real and not level and not guesses.EXTERNAL_TORCH.match(name):
            return importlib.__import__(name, fromlist=fromlist or ())
        if top == "torch" and not fromlist and not level:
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
