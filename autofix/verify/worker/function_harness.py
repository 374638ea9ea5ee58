"""Run one function around a hazard, on generated arguments."""

from __future__ import annotations

import inspect
import json
import re
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

from autofix.verify.protocol import Frame, Job, Scope
from autofix.verify.worker import guesses
from autofix.verify.worker.harness import BEFORE, Harness, make_loader, spanning_depth
from autofix.verify.worker.loader import Loader
from autofix.verify.worker.results import ARGUMENT
from autofix.verify.worker.runtime import Key, Steering
from autofix.verify.worker.session import Session
from autofix.verify.worker.usage import LIST, uses_in

MAX_FRAMES = 3


class FunctionHarness(Harness):
    """One function or method, on generated arguments, in an object built from its class."""

    def __init__(
        self,
        job: Job,
        loaders: list[Loader],
        call: Frame,
        drops: bool,
        seen_sizes: bool = False,
        by_usage: bool = False,
    ) -> None:
        super().__init__(job, loaders)
        self.call = call
        self.rate = guesses.DROPOUT_RATE * drops
        known = json.loads(call.constructor)
        self.known = {n: v for n, v in known.items() if seen_sizes or type(v) is not int}
        self.shapes: list[guesses.Shape] = []
        self.built = False
        self.uses: dict[str, str] = {}
        self.constructor_uses: dict[str, str] = {}
        if by_usage:
            self.uses = uses_in(call.path, job.before[call.path].code, call.function)
            if call.owner is not None and call.owner[0] in job.before:
                code = job.before[call.owner[0]].code
                self.constructor_uses = uses_in(call.owner[0], code, call.owner[1] + ".__init__")

    def scope(self, plan: Steering) -> Scope:
        simplified = self.loaders[BEFORE].simplified
        return "function" if plan.is_faithful and not simplified else "slice"

    def is_faithful(self, plan: Steering) -> bool:
        is_root = self.call == self.job.write[0] and self.call.function.endswith(".forward")
        return is_root and self.scope(plan) == "function" and not self.job.branches

    def execute(self, version: int, plan: Steering, session: Session) -> None:
        loader, call = self.loaders[version], self.call
        observed, name = loader.runtime.observed, call.function.rpartition(".")[2]
        function = _member(loader.module(call.path), call.function)
        if call.owner is not None:
            instance = self._build(_member(loader.module(call.owner[0]), call.owner[1]))
            observed.append(("self", instance))
            self.shapes = self.shapes or guesses.shapes_for(instance)
            if name == "__init__":
                return
            is_plain = isinstance(function, types.FunctionType)
            function = types.MethodType(function, instance) if is_plain else function
        self.built = True
        arguments = dict(self._arguments(function, plan))
        signature = inspect.signature(function).parameters.values()
        takes_many = any(each.kind is each.VAR_POSITIONAL for each in list(signature)[:1])
        inputs = [guesses.tensor(plan.shape) for _ in range(2 * takes_many)]
        observed.append(("the result", function(*inputs, **arguments)))
        arguments["*"] = inputs
        if self.job.arguments_matter:
            observed += [(f"{ARGUMENT} `{name}`", value) for name, value in arguments.items()]

    def _arguments(self, function: Callable[..., Any], plan: Steering) -> Iterator[tuple[str, Any]]:
        for position, (parameter, annotation) in enumerate(guesses.parameters(function)):
            name = parameter.name
            annotation = annotation or self.uses.get(name, "")
            if guesses.RATE.match(name) and (name != "p" or position):
                yield name, self.rate
            elif parameter.default is parameter.empty:
                yield name, self._with_rate(guesses.argument(name, annotation, plan.shape))
            elif parameter.default is None and (not position or self._is_tested(plan, name)):
                required = annotation.replace("None", "").replace("Optional", "")
                yield name, guesses.argument(name, required, plan.shape)

    def _with_rate(self, value: Any) -> Any:
        return guesses.AnySettings(self.rate) if type(value) is guesses.AnySettings else value

    def _is_tested(self, plan: Steering, name: str) -> bool:
        """An optional argument is given when the way to the hazard asks for it."""
        return any(
            f"{name} is {'not ' * outcome}None" in _line(self.job, *key)
            for key, outcome in plan.forced.items()
        )

    def _build(self, kind: Any) -> Any:
        arguments: dict[str, Any] = {}
        for parameter, annotation in guesses.parameters(kind):
            name = parameter.name
            is_list = self.constructor_uses.get(name) == LIST
            if guesses.RATE.match(name) and not isinstance(parameter.default, bool):
                arguments[name] = self.rate
            elif name in self.known:
                arguments[name] = self.known[name]
            elif parameter.default is parameter.empty or (
                is_list and _is_empty_list(parameter.default)
            ):
                annotation = annotation or LIST * is_list
                arguments[name] = self._with_rate(guesses.setting(name, annotation))
        instance = kind.__new__(kind)
        if isinstance(instance, torch.nn.Module):
            # In case the constructor's own call of its base has to be left out.
            torch.nn.Module.__init__(instance)
            vars(instance).update(
                {k: v for k, v in arguments.items() if type(v) is guesses.AnySettings}
            )
        # Weights that are left for a checkpoint to fill would differ from run to run.
        with mock.patch.object(torch, "empty", _filled):
            instance.__init__(**arguments)
        return instance


def _line(job: Job, path: str, line: int) -> str:
    text = job.before.get(path)
    if text is None or line not in text.lines:
        return ""
    return re.split(r"\r\n|\n|\r", text.code)[text.lines.index(line)]


def _is_empty_list(default: object) -> bool:
    return isinstance(default, (list, tuple)) and not default


def _filled(*size: Any, **options: Any) -> torch.Tensor:
    made = torch.zeros(*size, **options)
    if made.is_floating_point():
        made.detach().normal_(std=0.3)
    return made


def _member(module: types.ModuleType, qualified: str) -> Any:
    found: Any = module
    for name in qualified.split("."):
        found = getattr(found, name)
    return found


def function_attempts(
    job: Job, steerings: list[dict[Key, bool]]
) -> Iterator[tuple[Harness, Steering]]:
    loaders = [make_loader(job, texts) for texts in (job.before, job.after)]
    spanning = reversed(job.write[: spanning_depth(job)])
    calls = [c for c in spanning if c.function and "<" not in c.function and c.path in job.before]
    # Dropout makes a copy, which hides some hazards. Others need it, being its own write.
    drops = any("drop" in _line(job, path, line).lower() for path, line in job.changed)
    functions = [FunctionHarness(job, loaders, call, drops) for call in calls[:MAX_FRAMES]]
    for call in calls[:1]:
        functions.append(FunctionHarness(job, loaders, call, not drops))
        functions += [FunctionHarness(job, loaders, call, drops, True)] * (call.constructor != "{}")
    for call in calls[:MAX_FRAMES]:
        informed = FunctionHarness(job, loaders, call, drops, by_usage=True)
        functions += [informed] * bool(informed.uses or LIST in informed.constructor_uses.values())
    for forgiving in (False, True):
        for harness in functions:
            for steering in steerings[forgiving and len(steerings) > 1 :]:
                for shape in _shapes(harness, forgiving):
                    yield harness, Steering(shape, steering, set(), forgiving)


def _shapes(harness: FunctionHarness, forgiving: bool) -> Iterator[guesses.Shape]:
    """The first attempt shows whether the object can be built at all, and what its layers take."""
    yield guesses.SHAPES[0]
    if harness.built or forgiving:
        yield from list(dict.fromkeys([guesses.SHAPES[0], *harness.shapes, *guesses.SHAPES]))[1:]
