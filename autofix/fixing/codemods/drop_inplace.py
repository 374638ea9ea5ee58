"""Switch `inplace=True` off.

Precondition: at every call of every layer and function that gets the flag, the input is dead.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.optable.table import operation


def candidates(context: Context) -> Iterator[Candidate]:
    hazard = context.hazard
    place = hazard.write.configured
    if hazard.write.form not in ("flag", "call") or place is None:
        return
    syntax = context.syntax_of(place.path)
    node = syntax.find(place, ast.expr)
    flag = _flag_of(node, hazard.write.operation) if isinstance(node, ast.Call) else node
    # A variable is somebody's option. Override it only where no call can take a clone.
    if flag is None or (not isinstance(flag, ast.Constant) and hazard.effects.target):
        return
    above = syntax.parent(flag)
    argument = above if isinstance(above, ast.keyword) else flag
    call = syntax.parent(argument)
    edit = syntax.replace(flag, "False")
    if hazard.effects.own_flag and isinstance(call, ast.Call):
        if argument is not flag or call.args[-1] is flag:
            edit = syntax.without_argument(call, argument)
    proof = context.prover.may_drop_flag(syntax.file, flag)
    yield Candidate("drop-inplace", "drop `inplace=True`", (edit,), proof)


def _flag_of(call: ast.Call, name: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == "inplace":
            return keyword.value
    layer, function = operation(f"nn.{name}"), operation(f"F.{name}")
    parameters = layer.constructor if layer else function.forms[0].params if function else ()
    flag = dict(zip(parameters, call.args, strict=False)).get("inplace")
    return None if any(isinstance(each, ast.Starred) for each in call.args) else flag
