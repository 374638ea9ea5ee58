"""What every way of running the code around a hazard has in common."""

from __future__ import annotations

import os
import types
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from autofix.portable.comparing.record import Record
from autofix.portable.protocol import BEFORE, Frame, Job, Scope, shared_depth
from autofix.portable.syntax.outline import outline
from autofix.portable.syntax.trees import Place
from autofix.worker.budget import RUN_STEPS, budget
from autofix.worker.harness import builder
from autofix.worker.harness.loading import WriteLoader
from autofix.worker.harness.obstacles import USE_RUN
from autofix.worker.loading.for_writes import WriteInstrumenter
from autofix.worker.loading.imports import Finder
from autofix.worker.runtime.plan import Plan
from autofix.worker.session import readout
from autofix.worker.session.examples import Example
from autofix.worker.session.holders import watched_scopes
from autofix.worker.session.interception import unseen
from autofix.worker.session.results import Results
from autofix.worker.session.session import Session
from autofix.worker.stubs import guesses
from autofix.worker.syntax.route import Route


def lines_in(path: str, job: Job, *stacks: tuple[Frame, ...]) -> set[int]:
    on_stacks = {call.line for stack in stacks for call in stack if call.path == path}
    return on_stacks | {line for file, line in job.changed if file == path}


def make_loaders(job: Job) -> list[WriteLoader]:
    """One for each version."""
    route, loaders = Route(job), []
    for texts in (job.before, job.after):
        scopes, instrumenters = watched_scopes(job, texts), {}
        for path, text in texts.items():
            watched = lines_in(path, job, job.write) | {n for file, n in scopes if file == path}
            instrumenters[path] = WriteInstrumenter(
                path, text.lines, watched, route.lines(path), route
            )
        loaders.append(WriteLoader(Finder(job.root, texts), instrumenters, route))
        loaders[-1].runtime.resolve = partial(builder.callee, loaders[-1])
    return loaders


class Harness(ABC):
    makes_its_inputs = True
    """If so, it is unknown on which device they would be."""

    def __init__(self, job: Job, loaders: list[WriteLoader]) -> None:
        self.job = job
        self.loaders = loaders
        self._texts = job.before, job.after
        self._scopes = [watched_scopes(job, each) for each in self._texts]
        # As the last run of the original had them. The fixed code is read in the same places.
        self._globals: list[tuple[str, str]] = []
        self._outputs: list[str] = []
        self._volatile: set[str] = set()

    @abstractmethod
    def scope(self, plan: Plan) -> Scope: ...

    @abstractmethod
    def execute(self, version: int, plan: Plan, session: Session) -> None:
        """Run the code, and leave its results in the runtime's `observed`."""

    def is_faithful(self, plan: Plan) -> bool:
        """Whether the code ran as the analysis read it, so that a clean run proves it wrong."""
        return plan.is_faithful

    def unrun_change(self, ran: set[Place]) -> str | None:
        """An added import is looked up when it is used, and never run as a line."""
        for path, line in self.job.changed:
            text = self.job.after[path]
            rows = (text.lines[n - 1] for each in outline(path, text.code) for n in each.lines)
            if (path, line) not in ran and line in rows:
                place = f"{os.path.basename(path)}:{line}"
                return f"{place} is affected and did not run; {USE_RUN}"
        return None

    def is_repeatable(self, first: Results, second: Results) -> bool:
        """Plain numbers that are not, such as times, are left out from now on."""
        one, other = first.record, second.record
        for ours, theirs in ((one.results, other.results), (one.reads, other.reads)):
            for label, value in list(ours.items()):
                twin = theirs.get(label)
                if (
                    value is not None
                    and value.is_number
                    and (twin is None or twin.value != value.value)
                ):
                    self._volatile.add(label)
                    del ours[label]
        return first.difference(second) is None

    def run(self, version: int, plan: Plan, example: Example, with_copies: bool) -> Results:
        budget.spend(RUN_STEPS)
        loader = self.loaders[version]
        session = Session(example, with_copies, self._texts[version], self._scopes[version])
        loader.reset()
        loader.runtime.begin(plan, session)
        results = Results(
            session.recorder.record, facts=session.facts, intermediates=session.intermediates
        )
        is_reference = version == BEFORE and with_copies and not example.deleted
        try:
            with session.running():
                self.execute(version, plan, session)
                results.ran = loader.runtime.ran
                roots = [*loader.runtime.observed, *self._global_state(loader, is_reference)]
                roots += _sequential_outputs(roots) if self.job.builds_only else []
                self._read(session, roots, loader.variables(), results, is_reference)
        except (Exception, SystemExit) as error:
            results.record, results.error = Record(), error
        results.ran, results.invalidated = loader.runtime.ran, session.snapshots.invalidated
        return results

    def _read(
        self,
        session: Session,
        roots: list[tuple[str, Any]],
        variables: Iterable[tuple[str, Any]],
        results: Results,
        is_reference: bool,
    ) -> None:
        with unseen():
            readout.read_results(session, roots)
            readout.collect_reads(session, set(self.job.changed), results.ran)
        if is_reference:
            self._outputs = list(readout.outputs_of(results.record))
        if not session.passes:
            readout.backpropagate(session, self._outputs)
        with unseen():
            readout.read_weights(session)
            if session.example.keeps_intermediates:
                session.intermediates.note_variables(variables, session.snapshots.was_written)
        for label in self._volatile:
            results.record.results.pop(label, None)
            results.record.reads.pop(label, None)

    def _global_state(self, loader: WriteLoader, is_reference: bool) -> list[tuple[str, Any]]:
        """The globals that the original used, of every file but the script."""
        if is_reference:
            self._globals = [
                (path, name)
                for path, module in loader.modules.items()
                if path != "__main__"
                for name, value in vars(module).items()
                if not name.startswith("__") and not isinstance(value, types.ModuleType)
            ]
        found = []
        for path, name in sorted(self._globals):
            stem = os.path.splitext(os.path.basename(path))[0]
            with suppress(Exception):  # The fix has done away with it.
                found.append((f"`{stem}.{name}`", getattr(loader.module(path), name)))
        return found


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


def spanning_depth(job: Job) -> int:
    """How many frames the write's stack shares with the save's."""
    return shared_depth(job.write, job.saves[0]) if job.saves else len(job.write)
