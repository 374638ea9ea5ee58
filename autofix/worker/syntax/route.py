"""The statements that a harness must run to reproduce a bug, and the tests that lead to them."""

from __future__ import annotations

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from autofix.portable.protocol import Frame, Job, Text
from autofix.portable.syntax.outline import Statement, holding, outline
from autofix.portable.syntax.trees import (
    DEFINITIONS,
    Place,
    dotted,
    header_lines,
    header_nodes,
    parse,
)
from autofix.portable.syntax.uses import (
    assignments,
    imports,
    local_variables,
    names_written,
    parameters,
)
from autofix.worker.syntax.statements import kind_of, reads_of, viewed


class Route:
    def __init__(self, job: Job) -> None:
        self.changed = set(job.changed)
        stacks = [each for each in (job.write, *job.saves[:1]) if each]
        self.essential = {(each.path, each.line) for stack in stacks for each in stack}
        self.essential |= self.changed | ({job.origin} if job.origin else set())
        self.callees: dict[Place, dict[str, Frame | str]] = defaultdict(dict)
        """For each call on the way, the frame that it enters, or the layer that saves, if any."""
        self.reads: dict[str, dict[str, bool]] = {}
        """The values that each expression of an essential statement uses."""
        self.heads: dict[Place, list[int]] = {}
        """For each essential line, those of its function that compute before the first one."""
        self.tails: dict[Place, range] = {}
        """For each essential line, those of its function that follow the last essential one."""
        self.wanted: dict[Place, bool] = {(path, n): outcome for path, n, outcome in job.branches}
        self.tests: dict[Place, ast.expr] = {}
        self.assigned: dict[str, ast.expr] = {}
        """What the functions on the way, and their constructors, assign to each name."""
        callees = (frame.callee.split(".") for stack in job.saves for frame in stack)
        self.attributes = {each[1] for each in callees if each[0] == "self" and each[1:]}
        """Those of `self` that essential statements use, or that lead to any of the saves."""
        self.written: set[str] = set()
        """The names that the write may go through."""
        self.kept: dict[Place, set[str]] = defaultdict(set)
        """The expressions of each essential statement that the fix leaves as they are."""
        self.variables: dict[Place, list[str]] = {}
        """Those of them that are local variables."""
        self.borrowed: dict[Place, set[str]] = {}
        """The parameters that still hold the caller's values there."""
        self.compiled: dict[tuple[ast.stmt, bool], Any] = {}
        """The definitions of other files, which both versions share."""
        self.imported: set[str] = set()
        """The names that the files on the way import from elsewhere than torch."""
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
        self.imported |= {each.name for each in imports(tree) if each.package != "torch"}
        held = holding(path, before, lines)
        self._note_branches(path, before, held)
        remaining = {
            text_of(node)
            for each in holding(path, after, lines)
            for node in _own_expressions(each.node)
        }
        scopes: dict[Any, list[tuple[set[Place], int]]] = defaultdict(list)
        for each in (each for each in held if not isinstance(each.node, DEFINITIONS)):
            statement, scope = each.node, each.scope or tree
            key = path, before.lines[statement.lineno - 1]
            own = {(path, before.lines[n - 1]) for n in header_lines(statement)}
            nodes = list(_own_expressions(statement))
            self.kept[key] |= remaining.intersection(map(text_of, nodes))
            self.reads.update({text_of(each): reads_of(each, self.imported) for each in nodes})
            kept = (n for n in nodes if isinstance(n, ast.Name) and text_of(n) in self.kept[key])
            local = parameters(scope).union(local_variables(scope)) - {"self"}
            self.variables[key] = sorted({each.id for each in kept} & local)
            rebound = {
                name for name, line in local_variables(scope).items() if line < statement.lineno
            }
            self.borrowed[key] = parameters(scope) - rebound
            self._note_callees(key, own)
            attributes = (n for n in nodes if isinstance(n, ast.Attribute))
            self.attributes |= {n.attr for n in attributes if dotted(n.value) == "self"}
            end = before.lines[(statement.end_lineno or 0) - 1]
            scopes[scope].append((own, end))
            if not own.isdisjoint(self._writes):
                self.written |= set(names_written(statement))
        for function in _with_constructors(tree, set(scopes)):
            self.assigned = {**dict(assignments(function)), **self.assigned}
        for scope, extents in scopes.items():
            last = before.lines[scope.body[-1].end_lineno - 1]
            tail = range(max(end for _, end in extents) + 1, last + 1)
            simple = (own for own, _ in extents if not own.isdisjoint(self.essential))
            first = min((line for own in simple for _, line in own), default=0)
            computing = (s for s in ast.walk(scope) if isinstance(s, ast.Assign) and _computes(s))
            head = [n for n in (before.lines[s.lineno - 1] for s in computing) if n < first]
            self.heads.update({key: head for own, _ in extents for key in own})
            self.tails.update({key: tail for own, _ in extents for key in own})

    def _note_callees(self, key: Place, own: set[Place]) -> None:
        for stack in self._stacks:
            callees: list[Frame | str] = [*stack[1:], _layer(stack)]
            for frame, entered in zip(stack, callees):
                if frame.callee and (frame.path, frame.line) in own:
                    with suppress(SyntaxError):
                        callee = ast.parse(f"({frame.callee})", mode="eval").body
                        self.callees[key].setdefault(text_of(callee), entered)

    def _note_branches(self, path: str, text: Text, held: list[Statement]) -> None:
        def place(node: ast.stmt) -> Place:
            return path, text.lines[node.lineno - 1]

        every = (each.node for each in outline(path, text.code))
        self.tests.update({place(each): each.test for each in every if isinstance(each, ast.If)})
        branches = {b for each in held for b in each.branches if not isinstance(b.node, ast.While)}
        enclosing = Counter(each.node for each in branches if each.encloses)
        for node, outcome, encloses in sorted(branches, key=lambda each: each.node.lineno):
            if encloses and enclosing[node] == 1:
                self.wanted[place(node)] = outcome
            elif node not in enclosing:
                self.wanted.setdefault(place(node), outcome)


def text_of(node: ast.AST) -> str:
    """The same for an expression in both versions, wherever it stands."""
    return node.id if isinstance(node, ast.Name) else ast.dump(node)


def _layer(stack: tuple[Frame, ...]) -> str:
    """Empty where the code names the operation itself, as in `x.exp()`."""
    is_named = stack[-1].callee.endswith("." + stack[-1].operation)
    return "" if is_named and not stack[-1].callee.startswith("self.") else stack[-1].operation


def _own_expressions(statement: ast.stmt) -> Iterator[ast.expr]:
    nodes = () if isinstance(statement, DEFINITIONS) else header_nodes(statement)
    return (each for each in nodes if isinstance(each, ast.expr))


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
