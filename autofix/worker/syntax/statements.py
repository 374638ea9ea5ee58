"""What kind of stub stands for the result of a statement that cannot run, by its syntax."""

from __future__ import annotations

import ast
import builtins
import re

import torch

from autofix.portable.syntax.trees import dotted, index_of, words
from autofix.portable.syntax.uses import callee_name, values_read

_COUNTING = frozenset("size dim len int float min max ceil floor getattr round".split())
_VIEWS = frozenset("view view_as transpose permute squeeze unsqueeze narrow unflatten t T".split())
# These give a view as long as nothing before them has reordered the axes.
_VIEWS_OF_CONTIGUOUS = frozenset("reshape flatten contiguous".split())
_MAY_BE_ALIASES = frozenset("to float cuda cpu type_as expand chunk split unbind dropout".split())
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


def _is_unresolved_call(node: ast.AST | None, imported: set[str]) -> bool:
    """Reading knows what torch's own functions and methods save, and what Python's do."""
    if not isinstance(node, ast.Call):
        return False
    name, owner = callee_name(node), getattr(node.func, "value", None)
    known = [builtins] if owner is None else [torch, torch.Tensor, torch.nn.functional, list, dict]
    is_foreign = dotted(owner) == "self" or dotted(node.func).partition(".")[0] in imported
    return is_foreign or not any(hasattr(each, name) for each in known)


def reads_of(node: ast.AST, imported: set[str]) -> dict[str, bool]:
    """The values that it reads, and whether each goes to an unresolved call, which may save it."""
    calls = (each for each in ast.walk(node) if _is_unresolved_call(each, imported))
    handed = {path for call in calls for path in values_read(call)}
    return {path: path in handed for path in values_read(node)}


def may_be_saved(value: ast.AST | None, imported: set[str]) -> bool:
    """Whether it may share the memory of what an unresolved call returned."""
    if isinstance(value, ast.Call) and not _is_unresolved_call(value, imported):
        is_alias = callee_name(value) in _VIEWS | _VIEWS_OF_CONTIGUOUS | _MAY_BE_ALIASES
        return is_alias and any(may_be_saved(n, imported) for n in (value.func, *value.args[:1]))
    if value is None or isinstance(value, (ast.Call, ast.BinOp, ast.UnaryOp)):
        return isinstance(value, ast.Call)
    return any(may_be_saved(each, imported) for each in ast.iter_child_nodes(value))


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
