"""Parse and inspect the user's code, in ways that every supported Python has."""

from __future__ import annotations

import ast
import os
import platform
from collections.abc import Iterator, Sequence
from functools import lru_cache
from importlib.util import decode_source
from typing import Any, Tuple

from autofix.portable.keywords import ASYNC_NAME, without_async_names

# The name under which instrumented code finds its `Runtime`.
RUNTIME = "__autofix__"
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
DEFINITIONS = (*FUNCTIONS, ast.ClassDef)
_INERT = (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal, ast.Pass)
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")
# A statement's file, and its first line in the text as it was read.
Place = Tuple[str, int]


class NewerSyntax(BaseException):
    """The worker's Python cannot parse a file. Not an Exception, so that no stub hides it."""


@lru_cache(maxsize=256)
def parse(path: str, source: str | bytes) -> ast.Module:
    """The tree is shared, so it must not be changed."""
    return parse_anew(path, source)


def parse_anew(path: str, source: str | bytes) -> ast.Module:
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
                keyword.arg = "non_blocking" if keyword.arg == ASYNC_NAME else keyword.arg
    return tree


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
        for name in _BLOCKS[:3]:
            if isinstance(getattr(owner, name, None), list) and getattr(owner, name):
                yield owner, name


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope, the compound ones before their parts."""
    for statement in body:
        yield statement
        for owner, name in () if isinstance(statement, DEFINITIONS) else blocks(statement):
            yield from statements(getattr(owner, name))


def header(statement: ast.stmt) -> list[ast.AST]:
    """A simple statement itself, or a compound one's parts outside its blocks."""
    if not any(blocks(statement)):
        return [statement]
    fields = (value for name, value in ast.iter_fields(statement) if name not in _BLOCKS)
    parts = (each for value in fields for each in (value if isinstance(value, list) else [value]))
    return [each for each in parts if isinstance(each, ast.AST)]


def header_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    return (node for part in header(statement) for node in ast.walk(part))


def spans(node: ast.stmt | ast.expr, lines: Sequence[int], wanted: set[int]) -> bool:
    """Whether it holds a wanted line. `lines` are the numbers in the text as it was read."""
    return not wanted.isdisjoint(lines[node.lineno - 1 : node.end_lineno])


def header_lines(statement: ast.stmt) -> range:
    """A simple statement's lines, or those of a compound one before its body."""
    body = getattr(statement, "body", None) or [n.pattern for n in getattr(statement, "cases", ())]
    last = max(statement.lineno, body[0].lineno - 1) if body else statement.end_lineno
    first = min(each.lineno for each in [statement, *getattr(statement, "decorator_list", ())])
    return range(first, (last or statement.lineno) + 1)


def is_inert(statement: ast.stmt) -> bool:
    """It does nothing that the lines which use it would not show."""
    is_docstring = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_docstring or isinstance(statement, _INERT)


def filled(template: str, like: ast.AST, **parts: Any) -> Any:
    """A statement of ours at the position of `like`, with nodes for the names in `parts`."""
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
    for name in filter(None, qualified.replace(".<locals>", "").split(".")):
        inner = (s for s in statements(found.body if found else []) if isinstance(s, DEFINITIONS))
        found = next((each for each in reversed(list(inner)) if each.name == name), None)
    return found
