"""Watch each expression of an essential statement, so that one which fails can be replaced."""

from __future__ import annotations

import ast
import copy
from typing import Any, NamedTuple

from autofix.portable.syntax.trees import RUNTIME, Place, dotted, filled, words
from autofix.worker.syntax.route import Route, text_of

SUBSTITUTER = f"{RUNTIME}.substituter"
_WATCHED = (
    ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp, ast.Compare,
    ast.BoolOp, ast.IfExp, ast.ListComp,
)  # fmt: skip
_NOT_ENTERED = (ast.Lambda, ast.JoinedStr, ast.GeneratorExp, ast.NamedExpr)
_NOT_OPERANDS = ("self", "super", "torch", "nn", RUNTIME)


class Part(NamedTuple):
    """One expression. A statement's parts are listed in the order in which they are finished."""

    text: str
    """The same in both versions: a variable's name, or the dump of any other expression."""
    name: str
    role: str
    """`callee`, `index`, `attribute` or empty."""
    operands: tuple[int, ...]
    replaceable: bool
    written: bool
    """It mentions what the write goes through, so the hazard may be lost with it."""
    unpacked: int = 0
    """For a statement, how many targets its value is spread over."""


class Operands:
    def __init__(self, key: Place, route: Route) -> None:
        self.key, self.route = key, route
        self.parts: list[tuple[Any, ...]] = []

    def watched(self, statement: ast.stmt) -> Any:
        """The statement itself is the last part."""
        operands: list[int] = []
        statement = self._within(statement, "", operands)
        unpacked = len(getattr(getattr(statement, "targets", [None])[0], "elts", ()))
        self.parts.append(tuple(Part("", "", "", tuple(operands), False, True, unpacked)))
        return statement

    def _within(self, node: Any, role: str, operands: list[int]) -> Any:
        own = copy.copy(node)
        fields = list(ast.iter_fields(node))
        # Python evaluates an assignment's value before its targets.
        for field, value in reversed(fields) if isinstance(node, ast.Assign) else fields:
            inner = {"func": "callee", "slice": "index"}.get(field, role)
            if isinstance(value, list):
                setattr(own, field, [self._visit(each, inner, operands) for each in value])
            elif field != "annotation":
                name = getattr(node, "arg", None) or ""
                setattr(own, field, self._visit(value, inner, operands, name))
        return own

    def _visit(self, node: Any, role: str, siblings: list[int], keyword: str = "") -> Any:
        if not isinstance(node, ast.AST) or isinstance(node, _NOT_ENTERED):
            return node
        if dotted(node) in _NOT_OPERANDS or dotted(node).startswith(("torch.", "nn.", RUNTIME)):
            return node
        is_stored = isinstance(getattr(node, "ctx", None), (ast.Store, ast.Del))
        if is_stored or not isinstance(node, _WATCHED):
            return self._within(node, role if not isinstance(node, ast.Slice) else "", siblings)
        operands: list[int] = []
        own, text = self._within(node, "", operands), text_of(node)
        is_variable = dotted(node) in self.route.variables.get(self.key, ())
        calls_the_way = any(
            isinstance(each, ast.Call) and text_of(each.func) in self.route.callees[self.key]
            for each in ast.walk(node)
        )
        part = Part(
            text=text,
            name=keyword or getattr(node, "attr", None) or dotted(node),
            role=role or "attribute" * isinstance(node, ast.Attribute),
            operands=tuple(operands),
            replaceable=text in self.route.kept[self.key] and not calls_the_way,
            written=not words(node).isdisjoint(self.route.written),
        )
        # The receiver of a method counts as an operand of the call.
        siblings += operands if role == "callee" else ()
        siblings.append(len(self.parts))
        self.parts.append(tuple(part))
        place, number = (*self.key, part.text), len(self.parts) - 1
        code = f"{SUBSTITUTER}.finished({number}, {SUBSTITUTER}.given({place!r}) "
        code += (
            f"if {SUBSTITUTER}.replaces({number}, {place if not is_variable else None!r}) else OWN)"
        )
        return filled(code, node, OWN=own).value
