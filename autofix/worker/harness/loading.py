"""Load the code around a write. A definition that cannot be loaded as it is gets simplified."""

from __future__ import annotations

import ast
import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from autofix.portable.syntax.trees import RUNTIME, filled, words
from autofix.worker.loading.for_writes import WriteInstrumenter
from autofix.worker.loading.imports import Finder
from autofix.worker.loading.instrument import compiled
from autofix.worker.loading.loader import Loader
from autofix.worker.runtime.hooks import Runtime
from autofix.worker.stubs.objects import Base
from autofix.worker.syntax.route import Route

_OR_ELSE = "__or_else_of_autofix__"
_KEPT_DECORATORS = ("staticmethod", "classmethod", "property", "dataclass", "no_grad", "setter")


class WriteLoader(Loader):
    def __init__(
        self, finder: Finder, instrumenters: Mapping[str, WriteInstrumenter], route: Route
    ) -> None:
        self.instrumenters, self.runtime = instrumenters, Runtime(route)
        super().__init__(finder, {RUNTIME: self.runtime, _OR_ELSE: _or_else})
        self._lenient: set[ast.stmt] = set()
        self._code: dict[tuple[ast.stmt, bool], Any] = {}

    def run(self, path: str, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        try:
            exec(self._compiled(path, statement), namespace)
        except Exception:
            if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                raise
            self.simplified = True
            self._lenient.add(statement)
            exec(self._compiled(path, statement), namespace)

    def variables(self) -> Iterator[tuple[str, Any]]:
        """The globals of every file. A tensor that only a script's top level names is dead."""
        for key, module in self.modules.items():
            nodes = ast.walk(self.tree(module.__file__ or "")) if key == "__main__" else ()
            shared = {name for each in nodes if isinstance(each, ast.Global) for name in each.names}
            for name, value in list(vars(module).items()):
                is_dead = key == "__main__" and torch.is_tensor(value) and name not in shared
                if not name.startswith("__") and not is_dead:
                    yield f"{key}:{name}", value

    def _compiled(self, path: str, statement: ast.stmt) -> Any:
        route, instrumenter = self.runtime.route, self.instrumenters.get(path)
        known, is_lenient = (
            self._code if instrumenter else route.compiled,
            statement in self._lenient,
        )
        if (statement, is_lenient) not in known:
            # In any other file, only constructors may have stubs.
            every_line = range(1, sys.maxsize)
            own = instrumenter or WriteInstrumenter(path, every_line, set(), set(), route)
            body = own.definition(_lenient(statement) if is_lenient else statement)
            known[statement, is_lenient] = compiled(path, body)
        return known[statement, is_lenient]


def _or_else(compute: Callable[[], Any], kind: str) -> Any:
    """A base class or a default that may need what is not installed."""
    try:
        return compute()
    except Exception:
        return {"base": Base, "mixin": type("Mixin", (), {})}.get(kind)


def _lenient(original: Any) -> Any:
    """The definition without what may fail to load around it."""

    def guarded(node: Any, kind: str) -> Any:
        code = f"{_OR_ELSE}(lambda: OWN, {kind!r})"
        return node and filled(code, node, OWN=node).value

    if not isinstance(original, (ast.FunctionDef, ast.ClassDef)):
        return filled("try: OWN\nexcept Exception: pass", original, OWN=[original])
    statement: Any = copy.copy(original)
    decorators = original.decorator_list
    statement.decorator_list = [d for d in decorators if words(d).intersection(_KEPT_DECORATORS)]
    if isinstance(original, ast.FunctionDef):
        statement.args = copy.copy(original.args)
        statement.args.defaults = [guarded(each, "default") for each in original.args.defaults]
        statement.args.kw_defaults = [guarded(d, "default") for d in original.args.kw_defaults]
    else:
        statement.bases = [
            guarded(b, "mixin" if n else "base") for n, b in enumerate(original.bases)
        ]
        statement.keywords, statement.body = [], [_lenient(each) for each in original.body]
    return statement
