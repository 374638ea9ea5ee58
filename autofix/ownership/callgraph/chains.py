"""Find the functions that may lead to a hook, or to a change of layers that they do not name.

A proof reads those however long they are, since it cannot tell which model they get.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from autofix.index.project import Index
from autofix.index.scopes import File, Scope, defined, last_name
from autofix.index.search import GAP
from autofix.index.users import Callee
from autofix.ownership.callgraph.meddling import (
    CALLED,
    HOOK_NAMES,
    HOOK_TABLES,
    MAX_FILES,
    MODES,
    PATCHES,
    SETTERS,
    is_code,
    is_self,
    meddling_in,
)
from autofix.ownership.callgraph.things import GLOBAL_HOOKS, HOOKS

_SETS_BLINDLY = re.compile(
    rb"setattr%b\((?!%bself%b,)|(?<!\bself)\.%b(?:(?:add_|register_|set_sub)module%b\(|_modules%b\[)"
    % ((GAP,) * 6)
)


class CallChains:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._leading: dict[bool, set[str]] = {}

    def leading_to_hooks(self, by_methods: bool) -> set[str]:
        """The names that register one, the definitions that have one of those, and so on.

        Unless `by_methods`, only functions lie on the way, or one class that registers the hook.
        """
        if by_methods not in self._leading:
            pending, read = sorted({*HOOK_NAMES, *MODES}), set[str]()
            found, naming = set(pending), defaultdict[str, list[tuple[str, bool]]](list)
            self._index.project.words.look_up(pending)
            for word in pending:
                paths = self._index.files_with(word) if len(read) < MAX_FILES else ()
                unread = [each for each in paths if is_code(each) and each not in read]
                for path in unread[: MAX_FILES - len(read)]:
                    read.add(path)
                    for spelt, name, goes_on in _definitions(self._index.file(path), by_methods):
                        naming[spelt].append((name, goes_on))
                for name, goes_on in naming[word]:
                    pending += [name] * (goes_on and name not in found)
                    found.add(name)
            self._leading[by_methods] = found
        return self._leading[by_methods]

    def swapping_scripts(self) -> Iterator[tuple[File, ast.AST]]:
        """The nodes at the top level of a file that may swap a layer under a computed name."""
        for file in filter(None, map(self._index.file, self._setting)):
            yield from (
                (file, e) for e in _blind_setters(file) if file.scope_of(e).frame is file.module
            )

    @cached_property
    def _setting(self) -> list[str]:
        words, names = self._index.project.words, (*SETTERS, "_modules")
        words.look_up(names)
        paths = filter(is_code, {path for each in names for path in words.files_with(each)})
        return sorted(path for path in paths if _SETS_BLINDLY.search(words.data(path)))

    @cached_property
    def _helpers(self) -> set[str]:
        """The definitions with a blind change, and the functions and tables that lead to them."""
        index, names = self._index, (*HOOK_NAMES, *HOOK_TABLES)
        index.project.words.look_up(names)
        paths = set(self._setting).union(*map(index.files_with, names))
        for each in (PATCHES, "__class__"):
            paths |= meddling_in(index).files_changing(each, with_calls=False)
        files = filter(None, map(index.file, filter(is_code, paths)))
        nodes = ((file, file.top_level(each)) for file in files for each in _blind_changes(file))
        latest = {Callee(file.path, name) for file, each in nodes for name in _callables(each)}
        found = set[Callee]()
        while latest := latest - found:
            found |= latest
            latest = {
                caller
                for callee, users in index.users.of(latest).items()
                for path, names in [(callee.path, {callee.name}), *users.items()]
                for caller in self._functions_naming(path, names)
            }
        return {each.name for each in found}

    def _functions_naming(self, path: str, names: set[str]) -> Iterator[Callee]:
        file = self._index.file(path) if is_code(path) else None
        for statement, words in file.words_of.items() if file else ():
            if not isinstance(statement, ast.ClassDef) and not words.isdisjoint(names):
                yield from (Callee(path, each) for each in _callables(statement))

    def may_meddle(self, function: Scope, in_a_program: bool) -> bool:
        """It changes layers that it does not spell, or may lead to code that does."""
        nodes = set(ast.walk(function.node))
        names = set(map(last_name, nodes))
        if names & {*SETTERS, "_modules", *self.leading_to_hooks(by_methods=True)}:
            return True
        if nodes.intersection(_blind_changes(function.file)):
            return True
        names |= _callables(function.file.top_level(function.node))  # Its class may have a change.
        helpers = self._helpers if in_a_program else set()
        return bool(names & {*helpers, *function.file.aliases_of(helpers)})


def call_chains_in(index: Index) -> CallChains:
    found: CallChains = index.shared.setdefault(CallChains, CallChains(index))
    return found


def _callables(node: ast.AST) -> set[str]:
    """What a top-level statement defines, without the variables of a script."""
    match node:
        case ast.If() | ast.Try():
            return set().union(*map(_callables, ast.iter_child_nodes(node)))
        case ast.FunctionDef() | ast.ClassDef():
            return {node.name}
        case ast.Assign(_, ast.Dict() | ast.List() | ast.Tuple() | ast.Lambda()):
            return defined(node) - {"__all__"}
    return set()


def _blind_changes(file: File) -> Iterator[ast.AST]:
    """The nodes that may hook or change a layer without spelling its name."""
    everywhere = {*GLOBAL_HOOKS, *file.aliases_of(GLOBAL_HOOKS)}
    yield from (each for each in file.calls if last_name(each.func) in everywhere)
    yield from _blind_setters(file)
    for name in (*HOOKS, *HOOK_TABLES, *CALLED, "__class__"):
        yield from _changed(file, name)


def _blind_setters(file: File) -> Iterator[ast.AST]:
    yield from (e for e in file.calls if last_name(e.func) in SETTERS and _sets_blindly(e))
    yield from _changed(file, "_modules")


def _changed(file: File, member: str) -> Iterator[ast.AST]:
    """Of anything but `self`: where it or one of its items is set, or a hook is registered."""
    for each in file.attributes.get(member, ()):
        is_indexed = isinstance(parent := file.parents[each], ast.Subscript)
        is_set = isinstance(getattr(parent if is_indexed else each, "ctx", None), ast.Store)
        if (is_set or member in HOOKS) and not is_self(each.value):
            yield each


def _sets_blindly(call: ast.Call) -> bool:
    owner = [call.func.value] if isinstance(call.func, ast.Attribute) else []
    match [*owner, *call.args]:
        case [target, ast.Constant(name), *_]:
            return name in CALLED and not is_self(target)
        case [target, *_]:
            return not is_self(target)
    return False


def _definitions(file: File | None, by_methods: bool) -> Iterator[tuple[str, str, bool]]:
    """Each word with a global or a method whose definition has it, and whether to go on there."""
    for statement, words in file.words_of.items() if file else ():
        if isinstance(statement, ast.ImportFrom):
            yield from ((each.name, each.asname, True) for each in statement.names if each.asname)
        elif not isinstance(statement, ast.ClassDef):
            names = sorted(defined(statement) - {"__all__"})
            yield from ((word, name, True) for word in words for name in names)
        elif by_methods:
            yield from ((word, statement.name, True) for word in words)
            for method in (each for each in statement.body if isinstance(each, ast.FunctionDef)):
                if method.name != "forward" and not method.name.startswith("__"):
                    own = set(map(last_name, ast.walk(method)))
                    yield from ((word, method.name, True) for word in own)
        elif not words.isdisjoint(HOOKS):
            yield from ((each.attr, statement.name, False) for each in _hooks_on_others(statement))


def _hooks_on_others(kind: ast.ClassDef) -> Iterator[ast.Attribute]:
    """On a variable or on `self.model`. A layer with a longer path is found by its name."""
    for node in ast.walk(kind):
        match node:
            case ast.Attribute(ast.Name(owner), name) if name in HOOKS and owner != "self":
                yield node
            case ast.Attribute(ast.Attribute(ast.Name("self")), name) if name in HOOKS:
                yield node
