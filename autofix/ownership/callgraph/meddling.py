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
from autofix.index.scopes import File, last_name
from autofix.index.search import GAP
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.things import GLOBAL_HOOKS, HOOKS

# The files that are parsed for one search.
MAX_FILES = 16
HOOK_NAMES = frozenset({*HOOKS, *GLOBAL_HOOKS})
HOOK_TABLES = {each.removeprefix("register") + "s": each for each in HOOKS}
"""The attributes in which a module keeps each kind."""
MODES = ("TorchFunctionMode", "TorchDispatchMode")
"""Their subclasses see every operation."""
SETTING_METHODS = ("__setattr__", "add_module", "register_module", "set_submodule")
SETTERS = frozenset({"setattr", *SETTING_METHODS})
PATCHES = "<patches>"
"""Stands for a name where what is changed is a member of torch, or how a class is called."""
_TORCH = ("torch", "nn", "F", "functional", "Tensor")
CALLED = ("forward", "__call__")
_SETTINGS = (*CALLED, "inplace", "__class__")
_CHANGES = (*HOOKS, "append", "insert", "extend", "add_module")
# What follows a target: alone, annotated, or before others.
_ASSIGNED = rb"[)\s]*+(?::[^\n=]*+|,[^\n=()]*\s(?==\s))?=(?!=)"
_CHANGED = re.compile(
    rb"\.(?<!\bself\.)%b(\w++)(?=%b(?:\[[^\]]*+\]%b)*+(?:%b|\.%b(?:%b)\b))"
    % (GAP, GAP, GAP, _ASSIGNED, GAP, "|".join((*_CHANGES, *_SETTINGS)).encode())
)
_SET = re.compile(rb"""(?:setattr%b\([^,]*+,|(?:module|r__)%b\()%b["'](\w++)""" % (GAP, GAP, GAP))
_ENDS_IN_TORCH = re.compile(rb"[\n;][ \t]*+(?:\w+\.)*(?:%b)\Z" % "|".join(_TORCH).encode())


class Meddling:
    def __init__(self, index: Index) -> None:
        self._index = index

    def files_changing(self, member: str, with_calls: bool) -> set[str]:
        """Those that may change or call the member of that name, of anything but `self`."""
        call = re.compile(rb"\.(?<!\bself\.)(?<!\bF\.)%b%b%b\(" % (GAP, member.encode(), GAP))
        words = self._index.project.words
        spelling = filter(is_code, words.files_with(member) if with_calls else ())
        return self._changing[member] | {e for e in spelling if call.search(words.data(e))}

    @cached_property
    def _changing(self) -> dict[str, set[str]]:
        found = defaultdict(set)
        for path in self._index.project.files:
            data = self._index.project.words.data(path)
            for each in _CHANGED.finditer(data):
                name, start = each[1].decode(), each.start()
                is_patch = name in CALLED or _ENDS_IN_TORCH.search(data, start - 80, start)
                found[PATCHES if is_patch else name].add(path)
            may_set = b"setattr" in data or b"module(" in data
            for name in map(bytes.decode, _SET.findall(data) if may_set else ()):
                found[PATCHES if name in CALLED else name].add(path)
        return found


def meddling_in(index: Index) -> Meddling:
    found: Meddling = index.shared.setdefault(Meddling, Meddling(index))
    return found


def changes(file: File, member: str, with_calls: bool) -> Iterator[ast.AST]:
    """The nodes that assign to the member or to a part of it, hook it, add to it or call it."""
    for call in (each for each in file.calls if last_name(each.func) in SETTERS):
        names = {each.value for each in call.args[:2] if isinstance(each, ast.Constant)}
        if member == PATCHES:
            yield from [call] * (not names.isdisjoint(CALLED) and _is_global(file, call.args[0]))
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


def is_self(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and node.id == "self"


def new_forward(assignment: ast.AST) -> str | None:
    """Which of its own members a module takes, as in `m.forward = m.fused_forward`, or `ANY_KEY`.

    None for a module that sets its own.
    """
    match assignment:
        case ast.Assign([ast.Attribute(owner)]) if is_self(owner):
            return None
        case ast.Assign([ast.Attribute(owner)], ast.Attribute(source, name)):
            if ast.dump(source) == ast.dump(owner) and not name.startswith("_"):
                return name
    return ANY_KEY


def _is_a_patch(node: ast.Attribute) -> bool:
    is_stored = not isinstance(node.ctx, ast.Load)
    return is_stored and (node.attr in CALLED or last_name(node.value) in _TORCH)


def _is_global(file: File, node: ast.expr) -> bool:
    """A local variable could be any module at all, and counts only where a call leads there."""
    root = next((each for each in ast.walk(node) if isinstance(each, ast.Name)), None)
    owner = file.scope_of(node).owner_of(root.id) if root else file.module
    bindings = owner.bindings.get(root.id, ()) if root else ()
    return owner is file.module or any(isinstance(each, ast.alias) for each in bindings)


def is_code(path: str) -> bool:
    return path.endswith((".py", ".ipynb"))
