"""Instrument the code around a write.

An essential statement, one on the bug's stacks or a changed one, is tried again with other operands
if it fails. Any other is stubbed.

The trees that come in are shared between runs, so they are copied and never changed.
"""

from __future__ import annotations

import ast
import copy
import re
from collections.abc import Sequence
from typing import Any

from autofix.portable.syntax.trees import (
    DEFINITIONS,
    FUNCTIONS,
    RUNTIME,
    Place,
    blocks,
    dotted,
    filled,
    header_lines,
    spans,
    words,
)
from autofix.portable.syntax.uses import targets
from autofix.worker.loading.instrument import Instrumenter, copied, forceable, wrapped
from autofix.worker.syntax.operands import SUBSTITUTER, Operands
from autofix.worker.syntax.route import Route
from autofix.worker.syntax.statements import kind_of, may_be_saved, reads_of, viewed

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


class WriteInstrumenter(Instrumenter):
    """Essential statements are retried, and stubs are only made along the route."""

    def __init__(
        self,
        path: str,
        lines: Sequence[int],
        watched: set[int],
        essential: set[int],
        route: Route,
    ) -> None:
        super().__init__(path)
        self.lines = lines
        self.watched = watched  # Running these is recorded.
        self.essential = essential  # These are never replaced.
        self.route = route
        self._in_constructor, self._may_stub = False, True
        self._previous: Place | None = None

    def key(self, statement: ast.stmt) -> Place:
        return self.path, self.lines[statement.lineno - 1]

    def definition(self, statement: ast.stmt) -> list[ast.stmt]:
        """A top-level statement, which is run whole or not at all."""
        marks = self._marks(statement)
        if isinstance(statement, FUNCTIONS):
            outer = self._in_constructor, self._may_stub
            self._in_constructor = statement.name == "__init__"
            # A helper that fails is better left out whole than run with stubs.
            self._may_stub = self._in_constructor or self._leads(statement)
            if self._may_stub or self.essential or self.watched:
                statement = self.with_blocks(statement, False)
            self._in_constructor, self._may_stub = outer
        else:
            statement = copied(statement)
            for owner, name in blocks(statement):
                setattr(owner, name, [n for s in getattr(owner, name) for n in self.definition(s)])
        return [*marks, statement]

    def _leads(self, statement: ast.stmt) -> bool:
        return spans(statement, self.lines, self.essential)

    def statement(self, original: ast.stmt) -> list[ast.stmt]:
        if isinstance(original, DEFINITIONS):
            return self.definition(original)
        marks, key, leads = self._marks(original), self.key(original), self._leads(original)
        if isinstance(original, _LEFT_ALONE):
            return [*marks, original]
        # A fix can make several statements of one. Operands are made before the first.
        is_first, self._previous = key != self._previous, key
        could_stub = self._may_stub
        is_optional = could_stub and not leads and self.can_guard(original)
        # What the user's own handlers expect is left to them.
        self._may_stub &= leads or not getattr(original, "handlers", None)
        statement = self.with_blocks(original, is_optional)
        self._may_stub = could_stub
        if leads:
            return [*marks, *self._essential(statement, key, is_first)]
        body = self._with_header(_with_initialised_tensors(statement), key)
        return [*marks, *([self._optional(original, key, body)] if is_optional else body)]

    def _marks(self, statement: ast.stmt) -> list[ast.stmt]:
        header = header_lines(statement)
        # A range, so that it takes in a line which a fix has removed.
        first, last = self.lines[header[0] - 1], self.lines[header[-1] - 1]
        keys = [(self.path, line) for line in sorted(self.watched) if first <= line <= last]
        return [filled(f"{RUNTIME}.reached({key!r})", statement) for key in keys]

    def _with_header(self, statement: ast.stmt, key: Place) -> list[ast.stmt]:
        if not isinstance(statement, ast.If):
            return self.with_rounds(statement, key)
        own, statement.test = statement.test, forceable(key, statement.test)
        if not self._may_stub or key in self.route.changed:
            return [statement]
        code = f"try:\n {_HELD} = OWN\nexcept Exception:\n {_HELD} = {RUNTIME}.undecided({key!r})"
        decide, statement.test = filled(code, own, OWN=statement.test), _held(own)
        return [decide, statement]

    def _optional(self, original: ast.stmt, key: Place, body: list[ast.stmt]) -> ast.stmt:
        """If it fails, stubs are bound to whatever it would have bound."""
        value = getattr(original, "value", None)
        guess = f"{kind_of(value, self._in_constructor)!r}, locals(), {viewed(value)!r}"
        guess += f", {may_be_saved(value, self.route.imported)}"
        names = (n for n in map(dotted, targets(original)) if re.fullmatch(r"(self\.)?\w+", n))
        stubs = [f"{n} = {RUNTIME}.stub({n.rpartition('.')[2]!r}, {guess})" for n in names]
        if isinstance(original, ast.Return):
            stubs = ["return" if self._in_constructor else f"return {RUNTIME}.stub('', {guess})"]
        used = self.route.attributes if self._in_constructor else set()
        enter = filled(
            f"{RUNTIME}.enter({key!r}, {bool(used and words(original) & used)})", original
        )
        why = f"{key!r}, {reads_of(original, self.route.imported)!r}, locals()"
        return self.guarded(original, [enter, *body], why, stubs)

    def _essential(self, statement: Any, key: Place, is_first: bool) -> list[ast.stmt]:
        """The statement is tried again with other operands until it runs."""

        def retried(own: ast.stmt) -> ast.stmt:
            operands = Operands(key, self.route)
            own = operands.watched(own)
            begin = f"{SUBSTITUTER}.prepare({key!r}, {operands.parts!r}, locals(), {is_first})"
            body = [filled(begin, statement)]
            for name in self.route.variables.get(key, ()) if is_first else ():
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
            return [before, *self._with_header(statement, key)]
        if isinstance(statement, ast.With) and len(statement.items) > 1:
            inner = copy.copy(statement)
            statement.items, inner.items = inner.items[:1], inner.items[1:]
            statement.body = self._essential(inner, key, False)
        if isinstance(statement, ast.With):
            (only,) = statement.items
            statement.items = [ast.withitem(_held(statement), only.optional_vars)]
            return [held("manager", only.context_expr), statement]
        return self._with_header(statement, key) if any(blocks(statement)) else [retried(statement)]


def _with_initialised_tensors(statement: ast.stmt) -> ast.stmt:
    def constructors(node: ast.AST) -> list[ast.Call]:
        calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
        return [each for each in calls if re.fullmatch(r"torch\.[\w.]*Tensor", dotted(each.func))]

    if any(blocks(statement)) or not constructors(statement):
        return statement
    statement = copy.deepcopy(statement)
    for call in constructors(statement):
        call.func, call.args = wrapped(f"{RUNTIME}.sized", call), [call.func, *call.args]
    return statement


def _held(like: ast.AST) -> ast.expr:
    return ast.copy_location(ast.Name(_HELD, ast.Load()), like)
