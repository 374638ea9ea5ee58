"""What every way of running the code around a hazard has in common."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from autofix.verify.protocol import Frame, Job, Scope, Text, shared_depth
from autofix.verify.worker import builder, guesses
from autofix.verify.worker.examples import Example
from autofix.verify.worker.instrument import Instrumenter
from autofix.verify.worker.loader import Loader
from autofix.verify.worker.results import Results, flattened
from autofix.verify.worker.route import Route
from autofix.verify.worker.runtime import Steering
from autofix.verify.worker.session import Session

BEFORE, AFTER = 0, 1


def lines_in(path: str, job: Job, *stacks: tuple[Frame, ...]) -> set[int]:
    on_stacks = {call.line for stack in stacks for call in stack if call.path == path}
    return on_stacks | {line for file, line in job.changed if file == path}


def make_loader(job: Job, texts: Mapping[str, Text]) -> Loader:
    route = Route(job)
    instrumenters = {
        path: Instrumenter(
            path, text.lines, lines_in(path, job, job.write), route.lines(path), route
        )
        for path, text in texts.items()
    }
    loader = Loader(job.root, texts, instrumenters, route)
    loader.runtime.resolve = partial(builder.callee, loader)
    return loader


class Harness(ABC):
    def __init__(self, job: Job, loaders: list[Loader]) -> None:
        self.job = job
        self.loaders = loaders

    @abstractmethod
    def scope(self, plan: Steering) -> Scope: ...

    @abstractmethod
    def execute(self, version: int, plan: Steering, session: Session) -> None:
        """Run the code, and leave its results in the runtime's `observed`."""

    def is_faithful(self, plan: Steering) -> bool:
        """Whether the code ran as the analysis read it, so that a clean run proves it wrong."""
        return plan.is_faithful

    def ran_changes(self, results: Results) -> bool:
        """An added import is looked up when it is used, and never run as a line."""
        for path, line in self.job.changed:
            text = self.job.after[path]
            code = re.split(r"\r\n?|\n", text.code)
            lines = [own.strip() for own, old in zip(code, text.lines) if old == line]
            inert = all(not each or each.startswith(("#", "import ", "from ")) for each in lines)
            if not inert and (path, line) not in results.ran:
                return False
        return True

    def run(
        self, version: int, plan: Steering, example: Example, as_oracle: bool, deadline: float
    ) -> Results:
        loader, results = self.loaders[version], Results()
        session = Session(example, as_oracle, self.job.updates_leaf, deadline)
        loader.reset()
        loader.runtime.begin(plan, session)
        try:
            with session.running():
                self.execute(version, plan, session)
                if self.job.builds_only:
                    loader.runtime.observed += _sequential_outputs(loader.runtime.observed)
                found = [pair for each in loader.runtime.observed for pair in flattened(*each)]
                if not session.losses:
                    _backpropagate([value for _, value in found], example)
                    session.losses.clear()
        except (Exception, SystemExit) as error:
            results.error, found = error, []
        results.ran, results.spoiled = loader.runtime.ran, session.spoiled.count
        for label, value in [*(("the loss", each) for each in session.losses), *found]:
            results.values[_unique(label, results.values)] = value
        names = {id(value): label for label, value in found}
        for position, leaf in enumerate(session.leaves.values(), 1):
            label = names.get(id(leaf)) or f"tensor {position} of shape {tuple(leaf.shape)}"
            if not torch.nn.parameter.is_lazy(leaf):
                results.gradients[_unique(label, results.gradients)] = leaf.grad
        return results


def _sequential_outputs(observed: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Of each outermost `Sequential` among the results, on the first input that it takes."""
    outputs, pending = [], [each for each in observed if isinstance(each[1], torch.nn.Module)]
    while pending:
        label, module = pending.pop()
        if not isinstance(module, torch.nn.Sequential):
            pending += [(f"`{name}`", child) for name, child in module.named_children()]
            continue
        for shape in (*guesses.shapes_for(module), *guesses.SHAPES):
            with suppress(RuntimeError, ValueError, IndexError):
                outputs.append((f"the output of {label}", module(guesses.tensor(shape))))
                break
    return outputs


def _unique(label: str, taken: Mapping[str, Any]) -> str:
    return f"{label} ({len(taken)})" if label in taken else label


def _backpropagate(values: list[Any], example: Example) -> None:
    """Under a random cotangent: a plain sum would hide errors behind `softmax` and the like."""
    outputs = [each for each in values if isinstance(each, torch.Tensor) and each.grad_fn]
    generator = torch.Generator().manual_seed(example.seed)
    cotangents = [torch.rand(o.shape, generator=generator).sub(0.4).to(o.dtype) for o in outputs]
    if outputs:
        torch.autograd.backward(outputs, cotangents)


def spanning_depth(job: Job) -> int:
    """How many frames the write's stack shares with the save's."""
    return shared_depth(job.write, job.saves[0]) if job.saves else len(job.write)
