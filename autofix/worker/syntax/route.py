"""The statements that a harness must run to show a hazard, and the tests that lead to them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Tuple

from autofix.portable.protocol import Frame, Job, Text
from autofix.worker.syntax.statements import kind_of, values_read, viewed
from autofix.worker.syntax.trees import DEFINITIONS, blocks, dotted, header_lines, parse

# A statement's file, and its first line in the text as it was read.
Key = Tuple[str, int]
_EXITS = (ast.Return, ast.Raise, ast.Continue, ast.Break)
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


class Route:
    def __init__(self, job: Job) -> None:
        self.changed = set(job.changed)
        stacks = [each for each in (job.write, *job.saves[:1]) if each]
        self.essential = {(each.path, each.line) for stack in stacks for each in stack}
        self.essential |= self.changed | ({job.origin} if job.origin else set())
        self.callees: dict[Key, dict[str, Frame | str]] = defaultdict(dict)
        """For each call on the way, the frame that it enters, or the layer that saves, if any."""
        self.reads: dict[str, list[str]] = {}
        """The values that each expression of an essential statement uses."""
        self.heads: dict[Key, list[int]] = {}
        """For each essential line, those of its function that compute before the first one."""
        self.tails: dict[Key, range] = {}
        """For each essential line, those of its function that follow the last essential one."""
        self.wanted: dict[Key, bool] = {(path, n): outcome for path, n, outcome in job.branches}
        self.tests: dict[Key, ast.expr] = {}
        self.assigned: dict[str, ast.expr] = {}
        """What the functions on the way, and their constructors, assign to each name."""
        self.attributes: set[str] = set()
        """Those of `self` that essential statements use."""
        self.written: set[str] = set()
        """The names that the write may go through."""
        self.kept: dict[Key, set[str]] = defaultdict(set)
        """The expressions of each essential statement that the fix leaves as they are."""
        self.variables: dict[Key, list[str]] = {}
        """Those of them that are local variables."""
        self.borrowed: dict[Key, set[str]] = {}
        """The parameters that still hold the caller's values there."""
        self.compiled: dict[tuple[ast.stmt, bool], Any] = {}
        """The definitions of other files, which both versions share."""
        self._stacks = stacks
        self._writes = {(each.path, each.line) for each in job.write}
        for path in {path for path, _ in self.essential if path in job.before}:
            self._read(path, job.before[path], job.after[path])
        for key in self.changed:
            self.wanted.pop(key, None)  # A changed test has to be evaluated.

    def lines(self, path: str) -> set[int]:
        return {line for file, line in self.essential if file == path}

    def _read(self, path: str, before: Text, after: Text) -> None:
        lines = self.lines(path)
        tree = parse(path, before.code)
        self._guards(path, tree.body, before.lines, lines)
        remaining = {
            text_of(node)
            for statement, _ in _holding(parse(path, after.code), after.lines, lines)
            for node in own_expressions(statement)
        }
        scopes: dict[Any, list[tuple[set[Key], int]]] = defaultdict(list)
        for statement, scope in _holding(tree, before.lines, lines):
            key = path, before.lines[statement.lineno - 1]
            own = {(path, before.lines[n - 1]) for n in header_lines(statement)}
            nodes = list(own_expressions(statement))
            self.kept[key] |= remaining.intersection(map(text_of, nodes))
            self.reads.update({text_of(each): values_read(each) for each in nodes})
            kept = (n for n in nodes if isinstance(n, ast.Name) and text_of(n) in self.kept[key])
            local = (_parameters(scope).union(_locals(scope))) - {"self"}
            self.variables[key] = sorted({each.id for each in kept} & local)
            rebound = {name for name, line in _locals(scope).items() if line < statement.lineno}
            self.borrowed[key] = _parameters(scope) - rebound
            self._note_callees(key, own)
            self.attributes |= {
                each.attr
                for each in nodes
                if isinstance(each, ast.Attribute) and dotted(each.value) == "self"
            }
            end = before.lines[statement.end_lineno - 1]
            scopes[scope].append((own, end))
            if not own.isdisjoint(self._writes):
                self.written |= set(_written(statement))
        for function in _with_constructors(tree, set(scopes)):
            self.assigned = {**dict(_assignments(function)), **self.assigned}
        for scope, held in scopes.items():
            last = before.lines[scope.body[-1].end_lineno - 1]
            tail = range(max(end for _, end in held) + 1, last + 1)
            simple = (own for own, _ in held if not own.isdisjoint(self.essential))
            first = min((line for own in simple for _, line in own), default=0)
            computing = (s for s in ast.walk(scope) if isinstance(s, ast.Assign) and _computes(s))
            head = [n for n in (before.lines[s.lineno - 1] for s in computing) if n < first]
            self.heads.update({key: head for own, _ in held for key in own})
            self.tails.update({key: tail for own, _ in held for key in own})

    def _note_callees(self, key: Key, own: set[Key]) -> None:
        for stack in self._stacks:
            callees: list[Frame | str] = [*stack[1:], _layer(stack)]
            for frame, entered in zip(stack, callees):
                if frame.callee and (frame.path, frame.line) in own:
                    with suppress(SyntaxError):
                        callee = ast.parse(f"({frame.callee})", mode="eval").body
                        self.callees[key].setdefault(text_of(callee), entered)

    def _guards(self, path: str, body: list[ast.stmt], lines: list[int], goal: set[int]) -> None:
        def leads(block: list[ast.stmt]) -> bool:
            extent = lines[block[0].lineno - 1 : block[-1].end_lineno] if block else ()
            return not goal.isdisjoint(extent)

        for position, statement in enumerate(body):
            key = path, lines[statement.lineno - 1]
            if isinstance(statement, ast.If):
                self.tests[key] = statement.test
                ways = leads(statement.body), leads(statement.orelse)
                if ways[0] != ways[1]:
                    self.wanted[key] = ways[0]
                elif not ways[0] and leads(body[position + 1 :]):
                    if isinstance(statement.body[-1], _EXITS):
                        self.wanted.setdefault(key, False)
            elif isinstance(statement, ast.For) and leads(statement.body):
                self.wanted[key] = True
            if leads([statement]):
                for owner, name in blocks(statement):
                    self._guards(path, getattr(owner, name), lines, goal)


