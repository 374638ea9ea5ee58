"""Parse and inspect the user's code, in ways that every supported Python has."""

from __future__ import annotations

import ast
import os
import platform
from functools import lru_cache

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


class NewerSyntax(BaseException):
    """The worker's Python cannot parse a file. Not an Exception, so that nothing forgives it."""


@lru_cache(maxsize=256)
def parse(path: str, source: str | bytes) -> ast.Module:
    try:
        return ast.parse(source, path)
    except (SyntaxError, ValueError) as error:
        place = f"{os.path.basename(path)}:{getattr(error, 'lineno', 1)}"
        raise NewerSyntax(
            f"Python {platform.python_version()} cannot parse {place}; "
            "name the Python that runs this code with --python"
        ) from None


def parsed_like(code: str, like: ast.AST) -> ast.stmt:
    """A statement of ours, at the position of one of the user's."""
    statement = ast.parse(code).body[0]
    for node in ast.walk(statement):
        ast.copy_location(node, like)
    return statement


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
