"""Choose the code that a question is answered from.

That is the write's file, the definitions that name something of it, those that name them, and so
on, and what a script does that may lead to a hook. All of that is taken to run. Other code is read
only as far as it is called. vicinity.py has a smaller extent.
"""

import ast
import os
from dataclasses import dataclass, field

from autofix.index.project import Index
from autofix.index.scopes import File, defined, last_name
from autofix.index.users import module_name, nearest_first
from autofix.ownership.callgraph.chains import call_chains_in
from autofix.ownership.callgraph.meddling import HOOK_NAMES
from autofix.ownership.callgraph.things import GLOBAL_HOOKS
from autofix.portable.syntax.trees import DEFINITIONS

# Lines of other files that are taken to run, and files that are parsed to find them. Users and
# hooks each have as many.
MAX_LINES = 1000
MAX_FILES = 16
# A project of no more lines is read whole.
SMALL_PROJECT = 3000
_IMPORTS = (ast.Import, ast.ImportFrom)
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "getmembers"})


@dataclass
class Extent:
    homes: list[File]
    statements: dict[ast.stmt, File] = field(default_factory=dict)
    """The top-level statements that are taken to run."""
    open: set[File] = field(default_factory=set)
    """The files that have other users too."""
    passed_on: dict[File, set[tuple[File, str]]] = field(default_factory=dict)
    """For each file, the globals of others that it imports, and that its users can import too."""
    is_library: bool = False
    hidden: set[ast.stmt] = field(default_factory=set)
    """The definitions of open files that have no other users."""
    meddlers: list[tuple[File, ast.AST]] = field(default_factory=list)
    """The nodes whose functions are read for what they may do to a model, without their callers."""
    unread_hooks: set[str] = field(default_factory=set)
    """The names by which code past the bounds registers one."""


def extent_around(index: Index, homes: list[File]) -> Extent:
    search = _Search(index, Extent(homes))
    for home in homes:
        search.extent.statements |= dict.fromkeys(home.tree.body, home)
        search.offer(home, {name for each in home.tree.body for name in defined(each)})
    search.follow_users()
    if index.is_smaller_than(SMALL_PROJECT):
        for file in filter(None, map(index.file, index.project.files)):
            search.extent.statements |= dict.fromkeys(file.tree.body, file)
    else:
        add_hooks(index, search.extent)
    return search.extent


def add_hooks(index: Index, extent: Extent) -> None:
    _Search(index, extent).add_hooks()


def is_script(index: Index, path: str) -> bool:
    is_outside = not index.imports.is_package(os.path.dirname(path))
    return is_outside or path in index.files_with("__main__")


