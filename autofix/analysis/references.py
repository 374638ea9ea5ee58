"""The places in one file that refer to a function, a method or a class."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from autofix.analysis.survey import SCRIPT
from autofix.hazard import Span
from autofix.source.file import SourceError, SourceFile
from autofix.source.notebook import Notebook

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


class Reference(NamedTuple):
    span: Span
    call: Span | None
    """The call that it is the callee or an argument of."""
    unit: str
    hands_on: bool
    """It is a base class, or part of a function's result."""


class References:
    def __init__(self, source: SourceFile) -> None:
        self.source = source
        self.tree = source.parse()
        self._parents: dict[ast.AST, ast.AST] = {}
        self._spelled: dict[str, list[ast.expr]] = defaultdict(list)
        self._walked: set[ast.stmt] = set()

    def to_global(self, names: set[str], is_home: bool) -> Iterator[Reference]:
        for name in sorted(names):
            for node in self._spelling(name):
                if type(node) is ast.Name:
                    counts = type(node.ctx) is ast.Load and not self._is_local(node)
                elif type(node) is ast.Attribute:
                    counts = not is_home and _root(node) not in ("self", "cls", "torch", "F", "nn")
                else:
                    counts = not is_home or self._is_looked_up(node)
                if counts and not self._only_names(node, names if not is_home else set()):
                    yield self._reference(node)

    def to_local(self, name: str, unit: str) -> Iterator[Reference]:
        if name == "<lambda>":
            self._spelling("lambda")
        found = (self._reference(each) for each in self._spelling(name) if not _is_bound(each))
        return (each for each in found if each.unit == unit)

    def to_method(self, name: str, kind: str) -> Iterator[Reference]:
        for node in self._spelling(name):
            is_attribute = type(node) is ast.Attribute and not self._is_anothers(node, kind)
            if is_attribute or self._is_looked_up(node):
                yield self._reference(node)

    def to_any_member(self, module: str) -> Iterator[Reference]:
        """`getattr(module, name)`, `vars(module)` and `module.__dict__`."""
        for node in self._spelling(module):
            match self._parents[node]:
                case ast.Call(ast.Name("getattr"), [_, ast.Constant(), *_]):
                    pass
                case (
                    ast.Call(ast.Name("getattr" | "vars") | ast.Attribute(attr="getmembers"))
                    | ast.Attribute(attr="__dict__")
                ):
                    yield self._reference(node)._replace(call=None)

    def _spelling(self, word: str) -> list[ast.expr]:
        """The names, attributes and strings that are this word."""
        source = self.source
        if isinstance(source, Notebook):
            if any(word in source.text_of(cell) for cell in source.skipped):
                raise SourceError("a cell does not parse")
        for statement in self.tree.body:
            first = (getattr(statement, "decorator_list", None) or [statement])[0].lineno
            if statement not in self._walked:
                if word in source.lines(first, statement.end_lineno or first):
                    self._walk(statement)
        return self._spelled[word]

    def _walk(self, statement: ast.stmt) -> None:
        self._walked.add(statement)
        for parent in ast.walk(statement):
            for node in ast.iter_child_nodes(parent):
                self._parents[node] = parent
                if type(node) is ast.Name:
                    self._spelled[node.id].append(node)
                elif type(node) is ast.Attribute:
                    self._spelled[node.attr].append(node)
                elif type(node) is ast.Constant and type(node.value) is str:
                    self._spelled[node.value].append(node)

    def _ancestors(self, node: ast.AST) -> list[ast.AST]:
        chain = []
        while node in self._parents:
            node = self._parents[node]
            chain.append(node)
        return chain

    def _reference(self, node: ast.expr) -> Reference:
        above = self._ancestors(node)
        calls = [each for each in above[:2] if type(each) is ast.Call]
        if self._is_looked_up(node):
            calls = calls[1:]
        top = above[-1]
        hands_on = (type(top) is ast.ClassDef and node in top.bases) or (
            type(top) is ast.FunctionDef
            and any(type(each) is ast.Return for each in above)
            and not any(type(each) is ast.Call and each.func in calls for each in above)
        )
        call = self.source.span(calls[0]) if calls else None
        return Reference(self.source.span(node), call, getattr(top, "name", SCRIPT), hands_on)

    def _is_looked_up(self, node: ast.expr) -> bool:
        parent = self._parents[node]
        if type(parent) is ast.Subscript:
            return type(node) is ast.Constant and type(parent.value) is ast.Call  # `globals()[...]`
        callee = getattr(parent, "func", None)
        return type(node) is ast.Constant and getattr(callee, "id", "") == "getattr"

    def _is_local(self, node: ast.Name) -> bool:
        functions = [each for each in self._ancestors(node) if isinstance(each, _FUNCTIONS)]
        return any(
            (type(each) is ast.arg and each.arg == node.id)
            or (type(each) is ast.Name and each.id == node.id and _is_bound(each))
            for function in functions[-1:]
            for each in ast.walk(function)
        )

    def _only_names(self, node: ast.expr, aliases: set[str]) -> bool:
        """An annotation, a type test, an export, or the making of an alias that is searched for."""
        above = self._ancestors(node)
        for child, parent in zip([node, *above], above, strict=False):
            if child in (getattr(parent, "annotation", None), getattr(parent, "returns", None)):
                return True
            if type(parent) is ast.Call and type(parent.func) is ast.Name:
                if parent.func.id in ("isinstance", "issubclass", "super"):
                    return child is not parent.args[0] or parent.func.id == "super"
        if type(node) is ast.Constant and type(above[0]) in (ast.List, ast.Tuple, ast.Set):
            return type(above[-1]) is not ast.FunctionDef
        match above:
            case [ast.Assign([ast.Name(alias)])]:
                return alias in aliases
        return False

    def _is_anothers(self, node: ast.Attribute, kind: str) -> bool:
        """`self.name` in a class that has nothing to do with this one, and a method of its own."""
        top = self._ancestors(node)[-1]
        return (
            type(top) is ast.ClassDef
            and getattr(node.value, "id", "") == "self"
            and kind not in (top.name, *(ast.unparse(b).rpartition(".")[2] for b in top.bases))
            and any(getattr(each, "name", "") == node.attr for each in top.body)
            and not self._extends(kind, top.name)
        )

    def _extends(self, kind: str, base: str) -> bool:
        definitions = [each for each in self.tree.body if getattr(each, "name", "") == kind]
        bases = [each for found in definitions for each in getattr(found, "bases", ())]
        return not definitions or any(getattr(each, "id", "") == base for each in bases)


def _is_bound(node: ast.expr) -> bool:
    return type(getattr(node, "ctx", None)) is not ast.Load


def _root(node: ast.expr) -> str:
    while type(node) is ast.Attribute:
        node = node.value
    return getattr(node, "id", "")
