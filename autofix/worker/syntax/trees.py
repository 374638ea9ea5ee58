"""Parse and inspect the user's code, in ways that every supported Python has."""

from __future__ import annotations

import ast
import os
import platform
from collections.abc import Iterator
from functools import lru_cache
from importlib.util import decode_source
from typing import Any

from autofix.portable.keywords import STAND_IN, without_async_names

# The name under which instrumented code finds its `Runtime`.
RUNTIME = "__autofix__"
DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class NewerSyntax(BaseException):
    """The worker's Python cannot parse a file. Not an Exception, so that nothing forgives it."""


@lru_cache(maxsize=256)
def parse(path: str, source: str | bytes) -> ast.Module:
    try:
        return _tree(path, source)
    except (SyntaxError, ValueError) as error:
        place = f"{os.path.basename(path)}:{getattr(error, 'lineno', 1)}"
        raise NewerSyntax(
            f"Python {platform.python_version()} cannot parse {place}; "
            "name the Python that runs this code with --python"
        ) from None


def _tree(path: str, source: str | bytes) -> ast.Module:
    try:
        return ast.parse(source, path)
    except SyntaxError:
        text = source if isinstance(source, str) else decode_source(source)
    tree = ast.parse(without_async_names(text), path)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in (
            "cuda",
            "copy_",
            "type",
        ):
            for keyword in node.keywords:
                keyword.arg = "non_blocking" if keyword.arg == STAND_IN else keyword.arg
    return tree


def parsed_like(code: str, like: ast.AST) -> ast.stmt:
    """A statement of ours, at the position of one of the user's."""
    return filled(code, like)  # type: ignore[no-any-return]


def words(node: ast.AST) -> set[str]:
    """The names and attributes that occur in it."""
    found = (getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node))
    return {each for each in found if each}


def dotted(node: ast.AST | None) -> str:
    """`a.b.c`, or empty for any other kind of expression."""
    if isinstance(node, ast.Attribute):
        owner = dotted(node.value)
        return owner and f"{owner}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else ""


def index_of(node: ast.Subscript) -> ast.AST:
    """Python 3.8 wraps it, and has a node of its own for a tuple with slices."""
    index: ast.AST = node.slice
    if type(index).__name__ == "Index":
        return vars(index)["value"]  # type: ignore[no-any-return]
    if type(index).__name__ == "ExtSlice":
        parts = [vars(each).get("value", each) for each in vars(index)["dims"]]
        return ast.Tuple(parts, ast.Load())
    return index


def blocks(statement: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Each list of statements directly within a statement, as its owner and field."""
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if isinstance(getattr(owner, name, None), list) and getattr(owner, name):
                yield owner, name


def header_lines(statement: ast.stmt) -> range:
    """A simple statement's lines, or those of a compound one before its body."""
    body = getattr(statement, "body", None)
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno
    return range(statement.lineno, (last or statement.lineno) + 1)


def filled(template: str, like: ast.AST, **parts: Any) -> Any:
    """Like `parsed_like`, with an expression or a list of statements for each name in `parts`."""
    position = {name: getattr(like, name) for name in ast.stmt._attributes}

    # By hand, since `ast.NodeTransformer` would double the time that loading takes.
    def placed(node: Any) -> Any:
        if type(node) is ast.Name and node.id in parts:
            return parts[node.id]
        fields = vars(node)
        for name in node._fields:
            value = fields.get(name)
            if type(value) is list:
                members = [placed(each) if isinstance(each, ast.AST) else each for each in value]
                fields[name] = [n for m in members for n in (m if type(m) is list else [m])]
            elif isinstance(value, ast.AST):
                fields[name] = placed(value)
        if node._attributes:
            fields.update(position)
        return fields["value"] if type(node) is ast.Expr and type(fields["value"]) is list else node

    return placed(ast.parse(template).body[0])


@lru_cache(maxsize=256)
def definition_named(tree: ast.AST, qualified: str) -> Any:
    """The last one of that name, however deep in classes, functions and branches it lies."""
    found: Any = tree
    for name in qualified.replace(".<locals>", "").split("."):
        pending, found = [found] if found else [], None
        for parent in pending:
            for statement in (s for owner, block in blocks(parent) for s in getattr(owner, block)):
                if not isinstance(statement, DEFINITIONS):
                    pending.append(statement)
                elif statement.name == name:
                    found = statement
    return found