class _Search:
    def __init__(self, index: Index, extent: Extent) -> None:
        self.index, self.extent = index, extent
        self._lines, self._parsed = MAX_LINES, {each.path for each in extent.homes}
        self._offered: dict[File, set[str]] = {}
        self._pending: list[File] = []

    def offer(self, file: File, names: set[str]) -> None:
        if not names <= self._offered.setdefault(file, set()):
            self._offered[file] |= names
            self._pending.append(file)

    def follow_users(self) -> None:
        for file in self._pending:
            names = set(self._offered[file])
            is_whole = self.index.is_whole(file.path)
            is_spent = len(self._parsed) >= MAX_FILES and file not in self.extent.homes
            is_whole &= not is_spent
            for path in () if is_spent else self.index.users.of_module(file.path, names):
                user = self._parse(path)
                is_whole &= user is not None and self._add_uses(user, file, names)
                is_whole &= user is not None and self.index.is_whole(path)
            if not is_whole or any(self.index.computed_imports(file.path)):
                self.extent.open.add(file)

    def add_hooks(self) -> None:
        """A script can change a model that it gets by a computed name. Any code can hook all."""
        index, extent = self.index, self.extent
        for script, node in call_chains_in(index).swapping_scripts():
            if not self._add(script, _script(script)):
                extent.meddlers.append((script, node))
        leading = call_chains_in(index).leading_to_hooks(by_methods=False)
        scripts = {each for each in index.project.files if is_script(index, each)}
        paths = {path for each in leading for path in index.files_with(each) if path in scripts}
        paths |= {path for each in GLOBAL_HOOKS for path in index.files_with(each)}
        for path in nearest_first(extent.homes[0].path, paths.intersection(index.project.files)):
            if (file := self._parse(path)) is None:
                extent.unread_hooks |= {e for e in HOOK_NAMES if path in index.files_with(e)}
                continue
            wanted = leading if path in scripts else {*GLOBAL_HOOKS, *file.aliases_of(GLOBAL_HOOKS)}
            for statement, words in file.words_of.items():
                is_new = statement not in extent.statements and not isinstance(statement, _IMPORTS)
                if not is_new or words.isdisjoint(wanted):
                    continue
                is_of_the_script = path in scripts and not isinstance(statement, DEFINITIONS)
                if self._add(file, _script(file) if is_of_the_script else [statement]):
                    calls = (e for e in ast.walk(statement) if last_name(e) in wanted)
                    extent.meddlers += ((file, each) for each in calls)
                else:
                    extent.unread_hooks |= words & HOOK_NAMES

    def _parse(self, path: str) -> File | None:
        is_allowed = path in self._parsed or len(self._parsed) < MAX_FILES
        if not is_allowed or not path.endswith((".py", ".ipynb")):
            return None
        self._parsed.add(path)
        return self.index.file(path)

    def _add_uses(self, file: File, source: File, offered: set[str]) -> bool:
        """False if some are left out."""
        names, body = offered | file.aliases_of(offered), file.tree.body
        script = _script(file)
        left, is_whole = [each for each in body if not isinstance(each, _IMPORTS)], True
        modules = _names_for(file, source)

        def uses(statement: ast.stmt) -> bool:
            words = file.words_of[statement]
            is_computed = not words.isdisjoint(_REFLECTION) and not words.isdisjoint(modules)
            return is_computed or not words.isdisjoint(names) or file.module.introspects

        while using := list(filter(uses, left)):
            # The statements of a script pass values to each other, so they go together.
            using = list(dict.fromkeys(using + script * any(each in script for each in using)))
            left = [each for each in left if each not in using]
            is_whole &= self._add(file, using)
            for each in using if source in self.extent.homes else ():
                if not names.isdisjoint(map(last_name, getattr(each, "bases", ()))):
                    self.extent.statements[each] = file  # A subclass can replace any layer.
            names.update(*map(defined, using))
        passed_on = names if file.star_imports else names & file.module.bindings.keys()
        self.offer(file, passed_on)
        bound = (each for name in passed_on for each in file.module.bindings.get(name, ()))
        imported = {each.name for each in bound if isinstance(each, ast.alias)}
        for name in offered if file.star_imports else offered & imported:
            self.extent.passed_on.setdefault(file, set()).add((source, name))
        return is_whole

    def _add(self, file: File, statements: list[ast.stmt]) -> bool:
        new = [each for each in statements if each not in self.extent.statements]
        lines = sum((each.end_lineno or 0) - each.lineno + 1 for each in new)
        if lines > self._lines:
            return False
        self._lines -= lines
        self.extent.statements |= dict.fromkeys(new, file)
        return True


def _script(file: File) -> list[ast.stmt]:
    return [each for each in file.tree.body if not isinstance(each, DEFINITIONS + _IMPORTS)]


def _names_for(file: File, module: File) -> set[str]:
    """Those under which a file may know another module."""
    stem = module_name(module.path)
    imports = (each for nodes in file.module.bindings.values() for each in nodes)
    renamed = (e.asname for e in imports if isinstance(e, ast.alias) and e.name.endswith(stem))
    return {stem, *filter(None, renamed)}
