"""Rewrite the user's statements so that a harness can control them. They compute the same.

Every harness can force a test, cut a loop short, and bind stubs where a statement fails. The code
does that through a `runtime/control.py`. What is done to expressions depends on the kind of bug:

    for_writes.py   as little as possible, since saves and aliases must stay as they are
    for_loops.py    each one goes through a hook, since only the paths of gradients matter
"""

from __future__ import annotations
import __future__

import ast
import copy
import types
from abc import ABC, abstractmethod
from typing import Any

from autofix.portable.syntax.trees import DEFINITIONS, RUNTIME, blocks, filled

# Python allows twenty nested blocks, and each `elif` under a `try` of ours would take one.
_MAX_GUARDED_DEPTH = 9
_BLOCKS_TAKEN = {ast.For: 1, ast.While: 1, ast.With: 1, ast.Try: 3}


def compiled(path: str, body: list[ast.stmt]) -> types.CodeType:
    """Annotations stay unevaluated, so that they need nothing imported."""
    flag = __future__.annotations.compiler_flag
    code: types.CodeType = compile(ast.Module(body, []), path, "exec", flag, True)
    return code


def forceable(key: object, test: ast.expr) -> ast.expr:
    """A test that is forced is not evaluated."""
    forced = f"{RUNTIME}.outcome({key!r}) if {key!r} in {RUNTIME}.forced"
    return wrapped(f"{forced} else {RUNTIME}.tested({key!r}, OWN)", test)


def wrapped(template: str, own: ast.expr) -> ast.expr:
    expression: ast.expr = filled(template, own, OWN=own).value
    return expression


class Instrumenter(ABC):
    def __init__(self, path: str) -> None:
        self.path = path
        self._depth = 0

    @abstractmethod
    def statement(self, original: ast.stmt) -> list[ast.stmt]: ...

    def block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        return [new for statement in body for new in self.statement(statement)]

    def can_guard(self, statement: ast.stmt) -> bool:
        return self._depth < _MAX_GUARDED_DEPTH or not any(blocks(statement))

    def with_blocks(self, original: ast.stmt, is_guarded: bool) -> Any:
        """A copy whose blocks are instrumented."""
        statement, outer = copied(original), self._depth
        inner = outer + is_guarded + _BLOCKS_TAKEN.get(type(original), 0)
        self._depth = 0 if isinstance(original, DEFINITIONS) else inner
        for owner, name in list(blocks(statement)):
            setattr(owner, name, self.block(getattr(owner, name)))
        self._depth = outer
        return statement

    def with_rounds(self, statement: ast.stmt, key: object) -> list[ast.stmt]:
        """A loop goes on only as long as the harness lets it."""
        if isinstance(statement, ast.For):
            statement.iter = wrapped(f"{RUNTIME}.rounds({key!r}, OWN)", statement.iter)
        elif isinstance(statement, ast.While):
            name = f"__loop_{statement.lineno}_of_autofix__"
            start = filled(f"{name} = {RUNTIME}.repeats({key!r})", statement.test)
            statement.test = wrapped(f"{name}.goes_on(OWN)", statement.test)
            return [start, statement]
        return [statement]

    def guarded(self, like: ast.stmt, body: list[ast.stmt], why: str, stubs: list[str]) -> ast.stmt:
        """If the body fails and the harness recovers, the `stubs` lines bind its results."""
        handler = "".join(f" {line}\n" for line in (f"{RUNTIME}.recover({why})", *stubs))
        code = f"try:\n BODY\nexcept {RUNTIME}.FAILURES:\n{handler}"
        statement: ast.stmt = filled(code, like, BODY=body)
        return statement


def copied(statement: Any) -> Any:
    """Deep enough for its blocks to be replaced."""
    statement = copy.copy(statement)
    for name in ("handlers", "cases"):
        if hasattr(statement, name):
            setattr(statement, name, [copy.copy(each) for each in getattr(statement, name)])
    return statement