def text_of(node: ast.AST) -> str:
    """The same for an expression in both versions, wherever it stands."""
    return node.id if isinstance(node, ast.Name) else ast.dump(node)


def _layer(stack: tuple[Frame, ...]) -> str:
    """Empty where the code names the operation itself, as in `x.exp()`."""
    is_named = stack[-1].callee.endswith("." + stack[-1].operation)
    return "" if is_named and not stack[-1].callee.startswith("self.") else stack[-1].operation


def own_expressions(statement: ast.AST) -> Iterator[ast.expr]:
    """Without those of the statements within it."""
    for child in ast.iter_child_nodes(statement):
        if isinstance(child, (ast.expr, ast.withitem)):
            yield from (each for each in ast.walk(child) if isinstance(each, ast.expr))


def _holding(parent: Any, lines: list[int], goal: set[int], scope: Any = None) -> Iterator[Any]:
    """Each statement that holds one of the lines, with its function or module."""
    scope = parent if scope is None or isinstance(parent, _Function) else scope
    for owner, name in blocks(parent):
        for statement in getattr(owner, name):
            if not goal.isdisjoint(lines[statement.lineno - 1 : statement.end_lineno]):
                if not isinstance(statement, DEFINITIONS):
                    yield statement, scope
                yield from _holding(statement, lines, goal, scope)


def _computes(statement: ast.Assign) -> bool:
    """Whether it makes a new tensor, as far as its text shows."""
    has_call = any(isinstance(each, ast.Call) for each in ast.walk(statement.value))
    return has_call and kind_of(statement.value, False) == "tensor" and not viewed(statement.value)


def _with_constructors(tree: ast.Module, functions: set[Any]) -> Iterator[ast.AST]:
    for statement in tree.body:
        members = statement.body if isinstance(statement, ast.ClassDef) else [statement]
        if not functions.isdisjoint(members):
            yield from (each for each in members if each in functions)
            yield from (each for each in members if getattr(each, "name", "") == "__init__")


def _assignments(function: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    pairs = [(n.targets[0], n.value) for n in ast.walk(function) if isinstance(n, ast.Assign)]
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(reversed(target.elts), reversed(value.elts))
        elif dotted(target) and dotted(target).split(".")[-1] != dotted(value).split(".")[-1]:
            yield dotted(target).split(".")[-1], value


def _parameters(scope: ast.AST) -> set[str]:
    arguments = ast.walk(scope.args) if isinstance(scope, _Function) else ()
    return {each.arg for each in arguments if isinstance(each, ast.arg)}


@lru_cache(maxsize=64)
def _locals(scope: ast.AST) -> dict[str, int]:
    """The line that first binds each. A script has none: its functions may share its variables."""
    lines: dict[str, int] = {}
    pending: list[ast.AST] = list(scope.body) if isinstance(scope, _Function) else []
    for node in pending:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            lines[node.id] = min(lines.get(node.id, node.lineno), node.lineno)
        elif not isinstance(node, (ast.comprehension, ast.Lambda, *DEFINITIONS)):
            pending += ast.iter_child_nodes(node)
    return lines


def _written(statement: ast.stmt) -> Iterator[str]:
    """The target of an assignment, the receiver of an in-place method, or a call's arguments."""
    targets: list[ast.expr] = [statement.target] if isinstance(statement, ast.AugAssign) else []
    nodes = list(own_expressions(statement))
    for node in nodes:
        is_stored = isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)
        if is_stored or getattr(node, "attr", "").endswith("_"):
            targets.append(node)
    arguments = [each for node in nodes if isinstance(node, ast.Call) for each in node.args[:1]]
    for target in targets or arguments:
        part: Any = target
        while isinstance(part, (ast.Subscript, ast.Attribute, ast.Call)):
            if dotted(getattr(part, "value", None)) == "self":
                break
            part = part.func if isinstance(part, ast.Call) else part.value
        yield dotted(part).rpartition(".")[2]
