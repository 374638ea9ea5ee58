"""Load a project's definitions one at a time, as they are needed. No file is ever run whole."""

from __future__ import annotations

import ast
import builtins
import copy
import importlib
import os
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Dict

import torch

from autofix.portable.protocol import Text
from autofix.portable.syntax.trees import (
    RUNTIME,
    NewerSyntax,
    definition_named,
    filled,
    parse,
    words,
)
from autofix.portable.syntax.uses import bound_by
from autofix.worker.loading.for_writes import WriteInstrumenter
from autofix.worker.loading.imports import STAR_IMPORTS, Finder, bindings_of
from autofix.worker.loading.instrument import compiled
from autofix.worker.runtime.hooks import Runtime
from autofix.worker.stubs.objects import Base
from autofix.worker.syntax.route import Route


class Builtins(Dict[str, Any]):
    """Replaces `__builtins__`, which Python asks for every name that is not yet defined."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        super().__init__()
        self._find = find

    def __missing__(self, name: str) -> Any:
        return self._find(name)


class Loader:
    """One version of a project."""

    def __init__(
        self,
        root: str,
        texts: Mapping[str, Text],
        instrumenters: Mapping[str, WriteInstrumenter],
        route: Route,
    ) -> None:
        self.finder = Finder(root, {path: text.code for path, text in texts.items()})
        self.instrumenters = instrumenters
        self.runtime = Runtime(route)
        self.simplified = False  # A base class or decorator could not be loaded, and was left out.
        self.lenient: set[ast.stmt] = set()  # The definitions that needed that.
        self._modules: dict[str, LazyModule] = {}
        self._trees: dict[str, ast.Module] = {}
        self._code: dict[tuple[ast.stmt, bool], types.CodeType] = {}

    def reset(self) -> None:
        """Forget every value that a run can have changed, which includes classes and functions."""
        self._modules.pop("__main__", None)
        for module in self._modules.values():
            module.forget()

    def loaded(self) -> list[tuple[str, LazyModule]]:
        return [(module._path, module) for module in self._modules.values()]

    def member(self, path: str, qualified: str) -> Any:
        """One that a function or a loop defines is taken out, without the variables around it."""
        found: Any = self.module(path)
        outer, _, inner = qualified.rpartition(".<locals>.")
        names = inner.split(".")
        if outer or names[0] not in found._bindings:
            statement = definition_named(self.tree(path), f"{outer}.{names[0]}")
            if statement is not None:
                self.simplified = True
                found._run(statement, names[0])
        for name in names:
            found = getattr(found, name)
        return found

    def replace_tree(self, path: str, tree: ast.Module) -> None:
        self._trees[path] = tree

    def tree(self, path: str) -> ast.Module:
        if path in self._trees:
            return self._trees[path]
        try:
            return parse(path, self.finder.source(path))
        except NewerSyntax as error:
            if path in self.finder.texts:
                raise
            raise ImportError(str(error)) from None

    def module(self, path: str, as_main: bool = False) -> LazyModule:
        key = "__main__" if as_main else path
        if key not in self._modules:
            self._modules[key] = LazyModule(self, path, as_main)
        return self._modules[key]

    def code(self, path: str, statement: ast.stmt, lenient: bool) -> types.CodeType:
        route, instrumenter = self.runtime.route, self.instrumenters.get(path)
        known = self._code if instrumenter else route.compiled
        if (statement, lenient) not in known:
            # In any other file, only constructors may have stubs.
            own = instrumenter or WriteInstrumenter(
                path, range(1, sys.maxsize), set(), set(), route
            )
            body = own.definition(_lenient(statement) if lenient else statement)
            known[statement, lenient] = compiled(path, body)
        code: types.CodeType = known[statement, lenient]
        return code

    def resolve(self, importer: str, name: str, level: int = 0) -> Any:
        found = self.finder.resolve(importer, name, level)
        return self.module(found) if found else importlib.import_module(name)

    def submodule(self, path: str, name: str) -> LazyModule | None:
        found = self.finder.submodule(path, name)
        return self.module(found) if found else None

    def is_foreign(self, importer: str, name: str, level: int) -> bool:
        return self.finder.resolve(importer, name, level) is None

    def or_else(self, compute: Callable[[], Any], kind: str) -> Any:
        """A base class, decorator or default that may need what is not installed."""
        self.simplified = True
        try:
            value = compute()
        except Exception:
            return {"base": Base, "mixin": type("Mixin", (), {})}.get(kind)
        return value


_KEPT_DECORATORS = ("staticmethod", "classmethod", "property", "dataclass", "no_grad", "setter")


def _lenient(original: Any) -> Any:
    """The definition without what may fail to load around it."""

    def guarded(node: Any, kind: str) -> Any:
        code = f"__loader_of_autofix__.or_else(lambda: OWN, {kind!r})"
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


class LazyModule(types.ModuleType):
    # Kept outside `__dict__`, which is the user's namespace.
    __slots__ = ("_bindings", "_loader", "_loading", "_path", "_stateful")

    def __init__(self, loader: Loader, path: str, as_main: bool) -> None:
        stem = os.path.splitext(os.path.basename(path))[0]
        super().__init__("__main__" if as_main else f"autofix_verified_{stem}")
        self._loader, self._path = loader, path
        self._bindings = bindings_of(loader.tree(path).body)
        self._loading: set[str] = set()
        self._stateful: set[str] = set()
        lookup = Builtins(self._find)
        plain = (n for n in vars(builtins) if n not in self._bindings and not n.startswith("_"))
        lookup.update({name: getattr(builtins, name) for name in plain})
        lookup.update({RUNTIME: loader.runtime, "__import__": self._import})
        lookup["__loader_of_autofix__"] = loader
        vars(self).update(__builtins__=lookup, __file__=path)
        if not as_main:
            sys.modules[self.__name__] = self  # `dataclass` looks a class's module up.

    def forget(self) -> None:
        for name in self._stateful:
            vars(self).pop(name, None)
        self._stateful.clear()

    def __getattr__(self, name: str) -> Any:
        found = None if name in self._bindings else self._loader.submodule(self._path, name)
        try:
            return found or self._define(name)
        except KeyError:
            raise AttributeError(f"{os.path.basename(self._path)} has no `{name}`") from None

    def _find(self, name: str) -> Any:
        if name not in self._bindings and hasattr(builtins, name):
            return getattr(builtins, name)
        return self._define(name)

    def _define(self, name: str) -> Any:
        if name in self._loading or name.startswith("__"):
            raise KeyError(name)
        self._loading.add(name)
        # What is loaded along the way must not shift the random numbers of this run alone.
        state = torch.default_generator.get_state()
        try:
            if name in self._bindings:
                self._bind(name)
            else:
                self._from_stars(name)
        finally:
            torch.default_generator.set_state(state)
            self._loading.discard(name)
        return vars(self)[name]

    def _bind(self, name: str) -> None:
        try:
            for statement in self._bindings[name]:
                self._run(statement, name)
        except Exception:
            others = bindings_of(self._loader.tree(self._path).body, fallbacks=True)[name]
            if others == self._bindings[name]:
                raise
            self._bindings[name] = others
            self._bind(name)

    def _run(self, statement: ast.stmt, name: str) -> None:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            vars(self)[name] = self._imported(statement, name)
            return
        self._stateful.add(name)
        try:
            is_lenient = statement in self._loader.lenient
            exec(self._loader.code(self._path, statement, is_lenient), vars(self))
        except Exception:
            if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
                raise
            self._loader.simplified = True
            self._loader.lenient.add(statement)
            exec(self._loader.code(self._path, statement, True), vars(self))

    def _imported(self, statement: ast.Import | ast.ImportFrom, name: str) -> Any:
        alias = next(a for a in statement.names if bound_by(a) == name)
        if isinstance(statement, ast.Import):
            whole = self._loader.resolve(self._path, alias.name)
            return whole if alias.asname else self._loader.resolve(self._path, name)
        source = self._import(statement.module or "", fromlist=[alias.name], level=statement.level)
        if source is self:
            return self._loader.submodule(self._path, alias.name)
        value = getattr(source, alias.name)
        if isinstance(source, LazyModule) and alias.name in source._stateful:
            self._stateful.add(name)
        return value

    def _from_stars(self, name: str) -> None:
        for star in reversed(self._bindings.get(STAR_IMPORTS, [])):
            if isinstance(star, ast.ImportFrom):
                source = self._loader.resolve(self._path, star.module or "", star.level)
                lazy = isinstance(source, LazyModule)
                if (not lazy or self._loader.finder.may_define(source._path, name)) and hasattr(
                    source, name
                ):
                    vars(self)[name] = getattr(source, name)
                    self._stateful.add(name)
                    return

    def _import(
        self,
        name: str,
        globals: object = None,
        locals: object = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> Any:
        if not level and self._loader.is_foreign(self._path, name, level):
            return builtins.__import__(name, fromlist=fromlist or ())
        return self._loader.resolve(self._path, name if fromlist else name.partition(".")[0], level)
