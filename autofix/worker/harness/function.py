"""Run one function around a hazard, on generated arguments."""

from __future__ import annotations

import inspect
import itertools
import types
from contextlib import suppress

from autofix.portable.comparing.values import ARGUMENT, RESULT
from autofix.portable.protocol import BEFORE, Frame, Job, Scope
from autofix.worker.harness import builder, layers
from autofix.worker.harness.base import Harness
from autofix.worker.harness.loading import WriteLoader
from autofix.worker.runtime.plan import Plan
from autofix.worker.session.session import Session
from autofix.worker.stubs import guesses

MAX_YIELDED = 4


class FunctionHarness(Harness):
    """One function or method, in an object built from its class."""

    def __init__(self, job: Job, loaders: list[WriteLoader], frame: Frame) -> None:
        super().__init__(job, loaders)
        self.frame = frame
        self.shapes: list[guesses.Shape] = []
        """What the object's first layers take, once it has been built."""

    def scope(self, plan: Plan) -> Scope:
        simplified = self.loaders[BEFORE].simplified
        return "function" if plan.is_faithful and not simplified else "slice"

    def is_faithful(self, plan: Plan) -> bool:
        is_root = self.frame == self.job.write[0] and self.frame.function.endswith(".forward")
        is_forced = bool(self.job.branches or plan.settings)
        return is_root and self.scope(plan) == "function" and not is_forced

    def has_wrapper(self, plan: Plan) -> bool:
        """Whether a decorator still stands between the harness and the function."""
        with suppress(Exception):  # The run has met the same error.
            function = self.loaders[BEFORE].member(self.frame.path, self.frame.function)
            return hasattr(function, "__wrapped__") and not plan.bare
        return False

    def execute(self, version: int, plan: Plan, session: Session) -> None:
        with layers.adapting(plan):
            for frame in (self.frame, *plan.also):
                self._call(self.loaders[version], frame, plan)

    def _call(self, loader: WriteLoader, frame: Frame, plan: Plan) -> None:
        observed = loader.runtime.observed
        function, instance = builder.function_of(loader, frame, plan)
        if instance is not None:
            observed.append(("self", instance))
            if plan.is_searching and frame is self.frame:
                self.shapes = guesses.shapes_for(instance)
            if frame.function.endswith(".__init__"):
                return
        arguments = dict(builder.arguments_for(loader, frame, function, plan))
        if plan.twice and frame is self.frame:
            first = function(**arguments)
            is_several = isinstance(first, (tuple, list)) and len(first) > 1
            observed.append(("the first result", first[:-1] if is_several else first))
            names = filter(guesses.STATE.fullmatch, inspect.signature(function).parameters)
            arguments.update(dict.fromkeys(itertools.islice(names, is_several), first[-1]))
        signature = inspect.signature(function).parameters.values()
        takes_many = any(each.kind is each.VAR_POSITIONAL for each in list(signature)[:1])
        inputs = [plan.tensor(plan.shape) for _ in range(2 * takes_many)]
        if builder.is_backward(frame):  # What it overwrites is missed by the next pass.
            observed.append(("the first backward pass", function(**arguments)))
        result = function(*inputs, **arguments)
        if isinstance(result, types.GeneratorType):
            result = list(itertools.islice(result, MAX_YIELDED))
        observed.append((RESULT, result))
        arguments["*"] = inputs
        observed += [(f"{ARGUMENT} `{name}`", value) for name, value in arguments.items()]
