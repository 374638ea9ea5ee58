"""Switch `inplace=True` off."""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.optable.table import operation


def candidates(context: Context) -> Iterator[Candidate]:
    hazard = context.hazard
    place = hazard.write.configured
    if hazard.write.form not in ("flag", "call") or place is None or hazard.flag_needed:
        return
    syntax = context.syntax_of(place.path)
    node = syntax.find(place, ast.expr)
    if node is not None and _is_called_for_effect(syntax, node):
        return
    flag = _flag_of(node, hazard.write.operation) if isinstance(node, ast.Call) else node
    # A variable is somebody's option. Override it only where no call can take a clone.
    if flag is None or (not isinstance(flag, ast.Constant) and hazard.effects.target):
        return
    syntax.find(syntax.source.span(flag), ast.expr)
    above = syntax.parent(flag)
    argument = above if isinstance(above, ast.keyword) else flag
    call = syntax.parent(argument)
    edit = syntax.replace(flag, "False")
    if hazard.effects.own_flag and isinstance(call, ast.Call):
        if argument is not flag or call.args[-1] is flag:
            edit = syntax.without_argument(call, argument)
    yield Candidate("drop-inplace", "drop `inplace=True`", (edit,), stops_write=True)


def _is_called_for_effect(syntax: Syntax, flag: ast.expr) -> bool:
    """`self.relu(x)` as a statement, perhaps in a method that the analysis never ran."""
    assignments = (each for each in syntax.ancestors(flag) if isinstance(each, ast.Assign))
    names = {_last_name(target) for each in assignments for target in each.targets} - {""}
    nodes = list(ast.walk(syntax.tree))
    for each in nodes:
        if isinstance(each, ast.Assign) and _may_be_the_layer(each.value, names):
            names |= {target.id for target in each.targets if isinstance(target, ast.Name)}
    return any(
        isinstance(each, ast.Expr)
        and isinstance(each.value, ast.Call)
        and _may_be_the_layer(each.value.func, names)
        for each in nodes
    )


def _may_be_the_layer(node: ast.expr, names: set[str]) -> bool:
    """By one of its names, or fetched from `self` by a name that is computed."""
    match node:
        case ast.Call(ast.Name("getattr"), [_, ast.Constant(name), *_]):
            return name in names
        case ast.Call(ast.Name("getattr"), [ast.Name("self"), *_]):
            return True
        case ast.Call(ast.Attribute(_, "get_submodule" | "__getattr__")):
            return True
        case ast.Subscript(owner):
            return _last_name(owner) in {*names, "_modules"}
    return _last_name(node) in names


def _last_name(node: ast.expr) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _flag_of(call: ast.Call, name: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == "inplace":
            return keyword.value
    layer, function = operation(f"nn.{name}"), operation(f"F.{name}")
    parameters = layer.constructor if layer else function.forms[0].params if function else ()
    flag = dict(zip(parameters, call.args, strict=False)).get("inplace")
    return None if any(isinstance(each, ast.Starred) for each in call.args) else flag
