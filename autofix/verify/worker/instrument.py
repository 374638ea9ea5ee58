"""Rewrite a syntax tree so that the runtime sees each statement. It computes the same."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from autofix.verify.worker.runtime import Key
from autofix.verify.worker.syntax import DEFINITIONS, dotted, parsed_like

RUNTIME = "__autofix__"
_LEFT_ALONE = (ast.Global, ast.Nonlocal, ast.Pass, ast.Break, ast.Continue, *DEFINITIONS)
BLOCKS = ("body", "orelse", "finalbody")


def blocks(statement: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Each list of statements directly within a statement, as its owner and field."""
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for name in BLOCKS:
            if isinstance(getattr(owner, name, None), list) and getattr(owner, name):
                yield owner, name


def header_lines(statement: ast.stmt) -> range:
    """A simple statement's lines, or those of a compound one before its body."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno
    return range(statement.lineno, (last or statement.lineno) + 1)


class Instrumenter:
    def __init__(self, path: str, lines: list[int], watched: set[int], essential: set[int]) -> None:
        self.path = path
        self.lines = lines
        self.watched = watched  # Running these is recorded.
        self.essential = essential  # These are never replaced.

    def key(self, statement: ast.stmt) -> Key:
        return self.path, self.lines[statement.lineno - 1]

    def definition(self, statement: ast.stmt) -> list[ast.stmt]:
        """A top-level statement, which is run whole or not at all."""
        if isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef)):
            statement.body = self.block(statement.body, statement.name == "__init__")
        else:
            for owner, name in blocks(statement):
                setattr(owner, name, [n for s in getattr(owner, name) for n in self.definition(s)])
        return [*self._marks(statement), statement]

    def block(self, body: list[ast.stmt], constructor: bool = False) -> list[ast.stmt]:
        return [new for statement in body for new in self._statement(statement, constructor)]

    def _statement(self, statement: ast.stmt, constructor: bool) -> list[ast.stmt]:
        if isinstance(statement, DEFINITIONS):
            return self.definition(statement)
        marks, key = self._marks(statement), self.key(statement)
        if isinstance(statement, _LEFT_ALONE):
            return [*marks, statement]
        extent = self.lines[statement.lineno - 1 : statement.end_lineno]
        fallback = _fallback(statement, key, constructor)
        for owner, name in list(blocks(statement)):
            setattr(owner, name, self.block(getattr(owner, name), constructor))
        _steer(statement, key)
        if not self.essential.isdisjoint(extent):
            return [*marks, statement]
        wrapper = parsed_like(
            f"try:\n {RUNTIME}.enter({key!r})\nexcept Exception:\n{fallback}", statement
        )
        if isinstance(wrapper, ast.Try):
            wrapper.body.append(statement)
        return [*marks, wrapper]

    def _marks(self, statement: ast.stmt) -> list[ast.stmt]:
        header = header_lines(statement)
        # A range, so that it takes in a line which a fix has removed.
        first, last = self.lines[header[0] - 1], self.lines[header[-1] - 1]
        own = self.watched.intersection(range(first, last + 1))
        return [
            parsed_like(f"{RUNTIME}.reached({(self.path, n)!r})", statement) for n in sorted(own)
        ]


def _call(method: str, argument: ast.expr) -> ast.expr:
    return ast.Call(
        ast.Attribute(ast.Name(RUNTIME, ast.Load()), method, ast.Load()), [argument], []
    )


def _steer(statement: ast.stmt, key: Key) -> None:
    place = ast.Constant(key)  # type: ignore[arg-type]
    if isinstance(statement, ast.If):
        statement.test = ast.IfExp(_call("forces", place), _call("outcome", place), statement.test)
    elif isinstance(statement, ast.For):
        statement.iter = _call("rounds", statement.iter)
    elif isinstance(statement, ast.While):
        statement.test = ast.BoolOp(ast.And(), [_call("goes_on", place), statement.test])


def _fallback(statement: ast.stmt, key: Key, constructor: bool) -> str:
    """The handler that gives stand-ins to whatever the statement would have bound."""
    read = sorted({n.id for n in ast.walk(statement) if isinstance(n, ast.Name)})
    lines = [f"{RUNTIME}.forgive({key!r}, {tuple(read)!r}, locals())"]
    value = getattr(statement, "value", None)
    text = dotted(value.func if isinstance(value, ast.Call) else value)
    if constructor:
        builds = (
            isinstance(value, (ast.Call, ast.Subscript, ast.IfExp)) and "config." not in text[:7]
        )
        source = "layer" if builds and not text.startswith(("getattr", "int", "max")) else "setting"
    else:
        source = "setting" if text.endswith((".shape", ".size")) else "tensor"
    if isinstance(statement, ast.Return):
        lines.append(
            f"return {RUNTIME}.stand_in('', 'tensor', {{}})" if not constructor else "return"
        )
    for target in _targets(statement):
        name = target.attr if isinstance(target, ast.Attribute) else dotted(target)
        lines.append(f"{dotted(target)} = {RUNTIME}.stand_in({name!r}, {source!r}, locals())")
    return "".join(f" {line}\n" for line in lines)


def _targets(statement: ast.stmt) -> Iterator[ast.expr]:
    pending = list(statement.targets) if isinstance(statement, ast.Assign) else []
    pending += [statement.target] if isinstance(statement, ast.AnnAssign) else []
    while pending:
        target = pending.pop(0)
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        elif isinstance(target, ast.Name) or (
            isinstance(target, ast.Attribute) and dotted(target.value) == "self"
        ):
            yield target
