"""Run the slice of a script that leads to a hazard."""

from __future__ import annotations

import ast
import builtins
import types

from autofix.portable.protocol import BEFORE, Job, Scope
from autofix.portable.syntax.trees import definition_named, parse_anew
from autofix.portable.syntax.uses import imports
from autofix.worker.harness import slicer
from autofix.worker.harness.base import Harness, lines_in, make_loaders, spanning_depth
from autofix.worker.harness.optional import OPTIONAL, OptionalStatements
from autofix.worker.loading.instrument import compiled
from autofix.worker.runtime.plan import Plan
from autofix.worker.session.examples import Example
from autofix.worker.session.results import Results
from autofix.worker.session.session import Session

_LIGHT_PACKAGES = frozenset(
    "torch numpy einops tqdm collections contextlib copy dataclasses functools itertools json "
    "math operator os random statistics time types typing".split()
)


class ScriptHarness(Harness):
    """The statements of a script that lead to the hazard, with its own sizes and its own loss."""

    makes_its_inputs = False

    def __init__(self, job: Job) -> None:
        super().__init__(job, make_loaders(job))
        self.path = job.write[0].path
        self._code: list[types.CodeType] = []
        self._optional = OptionalStatements()
        self._learned_for: Plan | None = None
        drivers = dict.fromkeys([(self.path, ""), *((c.path, c.function) for c in job.backward)])
        paths = {path for path, _ in drivers if path in job.before}
        for path in paths:
            trees = [parse_anew(path, loader.finder.source(path)) for loader in self.loaders]
            for function in sorted((f for p, f in drivers if p == path), reverse=True):
                self._cut(path, function, trees)
            for loader, tree in zip(self.loaders, trees):
                if path == self.path:
                    self._code.append(compiled(path, loader.instrumenters[path].block(tree.body)))
                else:
                    loader.trees[path] = tree

    def _cut(self, path: str, function: str, trees: list[ast.Module]) -> None:
        job = self.job
        anchors = lines_in(path, job, job.write, job.backward, *job.saves)
        anchors |= {job.origin[1]} if job.origin and job.origin[0] == path else set()
        loader = self.loaders[BEFORE]
        every = imports(loader.tree(path))
        outside = [n for n in every if not loader.finder.resolve(path, n.module, n.level)]
        foreign = {each.name for each in outside}
        heavy = {each.name for each in outside if each.package not in _LIGHT_PACKAGES}
        found = [definition_named(each, function) for each in trees]
        found = [None if isinstance(each, ast.ClassDef) else each for each in found]
        scopes = [(s, v[path].lines) for s, v in zip(found, (job.before, job.after)) if s]
        kept = set().union(*(slicer.needed_lines(s, n, anchors, foreign) for s, n in scopes))
        how = slicer.Slice(
            kept,
            set().union(*(slicer.optional_lines(s, n, kept, foreign) for s, n in scopes)),
            set().union(*(slicer.unsafe_lines(s, n, kept, heavy) for s, n in scopes)),
            set(),
        )
        if not function and scopes:
            first = min(lines_in(path, job, job.write), default=0)
            how.results = set.intersection(*(slicer.results_of(s, n, first) for s, n in scopes))
        for scope, lines in scopes:
            slicer.cut(path, scope, lines, how)

    def scope(self, plan: Plan) -> Scope:
        return "function" if plan.is_faithful and spanning_depth(self.job) > 1 else "slice"

    def run(self, version: int, plan: Plan, example: Example, with_copies: bool) -> Results:
        if self._learned_for is not plan:
            self._learned_for, self._optional = plan, OptionalStatements()
            if super().run(BEFORE, plan, example, True).error is not None:
                self._optional.is_off = True
            self._optional.is_learning = False
        return super().run(version, plan, example, with_copies)

    def execute(self, version: int, plan: Plan, session: Session) -> None:
        setattr(builtins, OPTIONAL, self._optional)
        self.loaders[version].run_script(self.path, self._code[version])
