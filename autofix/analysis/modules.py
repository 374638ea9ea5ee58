"""Find and parse the modules that a project imports. Nothing is ever run."""

import ast
import gc
import glob
import os
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

from autofix.analysis.config_files import as_python
from autofix.analysis.limits import KEPT_TEXT, MAX_LOADED_TEXT, NEIGHBOURS
from autofix.analysis.registries import Index, registered
from autofix.analysis.scopes import Module
from autofix.analysis.values import External, Package, Value
from autofix.source.discovery import is_config
from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project

# Their operations are described by the table or by hand, not by their source.
_KNOWN_BY_NAME = frozenset({"torch", "numpy", "einops", *sys.stdlib_module_names})
_IMPORTS_TORCH = re.compile(rb"^\s*(?:import|from) torch\b", re.MULTILINE)


# Trees by path, which outlive a `Modules` so that an edit to one file does not parse the rest.
ParsedFiles = dict[str, tuple[str, ast.Module]]


class Modules:
    skips_work = True
    """The tests also run without skipping, and expect the same findings and fixes."""

    def __init__(self, project: Project, parsed: ParsedFiles | None = None) -> None:
        self.project = project
        self.parsed = parsed
        self.loaded: dict[str, Module] = {}
        self.touched: set[str] = set()
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._importer = ""
        self._imported: set[str] = set()
        self._size = 0
        self._registered: tuple[Index, Index] | None = None
        self._has_frozen = False
        self._finished: deque[str] = deque()
        self._exists: dict[str, bool] = {}
        self._search_paths: dict[str, list[str]] = {}
        self._installed: dict[str, str | None] = {}

    def begin(self) -> None:
        self.touched = set()
        if self._size > MAX_LOADED_TEXT:
            self.clear()
            self._has_frozen = False
            gc.collect()

    def clear(self) -> None:
        """Let go of every file, once memory has begun to matter."""
        if self._size >= KEPT_TEXT:
            for path in list(self.loaded):
                self._unload(path)
            self._imported.clear()
        if self._has_frozen:
            gc.unfreeze()

    def inputs(self) -> set[str]:
        """The files read since `begin`, with those that their evaluated names came from."""
        found, pending = set(self.touched), list(self.touched)
        while pending:
            for path in self._imports.get(pending.pop(), set()) - found:
                found.add(path)
                pending.append(path)
        return found

    @contextmanager
    def on_behalf_of(self, module: Module) -> Iterator[None]:
        """A name is evaluated once, so later users must learn what it depended on."""
        outer, self._importer = self._importer, module.path
        try:
            yield
        finally:
            self._importer = outer

    def _touch(self, path: str) -> None:
        self.touched.add(path)
        if self._importer:
            self._imports[self._importer].add(path)

    def release(self, path: str) -> None:
        """Let go of a file that nothing imports, once its neighbours have had the chance to."""
        self._finished.append(path)
        if len(self._finished) > NEIGHBOURS:
            path = self._finished.popleft()
            if path in self.loaded and path not in self._imported and self._size >= KEPT_TEXT:
                self._unload(path)

    def _unload(self, path: str) -> None:
        module = self.loaded.pop(path)
        self._size -= len(module.source.text)
        # Values that refer to one another would keep the tree until a collector had walked it.
        if self.parsed is None:
            _empty(module.tree.body)
        module.scope.slots.clear()
        module.source = SourceFile(path, "")
        module.scope.bindings, module.tree = None, ast.Module([], [])

    def load(self, path: str) -> Module:
        self._touch(path)
        module = self.loaded.get(path)
        if module is None:
            project, is_data = self.project, is_config(path)
            source = as_python(path, project.data(path)) if is_data else project.read(path)
            owned = not is_data and project.owns(path)
            module = self.loaded[path] = Module(source, self._tree(source), owned)
            self._size += len(source.text)
        return module

    def _tree(self, source: SourceFile) -> ast.Module:
        if self.parsed is None and self._size >= KEPT_TEXT:
            # Recent garbage is cheap to collect, and a frozen tree is never walked.
            if self._has_frozen:
                gc.collect(0)
            tree = source.parse()
            gc.freeze()
            self._has_frozen = True
            return tree
        if self.parsed is None:
            return source.parse()
        if self.parsed.get(source.path, ("", None))[0] != source.text or not source.text:
            self.parsed[source.path] = source.text, source.parse()
        return self.parsed[source.path][1]

    def try_load(self, path: str) -> Module | None:
        self._imported.add(path)
        try:
            return self.load(path) if path.endswith(".py") or is_config(path) else None
        except SourceError:
            return None

    def resolve(self, importer: str, name: str, level: int = 0) -> Value:
        """The module that `importer` means by a dotted name."""
        parts = name.split(".") if name else []
        folder = os.path.dirname(importer)
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            found = self._find(folder, parts)
        elif parts[0] in ("torch", "numpy", "einops"):
            found = None
        else:
            candidates = (self._find(base, parts) for base in self._search_path(folder, parts[0]))
            found = next(filter(None, candidates), None)
        return Package(found) if found else External(name or "?")

    def submodule(self, package: Package, name: str) -> Package | None:
        folder, file = os.path.split(package.path)
        if file.endswith(".py") and file != "__init__.py":
            return None
        found = self._find(folder if file == "__init__.py" else package.path, [name])
        return Package(found) if found else None

    def registered(self, key: str, or_any_class: bool = False) -> tuple[Package, str] | None:
        if self._registered is None:
            self._registered = registered(self.project)
        self._touch_all()
        entered, classes = self._registered
        found = entered.get(key) or (classes.get(key) if or_any_class else None)
        return (Package(found[0]), found[1]) if found else None

    def _touch_all(self) -> None:
        self.touched.update(self.project.files)
        if self._importer:
            self._imports[self._importer].update(self.project.files)

    def config_named(self, importer: str, name: str) -> str | None:
        """The file that a relative path means, from the nearest folder that it could start in."""
        for base in self._project_path(os.path.dirname(importer)):
            self._touch(path := os.path.normpath(os.path.join(base, name)))
            if self.project.owns(path) and self._is_file(path):
                return path
        found = [each for each in self.project.configs if each.endswith(os.sep + name)]
        return found[0] if len(found) == 1 else None

    def may_define(self, package: Package, name: str) -> bool:
        """A look at the text, which spares parsing every module behind a chain of `import *`."""
        self._touch(package.path)
        try:
            data = self.project.data(package.path)
        except SourceError:
            return False
        return name.encode() in data or b"import *" in data

    def _search_path(self, folder: str, top: str) -> list[str]:
        if folder not in self._search_paths:
            self._search_paths[folder] = self._project_path(folder)
        bases = self._search_paths[folder]
        if top in _KNOWN_BY_NAME:
            # Only a script's own folder comes before the standard library.
            return [] if self._is_file(os.path.join(folder, "__init__.py")) else [folder]
        if any(self._find(base, [top], namespaces=False) for base in bases):
            return bases
        return [*bases, *filter(None, [self._installed_base(top) or self._own_base(top)])]

    def _project_path(self, folder: str) -> list[str]:
        """The folders above the importer that are not packages, then those that are."""
        root, above = self.project.root, []
        while folder.startswith(root) and folder != os.path.dirname(folder):
            above.append(folder)
            folder = os.path.dirname(folder)
        above.sort(key=lambda each: self._is_file(os.path.join(each, "__init__.py")))
        return [*above, *(os.path.join(each, "src") for each in above)]

    def _own_base(self, top: str) -> str | None:
        """Where the project keeps its one package or module of that name, off the usual paths."""
        return self._top_level.get(top)

    @cached_property
    def _top_level(self) -> dict[str, str | None]:
        files, found = set(self.project.files), dict[str, str | None]()
        for path in files:
            stem = path.removesuffix(os.sep + "__init__.py").removesuffix(".py")
            base, name = os.path.split(stem)
            if os.path.join(base, "__init__.py") not in files:
                found[name] = None if name in found else base
        return found

    def _installed_base(self, top: str) -> str | None:
        """Where a package is installed, if it builds on torch."""
        if top not in self._installed:
            paths = self.project.environment.paths
            bases = (base for base in paths if self._find(base, [top], False))
            base = next(bases, None)
            self._installed[top] = base if base and _uses_torch(os.path.join(base, top)) else None
        return self._installed[top]

    def _find(self, base: str, parts: list[str], namespaces: bool = True) -> str | None:
        stem = os.path.join(base, *parts)
        for path in (os.path.join(stem, "__init__.py"), *[stem + ".py"] * bool(parts)):
            if self._is_file(path):
                return path
        return stem if namespaces and os.path.isdir(stem) else None

    def _is_file(self, path: str) -> bool:
        if path not in self._exists:
            self._exists[path] = self.project.exists(path)
        return self._exists[path]


def _empty(body: list[ast.stmt]) -> None:
    for statement in body:
        if type(statement) is ast.ClassDef:
            _empty(statement.body)
        elif type(statement) is ast.FunctionDef:
            statement.body.clear()
    body.clear()


def _uses_torch(stem: str) -> bool:
    stem = glob.escape(stem)
    for pattern in (stem + ".py", os.path.join(stem, "*.py"), os.path.join(stem, "*", "*.py")):
        for path in sorted(glob.glob(pattern))[:40]:
            try:
                with open(path, "rb") as file:
                    if _IMPORTS_TORCH.search(file.read(4096)):
                        return True
            except OSError:
                continue
    return False
