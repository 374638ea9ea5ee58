"""Find and parse the modules that a project imports. Nothing is ever run."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import islice

from autofix.analysis.domain.scopes import Module
from autofix.analysis.domain.values import External, Package, Value
from autofix.analysis.execution.config_files import as_python
from autofix.analysis.execution.loaded import LoadedModules
from autofix.analysis.execution.registries import Candidates, classes_named, entered_as
from autofix.index.closure import reachable
from autofix.index.imports import Imports
from autofix.index.project import ParsedFiles
from autofix.source.discovery import is_config
from autofix.source.file import SourceError, SourceFile
from autofix.source.project import Project

# Among a task's inputs, this stands for all files of the project.
EVERY_FILE = "*"


class Modules:
    skips_work = True
    """The tests also run without skipping, and expect the same findings and fixes."""

    def __init__(self, project: Project, parsed: ParsedFiles | None = None) -> None:
        self.project = project
        self.parsed = parsed
        self.touched: set[str] = set()
        self._loaded = LoadedModules()
        self._imports: dict[str, set[str]] = defaultdict(set)
        self._importer = ""
        self._candidates: Candidates | None = None
        self._paths = Imports(project)

    def begin(self, path: str) -> Module:
        """Load the next file to analyse. Trees that the caller keeps are its own to free."""
        self.touched = set()
        if self.parsed is None:
            self._loaded.make_room()
        return self.load(path)

    def collecting(self) -> AbstractContextManager[None]:
        """Frees the values of an entry point that runs within."""
        return self._loaded.collecting() if self.parsed is None else nullcontext()

    def finish(self, path: str) -> set[str]:
        """The files that its analysis read."""
        inputs = self._inputs()
        if self.parsed is None:
            self._loaded.finish(path, inputs)
        return inputs

    def close(self) -> ParsedFiles:
        """The trees that are still in memory."""
        self._loaded.close()
        modules = self._loaded.by_path.values()
        return {each.path: (each.source.text, each.tree) for each in modules}

    def _inputs(self) -> set[str]:
        """The files read since `begin`, with those that their evaluated names came from."""
        return set(reachable(self.touched, lambda path: self._imports.get(path, ())))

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

    def load(self, path: str) -> Module:
        self._touch(path)
        module = self._loaded.by_path.get(path)
        if module is None:
            project, is_data = self.project, is_config(path)
            source = as_python(path, project.data(path)) if is_data else project.read(path)
            owned = not is_data and project.owns(path)
            module = self._module(source, owned)
            self._loaded.add(module)
        return module

    def _module(self, source: SourceFile, owned: bool) -> Module:
        if self.parsed is None:
            return Module(source, owned, source.parse())
        if self.parsed.get(source.path, ("", None))[0] != source.text or not source.text:
            self.parsed[source.path] = source.text, source.parse()
        return Module(source, owned, self.parsed[source.path][1])

    def try_load(self, path: str) -> Module | None:
        self._loaded.note_import(path, self._importer)
        try:
            return self.load(path) if path.endswith(".py") or is_config(path) else None
        except SourceError:
            return None

    def resolve(self, importer: str, name: str, level: int = 0) -> Value:
        """The module that `importer` means by a dotted name."""
        found = self._paths.resolve(importer, name, level)
        return Package(found) if found else External(name or "?")

    def submodule(self, package: Package, name: str) -> Package | None:
        found = self._paths.submodule(package.path, name)
        return Package(found) if found else None

    def registered(self, key: str, or_any_class: bool = False) -> tuple[Package, str] | None:
        """The file and name behind a key, unless two definitions share it."""
        self._candidates = self._candidates or Candidates(self.project)
        self._touch(EVERY_FILE)
        searches = [(self._candidates.entering, entered_as)]
        searches += [(self._candidates.defining, classes_named)] * or_any_class
        for paths, names_in in searches:
            modules = filter(None, map(self.try_load, paths.get(key, ())))
            matches = (
                (each.path, name) for each in modules for name in names_in(key, each.tree.body)
            )
            if len(found := list(islice(matches, 2))) == 1:
                return Package(found[0][0]), found[0][1]
        return None

    def config_named(self, importer: str, name: str) -> str | None:
        """The file that a relative path means, from the nearest folder that it could start in."""
        for base in self._paths.project_path(os.path.dirname(importer)):
            self._touch(path := os.path.normpath(os.path.join(base, name)))
            if self.project.owns(path) and self._paths.is_file(path):
                return path
        found = [each for each in self.project.configs if each.endswith(os.sep + name)]
        return found[0] if len(found) == 1 else None

    def may_define(self, package: Package, name: str) -> bool:
        """A look at the text, which spares parsing every module behind a chain of `import *`."""
        self._touch(package.path)
        return self.project.words.may_provide(package.path, name)
