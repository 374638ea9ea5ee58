"""Repairs of a write to a leaf whose new value has a graph, which `no_grad` would cut."""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.precedence import binds_tighter
from autofix.fixing.syntax import Syntax


def plain_buffer(context: Context) -> Iterator[Candidate]:
    """A tensor that only collects results gets its graph from them, and need not be a leaf."""
    hazard, effects = context.hazard, context.hazard.effects
    if hazard.origin is None or not effects.value_has_graph or effects.leaf_needed:
        return
    if effects.escaped not in (None, "shared", "stored"):
        return  # Whoever has it may be training it.
    syntax = context.syntax_of(hazard.origin.path)
    made = syntax.find(hazard.origin, ast.Call)
    around = [made, *syntax.ancestors(made)] if made else []
    is_member = any(getattr(each, "name", "") == "__init__" for each in around)
    if is_member and not (made and _starts_a_sum(made, hazard.write.operation)):
        return  # It may be a weight that was made by hand.
    for call in (each for each in around if isinstance(each, ast.Call)):
        flag = next((each for each in call.keywords if each.arg == "requires_grad"), None)
        if flag is not None and effects.graph_is_seen:
            edit = syntax.without_argument(call, flag)
            yield Candidate("plain-buffer", "drop `requires_grad=True`", (edit,))
        if flag is not None or getattr(call.func, "attr", "") == "requires_grad_":
            edits = tuple(syntax.call_method(call, "clone()"))
            yield Candidate("plain-buffer", "collect the values in a clone of the leaf", edits)
            return


def _starts_a_sum(call: ast.Call, operation: str) -> bool:
    """A single zero that is added to."""
    name = getattr(call.func, "attr", "")
    given = ast.unparse(call.args[0]).strip("[]") if call.args else ""
    is_zero = given in ("()", "1") if name == "zeros" else given in ("0", "0.0")
    return is_zero and operation in ("__iadd__", "add_")


def adapted_list(context: Context, write: ast.AugAssign) -> Iterator[Candidate]:
    """`for p, g in zip(ps, gs): p -= lr * g` becomes `ps = [p - lr * g for p, g in ...]`."""
    syntax = context.syntax
    loop = syntax.parent(write)
    if not isinstance(loop, ast.For) or loop.body != [write] or loop.orelse:
        return
    name = _iterated_list(loop, write.target)
    if name is None or "#" in syntax.text(loop) or not _is_own_list(syntax, loop, name):
        return
    (start, end), _, _ = syntax.operator_and_value(write)
    symbol, value = syntax.source.text[start : end - 1], syntax.text(write.value)
    value = value if binds_tighter(write.value, write.op) else f"({value})"
    items = f"for {syntax.text(loop.target)} in {syntax.text(loop.iter)}"
    edit = syntax.replace(loop, f"{name} = [{syntax.text(write.target)} {symbol} {value} {items}]")
    yield Candidate("out-of-place", f"build a new `{name}`", (edit,), stops_write=True)


def _iterated_list(loop: ast.For, item: ast.expr) -> str | None:
    match loop.target, loop.iter:
        case ast.Tuple(names), ast.Call(ast.Name("zip"), lists) if len(names) == len(lists):
            pairs = zip(names, lists, strict=True)
            source = next((b for a, b in pairs if ast.unparse(a) == ast.unparse(item)), None)
            return source.id if isinstance(source, ast.Name) else None
    return None


def _is_own_list(syntax: Syntax, loop: ast.For, name: str) -> bool:
    """The variable belongs to this function, which reads it again."""
    scope = next(
        each for each in syntax.ancestors(loop) if isinstance(each, (ast.FunctionDef, ast.Module))
    )
    uses = [each for each in ast.walk(scope) if getattr(each, "id", "") == name]
    is_argument = any(isinstance(n, ast.arg) and n.arg == name for n in ast.walk(scope))
    is_bound = is_argument or any(
        isinstance(getattr(each, "ctx", None), ast.Store) for each in uses
    )
    return is_bound and any(getattr(each, "lineno", 0) > (loop.end_lineno or 0) for each in uses)
