"""What kind of stub stands for the result of a statement that cannot run, by its syntax."""

from __future__ import annotations

import ast
import re

from autofix.worker.syntax.trees import dotted, index_of, words
from autofix.worker.syntax.uses import callee_name

_COUNTING = frozenset("size dim len int float min max ceil floor getattr round".split())
_VIEWS = frozenset("view view_as transpose permute squeeze unsqueeze narrow unflatten t T".split())
# These give a view as long as nothing before them has reordered the axes.
_VIEWS_OF_CONTIGUOUS = frozenset("reshape flatten contiguous".split())
_BUILDS_A_LAYER = re.compile(r"[A-Z]|(?i:layer|conv|norm|block|act|make|build|create|get_|clone)")


def kind_of(value: ast.expr | None, in_constructor: bool) -> str:
    """`layer`, `setting`, `scalar`, `list` or `tensor`."""
    if value is None:
        return "tensor"
    names = {callee_name(each) for each in ast.walk(value) if isinstance(each, ast.Call)}
    if not in_constructor:
        if names <= _COUNTING and words(value) & {"shape", "size", "len", "int"}:
            return "setting"
        return "list" if isinstance(value, (ast.List, ast.ListComp)) else "tensor"
    if "Parameter" in names or ("torch" in words(value) and "nn" not in words(value)):
        return "scalar"
    is_looked_up = isinstance(value, ast.Subscript) and dotted(value.value).isupper()
    is_built = any(_BUILDS_A_LAYER.search(name) or not name for name in names)
    return "layer" if is_looked_up or is_built else "setting"


def viewed(value: ast.AST | None) -> str:
    """The variable of which an expression is a view, if its text shows that."""
    may_copy = False
    while not isinstance(value, ast.Name):
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
            value = value.func
        if isinstance(value, ast.Attribute) and value.attr in _VIEWS_OF_CONTIGUOUS:
            may_copy = True
        elif isinstance(value, ast.Attribute) and value.attr in _VIEWS:
            if may_copy and value.attr != "view":
                return ""
        elif not isinstance(value, ast.Subscript) or may_copy or not _is_basic(index_of(value)):
            return ""
        value = value.value
    return value.id


def _is_basic(index: ast.AST) -> bool:
    parts = index.elts if isinstance(index, ast.Tuple) else [index]
    return all(isinstance(each, (ast.Slice, ast.Constant, ast.UnaryOp)) for each in parts) and (
        not any(isinstance(getattr(each, "op", None), ast.Invert) for each in parts)
    )
