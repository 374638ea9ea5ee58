"""Run the slice of a script that leads to a hazard."""

from __future__ import annotations

import ast
import copy
import types
from typing import Any

from autofix.verify.protocol import Job, Scope
from autofix.verify.worker import slicer
from autofix.verify.worker.harness import BEFORE, Harness, lines_in, make_loader, spanning_depth
from autofix.verify.worker.loader import Loader, compiled
from autofix.verify.worker.runtime import Steering
from autofix.verify.worker.session import Session


class ScriptHarness(Harness):
    """The statements of a script that lead to the hazard, with its own sizes and its own loss."""

    def __init__(self, job: Job) -> None:
        super().__init__(job, [make_loader(job, texts) for texts in (job.before, job.after)])
        self.path = job.write[0].path
        self._code: list[types.CodeType] = []
        drivers = dict.fromkeys([(self.path, ""), *((c.path, c.function) for c in job.backward)])
        paths = {path for path, _ in drivers if path in job.before}
        for path in paths:
            trees = [copy.deepcopy(loader.tree(path)) for loader in self.loaders]
            for function in sorted((f for p, f in drivers if p == path), reverse=True):
                self._cut(path, function, trees)
            for loader, tree in zip(self.loaders, trees):
                if path == self.path:
                    self._code.append(compiled(path, loader.instrumenters[path].block(tree.body)))
                else:
                    loader.replace_tree(path, tree)

    def _cut(self, path: str, function: str, trees: list[ast.Module]) -> None:
        job = self.job
        anchors = lines_in(path, job, job.write, job.backward, *job.saves)
        anchors |= {job.origin[1]} if job.origin and job.origin[0] == path else set()
        foreign = _foreign_names(self.loaders[BEFORE], path)
        scopes = [
            (_scope_named(t, function), v[path].lines)
            for t, v in zip(trees, (job.before, job.after))
        ]
        kept = set().union(*(slicer.needed_lines(s, n, anchors, foreign) for s, n in scopes if s))
        for scope, lines in scopes:
            if scope is not None:
                slicer.cut(scope, lines, kept, {c.line for c in job.write if c.path == path})

    def scope(self, plan: Steering) -> Scope:
        return "function" if plan.is_faithful and spanning_depth(self.job) > 1 else "slice"

    def execute(self, version: int, plan: Steering, session: Session) -> None:
        exec(self._code[version], vars(self.loaders[version].module(self.path, as_main=True)))


def _foreign_names(loader: Loader, path: str) -> set[str]:
    names = set()
    for node in ast.walk(loader.tree(path)):
        if isinstance(node, ast.Import):
            foreign = (a for a in node.names if loader.is_foreign(path, a.name, 0))
            names |= {alias.asname or alias.name.partition(".")[0] for alias in foreign}
        elif isinstance(node, ast.ImportFrom) and loader.is_foreign(
            path, node.module or "", node.level
        ):
            names |= {alias.asname or alias.name for alias in node.names}
    return names


def _scope_named(tree: ast.Module, qualified: str) -> slicer.Body | None:
    scope: Any = tree
    for name in filter(None, qualified.replace(".<locals>", "").split(".")):
        inner = slicer.statements(scope.body) if scope is not None else ()
        scope = next((each for each in inner if getattr(each, "name", None) == name), None)
    return scope if not isinstance(scope, ast.ClassDef) else None
