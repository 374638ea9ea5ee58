"""The arguments and options with which a test on the way comes out as the hazard needs."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from autofix.portable.syntax.trees import dotted
from autofix.worker.stubs.guesses import GIVEN, RATE


def settings_for(
    test: ast.expr, outcome: bool, assigned: Mapping[str, ast.expr]
) -> Iterator[tuple[str, Any]]:
    """By name. A variable or attribute is followed to what was `assigned` to it."""
    pending, seen = list(_asked(test, outcome)), set()
    for name, value in pending:
        if name not in seen:
            seen.add(name)
            yield name, value
            source = assigned.get(name)
            if dotted(source):
                pending.append((_last_name(source), value))
            elif source is not None and (value is GIVEN or value is False):
                pending += _asked(source, value is GIVEN)


def _last_name(node: ast.expr | None) -> str:
    return dotted(node).rpartition(".")[2]


def _asked(test: ast.expr, outcome: bool) -> Iterator[tuple[str, Any]]:
    if dotted(test):
        yield _last_name(test), GIVEN if outcome else False
    elif isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not):
        yield from _asked(test.operand, not outcome)
    elif isinstance(test, ast.BoolOp):
        needs_all = isinstance(test.op, ast.And) == outcome
        for each in test.values if needs_all else test.values[:1]:
            yield from _asked(each, outcome)
    elif isinstance(test, ast.IfExp) and outcome:  # As in `Layer() if option else None`.
        yield from _asked(test.test, not isinstance(test.body, ast.Constant))
    elif isinstance(test, ast.Call) and len(test.args) == 1 and outcome:
        if dotted(test.func) in ("exists", "bool"):
            yield from _asked(test.args[0], outcome)
    elif isinstance(test, ast.Compare) and dotted(test.left):
        with suppress(ValueError, TypeError, LookupError):
            constant = ast.literal_eval(test.comparators[0])
            yield from _compared(_last_name(test.left), test.ops[0], constant, outcome)


def _compared(
    name: str, operator: ast.cmpop, constant: Any, outcome: bool
) -> Iterator[tuple[str, Any]]:
    if isinstance(operator, (ast.In, ast.NotIn)):
        constant = constant[0]
    if isinstance(operator, (ast.Gt, ast.GtE, ast.Lt, ast.LtE)):
        if isinstance(operator, (ast.Gt, ast.GtE)) == outcome:
            is_rate = bool(RATE.match(name))
            yield name, GIVEN if is_rate else constant + (1 if type(constant) is int else 0.5)
    elif isinstance(operator, (ast.Is, ast.Eq, ast.In)) == outcome:
        yield name, constant
    elif constant is None:
        yield name, GIVEN
    elif type(constant) is int:
        yield name, constant + 1
