"""`x += y` to `x = x + y`, `x.mul_(y)` to `x.mul(y)`, and `out=` to an assignment.

Preconditions: the old tensor is dead; the result keeps the dtype and the strides; and where the
project uses an autocast, that does not widen the out-of-place form.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import leaves
from autofix.fixing.context import Context
from autofix.fixing.precedence import binds_tighter
from autofix.fixing.syntax import Syntax
from autofix.optable.cuda import WIDENED_BY_AUTOCAST
from autofix.optable.table import operation
from autofix.ownership.prover import Augmented, Result
from autofix.source.edits import TextEdit

# The name without the underscore exists, and means something else.
_FALSE_TWINS = ("bernoulli_", "normal_", "fill_", "detach_", "polygamma_")


def candidates(context: Context) -> Iterator[Candidate]:
    node = context.write_node()
    if isinstance(node, ast.AugAssign) and context.hazard.effects.adapts:
        yield from leaves.adapted_list(context, node)
    name = context.hazard.write.operation.removeprefix("__i").strip("_")
    if not context.may_stop_write() or (name in WIDENED_BY_AUTOCAST and context.precision().mixed):
        return
    if isinstance(node, ast.AugAssign):
        yield from _augmented(context, node)
    elif isinstance(node, ast.Call) and _keeps_dtype_and_layout(context):
        yield from _call(context, node)


def _keeps_dtype_and_layout(context: Context) -> bool:
    hazard = context.hazard
    if hazard.effects.changes_dtype or context.doubts_dtype():
        return False
    twin = operation(f"Tensor.{hazard.write.operation.removesuffix('_')}")
    keeps_strides = twin is not None and all(
        each.keeps_strides for form in twin.forms for each in form.outputs
    )
    return keeps_strides or not context.doubts_layout()


def _augmented(context: Context, node: ast.AugAssign) -> Iterator[Candidate]:
    syntax, effects = context.syntax, context.hazard.effects
    # The target is evaluated twice afterwards.
    repeatable = not any(isinstance(n, (ast.Call, ast.NamedExpr)) for n in ast.walk(node.target))
    target = syntax.text(node.target)
    if not effects.whole or not repeatable or "\n" in target:
        return
    (start, end), value_start, parenthesised = syntax.operator_and_value(node)
    symbol, path = syntax.source.text[start : end - 1], syntax.source.path
    wrap = not parenthesised and not binds_tighter(node.value, node.op)
    casts: tuple[bool, ...] = (True,) if effects.changes_dtype else (False, True)
    if not effects.changes_dtype and context.doubts_dtype():
        # A clone before the write reads better than a cast, where there is a variable to clone.
        casts = () if node.target is context.rebindable() else (True,)
    for cast in casts:
        opening = f"{'(' * cast}{target} {symbol} {'(' * wrap}"
        closing = ")" * wrap + f").to({target}.dtype)" * cast
        edits = [TextEdit(path, start, end, "="), syntax.insert(value_start, opening)]
        edits += [syntax.insert(syntax.range(node)[1], closing)] * bool(closing)
        title = f"use `{symbol}` instead of `{symbol}=`" + ", and keep the dtype" * cast
        yield Candidate("out-of-place", title, tuple(edits), context.may_replace(Augmented(node)))


def _call(context: Context, node: ast.Call) -> Iterator[Candidate]:
    syntax, write = context.syntax, context.hazard.write
    chain = [node]
    while isinstance(link := syntax.parent(chain[-1]), ast.Attribute) and link.attr.endswith("_"):
        if not isinstance(call := syntax.parent(link), ast.Call):
            break
        chain.append(call)
    name = None
    if isinstance(syntax.parent(chain[-1]), ast.Expr):
        # Later lines have to use the call's result.
        variable = context.rebindable()
        if variable is None or variable is not syntax.find(context.hazard.effects.target, ast.expr):
            return
        name = variable.id
    start = syntax.range(syntax.file.statement_of(node))[0]
    assignment = [syntax.insert(start, f"{name} = ")] if name else []
    proof = context.may_replace(Result(chain[-1], name))
    if len(chain) > 1 and name is None:
        proof = proof & context.may_replace(Result(node))
    if write.form == "out":
        out = next(keyword for keyword in node.keywords if keyword.arg == "out")
        edits = (*assignment, syntax.without_argument(node, out))
        yield Candidate("out-of-place", "drop `out=`", edits, proof)
    elif write.form == "method":
        title = f"use `{write.operation[:-1]}` instead of `{write.operation}`"
        # A later link of the chain may overwrite what the first one now saves.
        for calls in [chain[:1], *[chain] * (len(chain) > 1)]:
            removals = [_without_underscore(syntax, each) for each in calls]
            if None not in removals:
                edits = (*assignment, *filter(None, removals))
                yield Candidate("out-of-place", title, edits, proof)


def _without_underscore(syntax: Syntax, call: ast.Call) -> TextEdit | None:
    if not isinstance(call.func, ast.Attribute) or call.func.attr in _FALSE_TWINS:
        return None
    name = call.func.attr
    if not name.endswith("_") or not any(operation(f"{p}.{name[:-1]}") for p in ("Tensor", "F")):
        return None
    end = syntax.range(call.func)[1]
    return TextEdit(syntax.source.path, end - 1, end, "")
