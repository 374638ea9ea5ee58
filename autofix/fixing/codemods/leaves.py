"""Repairs of a write to a leaf whose new value has a graph, which `no_grad` would cut.

Precondition of the clone: nobody trains the leaf or asks for its gradient. `requires_grad=True`
stays, or a buffer that gets no value, as on an empty batch, would have no graph.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import ADAPTS, Context
from autofix.fixing.precedence import binds_tighter
from autofix.fixing.syntax import Syntax
from autofix.index.scopes import last_name
from autofix.ownership.answer import PROVED, assuming
from autofix.rule import quoted


def plain_buffer(context: Context) -> Iterator[Candidate]:
    """A tensor that only collects results gets its graph from them, and need not be a leaf."""
    hazard, effects = context.hazard, context.hazard.effects
    if hazard.origin is None or not effects.value_has_graph or effects.leaf_needed:
        return
    syntax = context.syntax_of(hazard.origin.path)
    made = syntax.find(hazard.origin, ast.Call)
    for call in [made, *syntax.ancestors(made)] if made else ():
        if isinstance(call, ast.Call) and _makes_a_leaf(call):
            proof = PROVED
            if context.prover.is_leaf_needed(syntax.file, call):
                proof = assuming(f"nobody trains {quoted(syntax.text(call))} or reads its gradient")
            edits = tuple(syntax.call_method(call, "clone()"))
            yield Candidate(
                "plain-buffer", "collect the values in a clone of the leaf", edits, proof
            )
            return


def _makes_a_leaf(call: ast.Call) -> bool:
    has_flag = any(each.arg == "requires_grad" for each in call.keywords)
    return has_flag or last_name(call.func) == "requires_grad_"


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
    yield Candidate("out-of-place", f"build a new `{name}`", (edit,), ADAPTS)


def _iterated_list(loop: ast.For, item: ast.expr) -> str | None:
    match loop.target, loop.iter:
        case ast.Tuple(names), ast.Call(ast.Name("zip"), lists) if len(names) == len(lists):
            pairs = zip(names, lists, strict=True)
            source = next((b for a, b in pairs if ast.unparse(a) == ast.unparse(item)), None)
            return source.id if isinstance(source, ast.Name) else None
    return None


def _is_own_list(syntax: Syntax, loop: ast.For, name: str) -> bool:
    """The variable belongs to this function, which reads it again."""
    scope = syntax.file.scope_of(loop)
    uses = (each for each in ast.walk(scope.node) if type(each) is ast.Name and each.id == name)
    return name in scope.bindings and any(each.lineno > (loop.end_lineno or 0) for each in uses)
