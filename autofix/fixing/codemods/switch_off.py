"""Switch `inplace` off on the layers of a model whose code is a package's.

Precondition: at every call of each of the model's in-place layers, the input is dead.
"""

import ast
from collections.abc import Iterator
from itertools import pairwise

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.ownership.answer import WRONG, assuming


def candidates(context: Context) -> Iterator[Candidate]:
    packaged, syntax, call = context.hazard.packaged, context.syntax, context.write_node()
    if packaged is None or not packaged.is_layer:
        return
    statement = context.statement()
    if not isinstance(call, ast.Call) or statement is None:
        return
    model = call.func
    if isinstance(model, ast.Attribute) and model.attr == "forward":
        model = model.value
    if any(isinstance(each, (ast.Call, ast.NamedExpr)) for each in ast.walk(model)):
        return
    names = {each.id for each in ast.walk(syntax.tree) if isinstance(each, ast.Name)}
    layer = next(name for name in ("layer", "module", "submodule", "layer_") if name not in names)
    title = "switch `inplace` off on the model's layers"
    proof = context.prover.may_switch_off(syntax.file, model)
    if proof.rests_on == WRONG:  # No other fix is left, short of an edit to the package.
        proof = assuming(proof.assumption)
    for place in dict.fromkeys(filter(None, [_after_building(syntax, call, model), statement])):
        indent, end = syntax.indentation(place), syntax.line_ending(place.lineno)
        if indent is not None:
            step = "\t" if "\t" in indent else "    "
            lines = [
                f"for {layer} in {syntax.text(model)}.modules():",
                f'{indent}{step}if hasattr({layer}, "inplace"):',
                f"{indent}{step * 2}{layer}.inplace = False",
            ]
            edit = syntax.insert_before(place, end.join(lines))
            yield Candidate("switch-off-inplace", title, (edit,), proof)


def _after_building(syntax: Syntax, call: ast.Call, model: ast.expr) -> ast.stmt | None:
    """The statement after the last in the call's own scope that assigns the model."""
    body = getattr(syntax.file.scope_of(syntax.file.statement_of(call)).node, "body", [])
    name = syntax.text(model)
    following = [
        after
        for each, after in pairwise(body)
        if isinstance(each, ast.Assign) and name in map(syntax.text, each.targets)
        if each.lineno < model.lineno
    ]
    return following[-1] if following and not hasattr(following[-1], "decorator_list") else None
