"""What a function's own text says that its parameters must be."""

from __future__ import annotations

import ast

import torch

from autofix.portable.syntax.trees import dotted, index_of
from autofix.worker.stubs.guesses import INDEX, LIST, MODULE, RECORD

_ITERATING = ("len", "zip", "enumerate", "reversed")


def uses_in(function: ast.FunctionDef | None) -> dict[str, str]:
    """An annotation for each name that is used as a record, list, model, index or count."""
    found: dict[str, str] = {}
    tensors = set()
    for node in ast.walk(function) if function else ():
        name = dotted(getattr(node, "value", None))
        if isinstance(node, ast.Subscript):
            index = index_of(node)
            if isinstance(index, ast.Constant) and isinstance(index.value, str):
                found[name] = RECORD
            elif isinstance(index, ast.Tuple):
                tensors.add(name)
            else:
                found.setdefault(name, LIST)
            for each in index.elts if isinstance(index, ast.Tuple) else [index]:
                found[dotted(each.value if isinstance(each, ast.Subscript) else each)] = INDEX
        elif isinstance(node, ast.Attribute):
            if hasattr(torch.Tensor, node.attr):
                tensors.add(name)
            else:
                found[name] = RECORD
        elif isinstance(node, ast.BinOp):
            tensors |= {dotted(node.left), dotted(node.right)}
        elif isinstance(node, (ast.For, ast.comprehension)):
            found.setdefault(dotted(node.iter), LIST)
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
            found.setdefault(name, LIST)
        elif isinstance(node, ast.Call) and dotted(node.func) in _ITERATING:
            found = {**{dotted(each): LIST for each in node.args}, **found}
        elif isinstance(node, ast.Call) and dotted(node.func) == "range":
            found.update({dotted(each): "int" for each in node.args})
        elif isinstance(node, ast.Call):
            found[dotted(node.func)] = MODULE
    return {name: kind for name, kind in found.items() if kind != LIST or name not in tensors}
