"""What the failing program may run where no chain of calls shows it, to go by imports and names."""

import ast
import os
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from autofix.index.facts import Facts, dotted
from autofix.index.project import Index, module_name
from autofix.tracebacks.program import shared_ending
from autofix.tracebacks.search import names
from autofix.tracebacks.slicing.values import Definition

# Code that runs names the definition, or has its name in a string; the program picks classes by
# name and imports its file; it loads files by name; none of these.
NAMED, CONFIGURED, PICKABLE, LOADABLE, UNUSED = 0.45, 0.4, 0.15, 0.1, 0.01
_UNPICKLES = ("torch.load", "pickle.load", "torch.hub.load")
TopLevel = tuple[str, str]
"""The path and name of a class or function. The name is empty for a file's other statements."""


class Usage:
    def __init__(self, index: Index, scripts: set[str], called: set[TopLevel]) -> None:
        """`scripts` are the files of the frames."""
        self._index, self._scripts, self._called = index, scripts, called
        self._files: dict[str, Facts] = {}
        self._statements: dict[ast.stmt, Facts] = {}

    def weight(self, path: str, definition: str, function: str) -> float:
        """Of a function within a top-level definition."""
        is_imported = path in self.imported
        is_called = function in (definition, "__init__") or names.TRAINS.search(function)
        is_named = is_called or function in self._words or function in self.facts(path).attributes
        factor = 1.0 if is_named else 0.2
        if (path, definition) in self._used:
            return factor * NAMED
        if not (self._picks_by_name if is_imported else self.loads_by_name):
            return UNUSED * is_imported
        if not self._keys.isdisjoint((definition.lower(), module_name(path).lower())):
            return factor * CONFIGURED
        return factor * (PICKABLE if is_imported else LOADABLE)

    def facts(self, path: str) -> Facts:
        if path not in self._files:
            self._files[path] = Facts.joined(map(self._facts_of, self._body(path)))
        return self._files[path]

    def _facts_of(self, statement: ast.stmt) -> Facts:
        if statement not in self._statements:
            self._statements[statement] = Facts([statement])
        return self._statements[statement]

    def _body(self, path: str) -> list[ast.stmt]:
        tree = self._index.tree(path)
        return tree.body if tree else []

    @cached_property
    def imported(self) -> set[str]:
        """The project's files that have run, taken generously."""
        modules = defaultdict(list)
        for path in self._index.project.files:
            modules[module_name(path)].append(path)
        starts = {*self._scripts, *(path for path, _ in self._called)}
        found = set(filter(self._index.project.owns, starts))
        pending = list(found)
        for importer in pending:
            for parts in _imports(self.facts(importer)):
                new = set(_closest(modules.get(parts[-1], []), parts, importer)) - found
                found |= new
                pending += new
        return found

    @cached_property
    def _used(self) -> dict[TopLevel, list[Facts]]:
        """What has run, the definitions that it names, and those that these name in turn."""
        definitions, renamed = defaultdict(list), defaultdict(set)
        pending: list[tuple[str, ast.stmt]] = []
        for path in self.imported:
            for each in self._body(path):
                is_defined = isinstance(each, Definition | ast.ClassDef)
                if is_defined and (path, name := getattr(each, "name", "")) not in self._called:
                    definitions[name].append((path, each))
                elif isinstance(each, ast.ImportFrom):
                    for alias in each.names:
                        renamed[alias.asname or alias.name].add(alias.name)
                elif path in self._scripts or not isinstance(each, ast.If):  # Nor `__main__`.
                    pending.append((path, each))
        found = defaultdict(list)
        for path, statement in pending:
            found[path, getattr(statement, "name", "")].append(facts := self._facts_of(statement))
            for word in facts.names | facts.attributes:
                for name in renamed.get(word, {word}):
                    pending += definitions.pop(name, ())
        return dict(found)

    @cached_property
    def used_code(self) -> Facts:
        return Facts.joined(facts for each in self._used.values() for facts in each)

    @cached_property
    def _words(self) -> set[str]:
        return self.used_code.names | self.used_code.attributes

    @cached_property
    def _keys(self) -> set[str]:
        return {word.lower() for word in self.used_code.keys}

    @cached_property
    def _picks_by_name(self) -> bool:
        registers = any(self.facts(path).has(names.REGISTERS) for path in self.imported)
        return registers or self.loads_by_name or not names.PICKS_BY_NAME.isdisjoint(self._words)

    @cached_property
    def loads_by_name(self) -> bool:
        """A file that does not parse may import anything too."""
        return (
            not names.LOADS_BY_NAME.isdisjoint(self._words)
            or any(dotted(each.func) in _UNPICKLES for each in self.used_code.calls_to("load"))
            or not all(map(self._index.tree, self.imported))
        )


def _imports(facts: Facts) -> Iterator[list[str]]:
    """Each dotted name that may be a module, and the packages above it."""
    whole = [name.name for each in facts.every(ast.Import) for name in each.names]
    whole += [
        f"{e.module or ''}.{name.name}" for e in facts.every(ast.ImportFrom) for name in e.names
    ]
    for name in whole:
        parts = list(filter(None, name.split(".")))
        yield from (parts[:n] for n in range(1, len(parts) + 1))


def _closest(paths: list[str], parts: list[str], importer: str) -> list[str]:
    """Of the modules of one name, those whose folders fit the dotted name, and then the nearest.

    Scripts change `sys.path`, so the usual rules would miss some.
    """

    def fit(path: str) -> tuple[int, int]:
        module = os.path.splitext(path)[0].removesuffix(os.sep + "__init__").split(os.sep)
        return shared_ending(module, parts), os.path.commonpath([path, importer]).count(os.sep)

    best = max(map(fit, paths), default=None)
    return [path for path in paths if fit(path) == best]
