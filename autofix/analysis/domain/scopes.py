"""Namespaces. Modules and class bodies are lazy: a name is evaluated when it is first needed."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import cached_property

from autofix.analysis import guesses
from autofix.analysis.domain.values import FROZEN, Class, Mutable, Value
from autofix.index.file_facts import FileFacts
from autofix.source.file import SourceFile

Bindings = dict[str, list[ast.stmt]]
STAR_IMPORTS = "*"


class Scope(Mutable):
    __slots__ = ("bindings", "is_class", "is_scratch", "module", "outer_names", "parent", "prefix")
    slots: dict[str, Value]

    def __init__(self, module: Module, parent: Scope | None, born: int, prefix: str = "") -> None:
        self.module = module
        self.parent = parent
        self.born = born
        self.prefix = prefix  # Of the qualified names of what is defined here.
        self.slots = {}
        self.is_class = False
        self.is_scratch = False  # Holds one lazy name while it is evaluated.
        self.bindings: Bindings | None = None
        self.outer_names: dict[str, Scope] | None = None  # Those declared `global` or `nonlocal`.


class Module:
    def __init__(self, source: SourceFile, owned: bool, tree: ast.Module) -> None:
        self.source, self.path, self.owned, self.tree = source, source.path, owned, tree
        self._steps: dict[ast.AST, bool] = {}
        self.scope = Scope(self, None, FROZEN)
        self.scope.bindings = bindings_of(tree.body)
        self.facts = FileFacts(source, tree.body, self.scope.bindings)
        self.classes: list[Class] = []  # Those that outlive the entry point that defined them.

    def close(self) -> None:
        """Its definitions refer to one another, which would keep a frozen tree for good."""
        for kind in self.classes:
            kind.body.slots.clear()
            kind.mro.clear()
        self.scope.slots.clear()
        vars(self).clear()

    def retains_a_graph(self, node: ast.stmt | ast.expr) -> bool:
        """In the code around the node."""
        code = self.facts.around(node, "retain_graph")
        return "retain_graph" in code.identifiers | code.keys

    def steps_an_optimizer(self, node: ast.stmt | ast.expr) -> bool:
        """In the code around the node."""
        if self._may_train and node not in self._steps:
            self._steps[node] = guesses.trains_with_an_optimizer(self.facts.around(node))
        return self._may_train and self._steps[node]

    @cached_property
    def _may_train(self) -> bool:
        """Spares most files the walk."""
        facts = self.facts
        if facts.may_hold("backward") and facts.may_call("step"):
            return True
        return facts.may_hold("optim") and facts.may_call("parameters")


def bindings_of(body: list[ast.stmt]) -> Bindings:
    """For each name, the statements that give it its value: a binding, then any that add to it."""
    found: Bindings = {}
    for statement in _flattened(body):
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
            if not any(_is_accessor(each) for each in statement.decorator_list):
                found[statement.name] = [statement]
        elif isinstance(statement, (ast.Import, ast.ImportFrom)):
            for alias in statement.names:
                if alias.name == "*":
                    found.setdefault(STAR_IMPORTS, []).append(statement)
                else:
                    found[alias.asname or alias.name.partition(".")[0]] = [statement]
        elif isinstance(statement, ast.AnnAssign):
            if statement.value and isinstance(statement.target, ast.Name):
                found[statement.target.id] = [statement]
        elif isinstance(statement, ast.Assign):
            for target in statement.targets:
                _bind_target(target, statement, found)
        elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
            method = statement.value.func
            if isinstance(method, ast.Attribute) and method.attr in ("update", "append", "extend"):
                _add_to(method.value, statement, found)
            elif isinstance(method, ast.Name):
                _add_to_filled(found.get(method.id, [])[:1], statement, found)
        elif isinstance(statement, ast.For):
            calls = (each.func for each in ast.walk(statement) if type(each) is ast.Call)
            called = [found[n.id][0] for n in calls if type(n) is ast.Name and n.id in found]
            _add_to_filled([statement, *called], statement, found)
    return found


def _add_to_filled(fillers: list[ast.stmt], statement: ast.stmt, found: Bindings) -> None:
    """A table is filled by a loop, or by calls such as `register("relu", nn.ReLU)`."""
    filled = {
        node.value.id: node.value
        for filler in fillers
        if isinstance(filler, (ast.For, ast.FunctionDef))
        for node in ast.walk(filler)
        if type(node) is ast.Subscript and type(node.ctx) is ast.Store
        if type(node.value) is ast.Name and _is_a_table(found.get(node.value.id))
    }
    for table in filled.values():
        _add_to(table, statement, found)


def _is_a_table(statements: list[ast.stmt] | None) -> bool:
    value = getattr(statements[0], "value", None) if statements else None
    is_built = type(value) is ast.Call and ast.unparse(value.func).lower().endswith("dict")
    return type(value) is ast.Dict or is_built


def _bind_target(target: ast.expr, statement: ast.stmt, found: Bindings) -> None:
    if isinstance(target, ast.Name):
        found[target.id] = [statement]
    elif isinstance(target, (ast.Tuple, ast.List)):
        for element in target.elts:
            _bind_target(element, statement, found)
    elif isinstance(target, ast.Subscript):
        _add_to(target.value, statement, found)


def _add_to(container: ast.expr, statement: ast.stmt, found: Bindings) -> None:
    if isinstance(container, ast.Name) and container.id in found:
        found[container.id].append(statement)


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Fallbacks come first, so that the main branch of an `if` or `try` has the last word."""
    for statement in body:
        if isinstance(statement, ast.If):
            yield from _flattened(statement.orelse + statement.body)
        elif isinstance(statement, ast.Try):
            fallbacks = [each for handler in statement.handlers for each in handler.body]
            yield from _flattened(fallbacks + statement.body + statement.orelse)
        elif isinstance(statement, ast.With):
            yield from _flattened(statement.body)
        else:
            yield statement


def _is_accessor(decorator: ast.expr) -> bool:
    return isinstance(decorator, ast.Attribute) and decorator.attr in ("setter", "deleter")
