"""What a parameter without an annotation must be, from how its function uses it."""

from __future__ import annotations

import ast

import torch

from autofix.verify.worker.guesses import MODULE, RECORD
from autofix.verify.worker.syntax import dotted, index_of, parse

LIST = "list[]"
_ITERATING = ("len", "zip", "enumerate", "reversed")


def uses_in(path: str, code: str, qualified: str) -> dict[str, str]:
    """An annotation for each name that is used as a record, a list or a model."""
    scope: ast.AST | None = parse(path, code)
    for name in qualified.split("."):
        members = getattr(scope, "body", ())
        scope = next((each for each in members if getattr(each, "name", "") == name), None)
    found: dict[str, str] = {}
    tensors = set()
    if not isinstance(scope, ast.FunctionDef):
        return {}
    given = {each.arg for each in scope.args.args if each.annotation is None} - {"self", "cls"}
    for node in ast.walk(scope):
        name = dotted(getattr(node, "value", None))
        if isinstance(node, ast.Subscript):
            index = index_of(node)
            if isinstance(index, ast.Constant) and isinstance(index.value, str):
                found[name] = RECORD
            elif isinstance(index, ast.Tuple):
                tensors.add(name)
            else:
                found.setdefault(name, LIST)
        elif isinstance(node, ast.Attribute):
            if hasattr(torch.Tensor, node.attr):
                tensors.add(name)
            else:
                found[name] = RECORD
        elif isinstance(node, (ast.For, ast.comprehension)):
            found.setdefault(dotted(node.iter), LIST)
        elif isinstance(node, ast.Call) and dotted(node.func) in _ITERATING:
            found = {**{dotted(each): LIST for each in node.args}, **found}
        elif isinstance(node, ast.Call):
            found[dotted(node.func)] = MODULE
    return {n: k for n, k in found.items() if n in given and (k != LIST or n not in tensors)}
