"""Load a project's definitions one at a time, as they are needed. Only a script is run whole."""

from __future__ import annotations

import ast
import builtins
import os
import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from typing import Any, Dict

import torch

from autofix.portable.recording.names import stack
from autofix.portable.syntax.paths import bound_by
from autofix.portable.syntax.trees import NewerSyntax, definition_named, parse
from autofix.worker.loading.imports import STAR_IMPORTS, Finder, bindings_of


class Loader(ABC):
    """One version of a project. `hooks` are the names that its instrumented code uses."""

    def __init__(self, finder: Finder, hooks: Mapping[str, object]) -> None:
        self.finder, self.hooks = finder, hooks
        self.simplified = False  # A definition was loaded without all that stands around it.
        self.trees: dict[str, ast.Module] = {}
        """By path, those that take the place of a file's own."""
        self.modules: dict[str, LazyModule] = {}

    @abstractmethod
    def run(self, path: str, statement: ast.stmt, namespace: dict[str, Any]) -> None:
        """Instrument and run a statement of the top level."""

    def foreign(self, name: str, fromlist: Sequence[str]) -> Any:
        """As `__import__` gives it, a module that is not the project's."""
        return builtins.__import__(name, fromlist=fromlist)

    def undefined(self, name: str, error: Exception) -> Any:
        """The value of a global that could not be loaded."""
        raise error

    def reset(self) -> None:
        """Forget every value that a run can have changed, which includes classes and functions."""
        self.modules.pop("__main__", None)
        for module in self.modules.values():
            module.forget()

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

    def tree(self, path: str) -> ast.Module:
        try:
            return self.trees.get(path) or parse(path, self.finder.source(path))
        except NewerSyntax as error:
            if path in self.finder.texts:
                raise
            raise ImportError(str(error)) from None

    def module(self, path: str) -> LazyModule:
        if path not in self.modules:
            self.modules[path] = LazyModule(self, path, False)
        return self.modules[path]

    def run_script(self, path: str, code: types.CodeType) -> None:
        self.modules["__main__"] = script = LazyModule(self, path, True)
        with _ByName(self, path).installed():
            exec(code, vars(script))

    def imported(self, importer: str, name: str, fromlist: Sequence[str], level: int = 0) -> Any:
        """As `__import__` gives it."""
        is_own = self.finder.resolve(importer, name, level)
        found = is_own and self.finder.resolve(
            importer, name if fromlist else name.partition(".")[0], level
        )
        return self.module(found) if found else self.foreign(name, fromlist)

    def submodule(self, path: str, name: str) -> LazyModule | None:
        found = self.finder.submodule(path, name)
        return self.module(found) if found else None


class _ByName:
    """Lets `importlib`, and whatever builds on it, find the project's modules as a script would."""

    def __init__(self, loader: Loader, script: str) -> None:
        self._loader, self._script = loader, script
        self._names: list[str] = []

    @contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.append(self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self._names:
                sys.modules.pop(name, None)

    def find_spec(self, name: str, *details: Any) -> ModuleSpec | None:
        path = self._loader.finder.resolve(self._script, name)
        own: Any = self
        return ModuleSpec(name, own, origin=path, is_package=True) if path else None

    def create_module(self, spec: ModuleSpec) -> LazyModule:
        self._names.append(spec.name)
        return self._loader.module(str(spec.origin))

    def exec_module(self, module: LazyModule) -> None:
        pass


class _Builtins(Dict[str, Any]):
    """Replaces `__builtins__`, which Python asks for every name that is not yet defined."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        super().__init__()
        self._find = find

    def __missing__(self, name: str) -> Any:
        return self._find(name)


class LazyModule(types.ModuleType):
    # Kept outside `__dict__`, which is the user's namespace.
    __slots__ = ("_bindings", "_loader", "_loading", "_path", "_stateful")

    def __init__(self, loader: Loader, path: str, as_main: bool) -> None:
        stem = os.path.splitext(os.path.basename(path))[0]
        super().__init__("__main__" if as_main else f"autofix_verified_{stem}")
        self._loader, self._path = loader, path
        self._bindings = bindings_of(loader.tree(path).body, lasting_only=as_main)
        self._loading: set[str] = set()
        self._stateful: set[str] = set()
        lookup = _Builtins(self._find)
        plain = (n for n in vars(builtins) if n not in self._bindings and not n.startswith("_"))
        lookup.update({name: getattr(builtins, name) for name in plain})
        lookup.update(loader.hooks, __import__=self._import)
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
        try:
            return self._define(name)
        except (KeyError, AttributeError, ImportError) as error:
            return self._loader.undefined(name, error)

    def _define(self, name: str) -> Any:
        if name in self._loading or name.startswith("__") or self._is_ahead(name):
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

    def _is_ahead(self, name: str) -> bool:
        """A running script has yet to come to the definition."""
        if self.__name__ != "__main__" or name not in self._bindings:
            return False
        lines = [n.f_lineno for n in stack() if n.f_globals is vars(self)]
        return bool(lines) and lines[-1] < self._bindings[name][0].lineno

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
        else:
            self._stateful.add(name)
            self._loader.run(self._path, statement, vars(self))

    def _imported(self, statement: ast.Import | ast.ImportFrom, name: str) -> Any:
        alias = next(a for a in statement.names if bound_by(a) == name)
        if isinstance(statement, ast.Import):
            return self._import(alias.name, fromlist=["__name__"] * bool(alias.asname))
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
                source = self._import(star.module or "", fromlist=["__name__"], level=star.level)
                may_define = isinstance(source, types.ModuleType)  # A stub has every name.
                if isinstance(source, LazyModule):
                    may_define = self._loader.finder.may_define(source._path, name)
                if may_define and hasattr(source, name):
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
        return self._loader.imported(self._path, name, fromlist or (), level)
