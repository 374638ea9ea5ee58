"""Find the code that may hook, swap or patch a layer, wherever in the project it stands.

Such code needs no call that a proof has followed: it can get a model from a registry, and patch a
class as it is imported. A search of the bytes chooses the files, and their trees decide.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from autofix.index.project import Index
from autofix.index.scopes import File, defined, last_name
from autofix.index.search import GAP
from autofix.ownership.callgraph.things import GLOBAL_HOOKS, HOOKS

# The files that are parsed for one search.
MAX_FILES = 16
HOOK_NAMES = frozenset({*HOOKS, *GLOBAL_HOOKS})
MODES = ("TorchFunctionMode", "TorchDispatchMode")
"""Their subclasses see every operation."""
SETTERS = frozenset({"setattr", "add_module", "register_module"})
PATCHES = "<patches>"
"""Stands for a name where what is changed is a member of torch, or how a class is called."""
_TORCH = ("torch", "nn", "F", "functional", "Tensor")
_CALLED = ("forward", "__call__")
_SETTINGS = (*_CALLED, "inplace", "__class__")
_CHANGES = (*HOOKS, "append", "insert", "extend", "add_module")
# What follows a target: alone, annotated, or before others.
_ASSIGNED = rb"[)\s]*+(?::[^\n=]*+|,[^\n=()]*\s(?==\s))?=(?!=)"
_CHANGED = re.compile(
    rb"\.(?<!\bself\.)%b(\w++)(?=%b(?:\[[^\]]*+\]%b)*+(?:%b|\.%b(?:%b)\b))"
    % (GAP, GAP, GAP, _ASSIGNED, GAP, "|".join((*_CHANGES, *_SETTINGS)).encode())
)
_SET = re.compile(rb"""(?:setattr%b\([^,]*+,|_module%b\()%b["'](\w++)""" % (GAP, GAP, GAP))
_ENDS_IN_TORCH = re.compile(rb"[\n;][ \t]*+(?:\w+\.)*(?:%b)\Z" % "|".join(_TORCH).encode())


class Meddling:
    def __init__(self, index: Index) -> None:
        self._index = index
        self._leading: dict[bool, set[str]] = {}

    def files_changing(self, member: str, with_calls: bool) -> set[str]:
        """Those that may change or call the member of that name, of anything but `self`."""
        call = re.compile(rb"\.(?<!\bself\.)(?<!\bF\.)%b%b%b\(" % (GAP, member.encode(), GAP))
        words = self._index.project.words
        spelling = filter(_is_code, words.files_with(member) if with_calls else ())
        return self._changing[member] | {e for e in spelling if call.search(words.data(e))}

    @cached_property
    def _changing(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for path in self._index.project.files:
            data = self._index.project.words.data(path)
            for each in _CHANGED.finditer(data):
                name, start = each[1].decode(), each.start()
                is_patch = name in _CALLED or _ENDS_IN_TORCH.search(data, start - 80, start)
                found[PATCHES if is_patch else name].add(path)
            may_set = b"setattr" in data or b"_module(" in data
            for name in map(bytes.decode, _SET.findall(data) if may_set else ()):
                found[PATCHES if name in _CALLED else name].add(path)
        return found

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
                unread = [each for each in paths if _is_code(each) and each not in read]
                for path in unread[: MAX_FILES - len(read)]:
                    read.add(path)
                    for spelt, name, goes_on in _definitions(self._index.file(path), by_methods):
                        naming[spelt].append((name, goes_on))
                for name, goes_on in naming[word]:
                    pending += [name] * (goes_on and name not in found)
                    found.add(name)
            self._leading[by_methods] = found
        return self._leading[by_methods]


def meddling_in(index: Index) -> Meddling:
    found: Meddling = index.shared.setdefault(Meddling, Meddling(index))
    return found


def changes(file: File, member: str, with_calls: bool) -> Iterator[ast.AST]:
    """The nodes that assign to the member or to a part of it, hook it, add to it or call it."""
    for call in (each for each in file.calls if last_name(each.func) in SETTERS):
        names = {each.value for each in call.args[:2] if isinstance(each, ast.Constant)}
        if member == PATCHES:
            yield from [call] * (not names.isdisjoint(_CALLED) and _is_global(file, call.args[0]))
        elif member in names and last_name(getattr(call.func, "value", call.args[0])) != "self":
            yield call
    if member == PATCHES:
        nodes = (each for found in file.attributes.values() for each in found)
        yield from (each for each in nodes if _is_a_patch(each) and _is_global(file, each))
    for each in file.attributes.get(member, ()):
        if last_name(each.value) not in ("self", *_TORCH) and _is_changed(file, each, with_calls):
            yield each


def _is_changed(file: File, node: ast.expr, with_calls: bool) -> bool:
    if not isinstance(getattr(node, "ctx", None), ast.Load):
        return True
    match parent := file.parents[node]:
        case ast.Subscript(owner) if owner is node:
            return _is_changed(file, parent, with_calls)
        case ast.Attribute(_, name, context):
            is_set = not isinstance(context, ast.Load)
            return name in _CHANGES or (is_set and name in _SETTINGS)
    return with_calls and getattr(parent, "func", None) is node


def replaces_a_forward(node: ast.AST) -> bool:
    """Of another module. `m.forward = m.fused_forward` only picks among its own methods."""
    match node:
        case ast.Assign([ast.Attribute(owner, "forward")], value) if last_name(owner) != "self":
            return not isinstance(value, ast.Attribute) or ast.dump(value.value) != ast.dump(owner)
    return False


def _is_a_patch(node: ast.Attribute) -> bool:
    is_stored = not isinstance(node.ctx, ast.Load)
    return is_stored and (node.attr in _CALLED or last_name(node.value) in _TORCH)


def _is_global(file: File, node: ast.expr) -> bool:
    """A local variable could be any module at all, and counts only where a call leads there."""
    root = next((each for each in ast.walk(node) if isinstance(each, ast.Name)), None)
    owner = file.scope_of(node).owner_of(root.id) if root else file.module
    bindings = owner.bindings.get(root.id, ()) if root else ()
    return owner is file.module or any(isinstance(each, ast.alias) for each in bindings)


def _is_code(path: str) -> bool:
    return path.endswith((".py", ".ipynb"))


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
