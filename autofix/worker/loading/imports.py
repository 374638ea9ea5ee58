"""Find the project's own file that an import means, and what binds each of a file's names."""

from __future__ import annotations

import ast
import os
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import PathFinder

from autofix.portable.protocol import Text
from autofix.portable.syntax.paths import bound_by, uses_of, variables
from autofix.portable.syntax.trees import DEFINITIONS, header
from autofix.portable.syntax.uses import call_of, callee_name, root_name, targets

STAR_IMPORTS = "*"
_NEVER_THE_PROJECTS = ("torch", "numpy")


class Finder:
    """`texts` are laid over the files on disk."""

    def __init__(self, root: str, texts: Mapping[str, Text]) -> None:
        self.root = root
        self.texts = texts
        self._found: dict[tuple[str, str, int], str | None] = {}

    def source(self, path: str) -> str | bytes:
        """Empty for a package that is only a folder."""
        if path in self.texts:
            return self.texts[path].code
        if not os.path.isfile(path):
            return ""
        with open(path, "rb") as file:
            return file.read()

    def resolve(self, importer: str, name: str, level: int = 0) -> str | None:
        """The module's file or folder. None if it is not the project's."""
        key = os.path.dirname(importer), name, level
        if key not in self._found:
            self._found[key] = self._resolve(*key)
        return self._found[key]

    def submodule(self, package: str, name: str) -> str | None:
        folder, file = os.path.split(package)
        if file.endswith(".py") and file != "__init__.py":
            return None
        return self._find(folder if file == "__init__.py" else package, [name])

    def may_define(self, path: str, name: str) -> bool:
        """A look at the text, which spares parsing every module behind a chain of `import *`."""
        source = self.source(path)
        data = source if isinstance(source, bytes) else source.encode(errors="replace")
        return name.encode() in data or b"import *" in data

    def _resolve(self, folder: str, name: str, level: int) -> str | None:
        parts = name.split(".") if name else []
        if level:
            for _ in range(level - 1):
                folder = os.path.dirname(folder)
            return self._find(folder, parts)
        if parts[0] in _NEVER_THE_PROJECTS:
            return None
        bases = self._search_path(folder)
        if _is_standard(parts[0]):
            # Only a script's own folder comes before the standard library.
            bases = [] if self._is_package(folder) else [folder]
        found = [path for path in (self._find(base, parts) for base in bases) if path]
        files = [path for path in found if path.endswith(".py")]
        if files or not found:
            return next(iter(files), None)
        # A folder of data can have the name of an installed package.
        return None if PathFinder.find_spec(parts[0]) else found[0]

    def _search_path(self, folder: str) -> list[str]:
        """The folders above the importer that are not packages, then those that are."""
        above = [folder]
        while folder.startswith(self.root + os.sep):
            folder = os.path.dirname(folder)
            above.append(folder)
        sources = [os.path.join(each, "src") for each in above]
        return [*sorted(above, key=self._is_package), *sources]

    def _find(self, base: str, parts: list[str]) -> str | None:
        stem = os.path.join(base, *parts)
        for path in (os.path.join(stem, "__init__.py"), *[stem + ".py"] * bool(parts)):
            if path in self.texts or os.path.isfile(path):
                return path
        return stem if os.path.isdir(stem) else None

    def _is_package(self, folder: str) -> bool:
        return os.path.isfile(os.path.join(folder, "__init__.py"))


def _is_standard(name: str) -> bool:
    library = sysconfig.get_path("stdlib")
    return name in sys.builtin_module_names or PathFinder.find_spec(name, [library]) is not None


def bindings_of(
    body: list[ast.stmt], fallbacks: bool = False, lasting_only: bool = False
) -> dict[str, list[ast.stmt]]:
    """For each name, the statements that bind it or add to it.

    Those of the main branch of an `if` or `try` have the last word, or else its `fallbacks`.
    `lasting_only` leaves out variables, which a running script has to set before it reads them.
    """
    found: dict[str, list[ast.stmt]] = {}
    for statement in _flattened(body, fallbacks):
        if isinstance(statement, DEFINITIONS):
            found[statement.name] = [statement]
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                if alias.name == STAR_IMPORTS:
                    found.setdefault(STAR_IMPORTS, []).append(statement)
                else:
                    found[bound_by(alias)] = [statement]
        elif not lasting_only:
            for name in found.keys() & _altered(statement):
                if isinstance(found[name][0], (ast.Assign, ast.AnnAssign)):
                    found[name].append(statement)
            found.update({n.id: [statement] for n in targets(statement) if isinstance(n, ast.Name)})
    return found


def _altered(statement: ast.stmt) -> set[str]:
    call = call_of(statement)
    if call and callee_name(call) in ("add_argument", "set_defaults"):
        return {root_name(call)}
    return variables(uses_of(*header(statement)).alters)


def _flattened(body: list[ast.stmt], fallbacks: bool) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.If):
            main, other = statement.body, statement.orelse
        elif isinstance(statement, ast.Try):
            main = statement.body + statement.orelse
            other = [each for handler in statement.handlers for each in handler.body]
        elif isinstance(statement, ast.With):
            main, other = statement.body, []
        else:
            yield statement
            continue
        yield from _flattened(main + other if fallbacks else other + main, fallbacks)
