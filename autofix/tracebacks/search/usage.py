"""What the failing program may run where no chain of calls shows it, to go by imports and names."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property

from autofix.index.facts import Facts, dotted
from autofix.index.project import Index
from autofix.index.scopes import File, last_name
from autofix.index.users import module_name
from autofix.tracebacks.search import names
from autofix.tracebacks.slicing.syntax import without_gradients
from autofix.tracebacks.slicing.values import Definition, Site

# Code that runs names the definition, or has its name in a string; the program picks classes by
# name and imports its file; it loads files by name; none of these.
NAMED, CONFIGURED, PICKABLE, LOADABLE, UNUSED = 0.45, 0.4, 0.15, 0.1, 0.01
_MAX_CALLERS_UP = 3
_UNPICKLES = ("torch.load", "pickle.load", "torch.hub.load")
TopLevel = tuple[str, str]
"""The path and name of a class or function. The name is empty for a file's other statements."""


class Usage:
    def __init__(self, index: Index, scripts: set[str], called: set[TopLevel]) -> None:
        """`scripts` are the files of the frames."""
        self._index, self._scripts, self._called = index, scripts, called
        self._facts_of = cache(lambda statement: Facts([statement]))
        self.facts = cache(lambda path: Facts.joined(map(self._facts_of, self._body(path))))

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

    def _body(self, path: str) -> list[ast.stmt]:
        tree = self._index.tree(path)
        return tree.body if tree else []

    @cached_property
    def imported(self) -> set[str]:
        """The project's files that have run, taken generously."""
        starts = {*self._scripts, *(path for path, _ in self._called)}
        found = set(filter(self._index.project.owns, starts))
        pending = list(found)
        for importer in pending:
            new = set(self._imported_by(importer)) - found
            found |= new
            pending += new
        return found

    def _imported_by(self, path: str) -> Iterator[str]:
        """Scripts change `sys.path`, so a name that does not resolve may be any module of it."""
        for name, level in set(_imports(self.facts(path))):
            if namesakes := self._modules.get(name.rpartition(".")[2]):
                resolve = self._index.imports.resolve
                if found := resolve(path, name, level):
                    yield from (each for each in namesakes if each == found)
                elif not resolve(path, name.partition(".")[0], level):
                    yield from namesakes

    @cached_property
    def _modules(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for path in self._index.project.files:
            found[module_name(path)].append(path)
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


def _imports(facts: Facts) -> Iterator[tuple[str, int]]:
    """Each dotted name that may be a module, and the packages above it, with its leading dots."""
    whole = [(name.name, 0) for each in facts.every(ast.Import) for name in each.names]
    for each in facts.every(ast.ImportFrom):
        whole += [(f"{each.module or ''}.{name.name}", each.level) for name in each.names]
    for name, level in whole:
        parts = list(filter(None, name.split(".")))
        yield from ((".".join(parts[:n]), level) for n in range(1, len(parts) + 1))


def is_inference_only(file: File, function: str, within: tuple[str, ...] = ()) -> bool:
    """It is named like inference or loading, or its file calls it only from such code."""
    if function in ("", "__init__") or function in within:
        return function in within
    if names.INFERENCE_NAME.search(function) or names.LOADS_DATA.search(function):
        return True
    callers = [Site(file, each) for each in file.calls if last_name(each.func) == function]
    if not callers or names.TRAINS.search(function) or len(within) > _MAX_CALLERS_UP:
        return False
    return all(
        without_gradients(each) or is_inference_only(file, each.scope.name, (*within, function))
        for each in callers
    )
