"""Rewrite a syntax tree so that the runtime sees each statement. It computes the same.

The trees that come in are shared between runs, so they are copied and never changed.
"""

from __future__ import annotations

import ast
import copy
from collections.abc import Sequence
from typing import Any

from autofix.worker.syntax import statements
from autofix.worker.syntax.operands import SUBSTITUTER, Operands
from autofix.worker.syntax.route import Key, Route
from autofix.worker.syntax.trees import DEFINITIONS, RUNTIME, blocks, filled, header_lines, words

_HELD = "__held_by_autofix__"
_LEFT_ALONE = (ast.Global, ast.Nonlocal, ast.Pass, ast.Break, ast.Continue)
_RETRIED = f"""\
while True:
 try:
  BODY
 except Exception:
  {SUBSTITUTER}.failed({{key!r}}, locals())
 else:
  {SUBSTITUTER}.succeeded({{key!r}})
  break
"""


class Instrumenter:
    """With a route, essential statements can be mended, and holes are only made along it."""

    def __init__(
        self,
        path: str,
        lines: Sequence[int],
        watched: set[int],
        essential: set[int],
        route: Route | None = None,
    ) -> None:
        self.path = path
        self.lines = lines
        self.watched = watched  # Running these is recorded.
        self.essential = essential  # These are never replaced.
        self.route = route
        self._in_constructor, self._may_stub = False, True
        self._previous: Key | None = None

    def key(self, statement: ast.stmt) -> Key:
        return self.path, self.lines[statement.lineno - 1]

    def definition(self, statement: ast.stmt) -> list[ast.stmt]:
        """A top-level statement, which is run whole or not at all."""
        marks, statement = self._marks(statement), _copied(statement)
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            outer = self._in_constructor, self._may_stub
            self._in_constructor = statement.name == "__init__"
            # A helper that fails is better left out whole than run with holes.
            self._may_stub = self._in_constructor or not self.route or self._leads(statement)
            if self._may_stub or self.essential or self.watched:
                statement.body = self.block(statement.body)
            self._in_constructor, self._may_stub = outer
        else:
            for owner, name in blocks(statement):
                setattr(owner, name, [n for s in getattr(owner, name) for n in self.definition(s)])
        return [*marks, statement]

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in body for new in self._statement(statement)]

    def _leads(self, statement: ast.stmt) -> bool:
        extent = self.lines[statement.lineno - 1 : statement.end_lineno]
        return not self.essential.isdisjoint(extent)

    def _statement(self, original: ast.stmt) -> list[ast.stmt]:
        if isinstance(original, DEFINITIONS):
            return self.definition(original)
        marks, key, leads = self._marks(original), self.key(original), self._leads(original)
        if isinstance(original, _LEFT_ALONE):
            return [*marks, original]
        # A fix can make several statements of one. Operands are made before the first.
        is_first, self._previous = key != self._previous, key
        statement, could_stub = _copied(original), self._may_stub
        # What the user's own handlers expect is left to them.
        self._may_stub &= leads or not getattr(statement, "handlers", None)
        for owner, name in list(blocks(statement)):
            setattr(owner, name, self.block(getattr(owner, name)))
        self._may_stub = could_stub
        if leads and self.route:
            return [*marks, *self._essential(statement, key, self.route, is_first)]
        body = self._steered(statement, key)
        if leads or not self._may_stub:
            return [*marks, *body]
        return [*marks, self._optional(original, key, body)]

    def _marks(self, statement: ast.stmt) -> list[ast.stmt]:
        header = header_lines(statement)
        # A range, so that it takes in a line which a fix has removed.
        first, last = self.lines[header[0] - 1], self.lines[header[-1] - 1]
        keys = [(self.path, line) for line in sorted(self.watched) if first <= line <= last]
        return [filled(f"{RUNTIME}.reached({key!r})", statement) for key in keys]

    def _steered(self, statement: ast.stmt, key: Key) -> list[ast.stmt]:
        def expression(code: str, own: ast.expr) -> Any:
            return filled(code, own, OWN=own).value

        if isinstance(statement, ast.For):
            statement.iter = expression(f"{RUNTIME}.rounds(OWN)", statement.iter)
        elif isinstance(statement, ast.While):
            statement.test = expression(f"{RUNTIME}.goes_on({key!r}) and OWN", statement.test)
        elif isinstance(statement, ast.If):
            own = statement.test
            code = f"{RUNTIME}.outcome({key!r}) if {RUNTIME}.forces({key!r}) else "
            statement.test = expression(f"{code}{RUNTIME}.tested({key!r}, OWN)", own)
            if self.route and self._may_stub and key not in self.route.changed:
                failed = f"{RUNTIME}.undecided({key!r})"
                code = f"try:\n {_HELD} = OWN\nexcept Exception:\n {_HELD} = {failed}"
                decide, statement.test = filled(code, own, OWN=statement.test), _held(own)
                return [decide, statement]
        return [statement]

    def _optional(self, original: ast.stmt, key: Key, body: list[ast.stmt]) -> ast.stmt:
        """If it fails, stubs are bound to whatever it would have bound."""
        lines = [f"{RUNTIME}.forgive({key!r}, {statements.values_read(original)!r}, locals())"]
        value = getattr(original, "value", None)
        kind, viewed = statements.kind_of(value, self._in_constructor), statements.viewed(value)
        if isinstance(original, ast.Return):
            stub = f"{RUNTIME}.stub('', {kind!r}, locals(), {viewed!r})"
            lines.append("return" if self._in_constructor else f"return {stub}")
        for target in statements.targets(original):
            name = target.rpartition(".")[2]
            lines.append(f"{target} = {RUNTIME}.stub({name!r}, {kind!r}, locals(), {viewed!r})")
        handler = "".join(f" {line}\n" for line in lines)
        is_used = bool(
            self.route and self._in_constructor and words(original) & self.route.attributes
        )
        code = f"try:\n {RUNTIME}.enter({key!r}, {is_used})\n BODY\nexcept Exception:\n{handler}"
        return filled(code, original, BODY=body)  # type: ignore[no-any-return]

    def _essential(self, statement: Any, key: Key, route: Route, is_first: bool) -> list[ast.stmt]:
        """The statement is tried again with other operands until it runs."""

        def retried(own: ast.stmt) -> ast.stmt:
            operands = Operands(key, route)
            own = operands.watched(own)
            begin = f"{SUBSTITUTER}.prepare({key!r}, {operands.parts!r}, locals(), {is_first})"
            body = [filled(begin, statement)]
            for name in route.variables.get(key, ()) if is_first else ():
                place = (*key, name)
                code = (
                    f"if {SUBSTITUTER}.rebinds({place!r}): {name} = {SUBSTITUTER}.given({place!r})"
                )
                body.append(filled(code, statement))
            return filled(_RETRIED.format(key=key), statement, BODY=[*body, own])  # type: ignore[no-any-return]

        def held(check: str, own: ast.expr) -> ast.stmt:
            return retried(filled(f"{_HELD} = {RUNTIME}.{check}({key!r}, OWN)", own, OWN=own))

        if isinstance(statement, ast.For):
            # The line's negative is the key of the unpacking, which can fail by itself.
            target, item = statement.target, ast.Name(_HELD, ast.Store())
            unpack = filled(f"TARGET = {_HELD}", target, TARGET=target)
            statement.body.insert(0, self._optional(unpack, (key[0], -key[1]), [unpack]))
            before = held("items", statement.iter)
            statement.target, statement.iter = ast.copy_location(item, target), _held(target)
            return [before, *self._steered(statement, key)]
        if isinstance(statement, ast.With) and len(statement.items) > 1:
            inner = copy.copy(statement)
            statement.items, inner.items = inner.items[:1], inner.items[1:]
            statement.body = self._essential(inner, key, route, False)
        if isinstance(statement, ast.With):
            (only,) = statement.items
            statement.items = [ast.withitem(_held(statement), only.optional_vars)]
            return [held("manager", only.context_expr), statement]
        return self._steered(statement, key) if any(blocks(statement)) else [retried(statement)]


def _held(like: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Name(_HELD, ast.Load()), like)


def _copied(statement: Any) -> Any:
    """Deep enough for its blocks to be replaced."""
    statement = copy.copy(statement)
    for name in ("handlers", "cases"):
        if hasattr(statement, name):
            setattr(statement, name, [copy.copy(each) for each in getattr(statement, name)])
    return statement
