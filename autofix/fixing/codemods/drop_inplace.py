"""Switch `inplace=True` off.

Precondition: at every call of every layer and function that gets the flag, the input is dead.
Where a loop switches it on after the layers are built, the patch exempts one of them, by a name
that holds nothing else.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.index.scopes import last_name
from autofix.optable.table import operation


def candidates(context: Context) -> Iterator[Candidate]:
    hazard = context.hazard
    place = hazard.write.configured
    if hazard.write.form not in ("flag", "call") or place is None:
        return
    syntax = context.syntax_of(place.path)
    node = syntax.find(place, ast.expr)
    flag = _flag_of(node, hazard.write.operation) if isinstance(node, ast.Call) else node
    if flag is None and isinstance(node, ast.Call):
        yield from _exempted(context, syntax, node)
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


def _exempted(context: Context, syntax: Syntax, built: ast.Call) -> Iterator[Candidate]:
    """`self.head[3].inplace = False`, after `for m in self.modules(): m.inplace = True`."""
    statement = syntax.file.statement_of(built)
    name = _name_of(context, syntax, built, statement)
    block = syntax.file.block_of(statement)
    later = [each for each in block[block.index(statement) :] if _sets_a_flag(each)]
    if name and later:
        edit = syntax.insert_after(later[-1], f"{name}.inplace = False")
        proof = context.prover.might_be_in_place(syntax.file, built)
        yield Candidate("drop-inplace", f"switch `inplace` off for `{name}`", (edit,), proof)


def _name_of(context: Context, syntax: Syntax, built: ast.Call, statement: ast.stmt) -> str | None:
    types = context.prover.types(syntax.file)
    match statement:
        case ast.Assign([target], ast.Call(callee, layers) as made) if types.is_fixed(target, made):
            if made is built:
                return syntax.text(target)
            is_chain = last_name(callee) == "Sequential" and ast.Starred not in map(type, layers)
            if is_chain and built in layers:
                return f"{syntax.text(target)}[{layers.index(built)}]"
    return None


def _sets_a_flag(statement: ast.stmt) -> bool:
    attributes = (each for each in ast.walk(statement) if isinstance(each, ast.Attribute))
    return any(each.attr == "inplace" and type(each.ctx) is ast.Store for each in attributes)


def _flag_of(call: ast.Call, name: str) -> ast.expr | None:
    for keyword in call.keywords:
        if keyword.arg == "inplace":
            return keyword.value
    layer, function = operation(f"nn.{name}"), operation(f"F.{name}")
    parameters = layer.constructor if layer else function.forms[0].params if function else ()
    flag = dict(zip(parameters, call.args, strict=False)).get("inplace")
    return None if any(isinstance(each, ast.Starred) for each in call.args) else flag
