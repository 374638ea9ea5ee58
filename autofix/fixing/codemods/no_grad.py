"""Put a write to a leaf under `torch.no_grad()`.

Preconditions: the statement does nothing but write, and what it writes has no graph, or one that
leads only to the leaf itself.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.with_blocks import wrapped
from autofix.ownership.answer import PROVED, Answer, assuming
from autofix.rule import quoted


def candidates(context: Context) -> Iterator[Candidate]:
    statement = context.statement()
    if context.hazard.kind != "leaf" or not (context.hazard.effects.setup or context.unsafe):
        return
    if statement is not None and _only_writes(statement):
        edits = wrapped(
            context.syntax, statement, "no_grad()", lambda other: _needs_the_same(context, other)
        )
        title = "write under `torch.no_grad()`"
        yield Candidate("no-grad", title, tuple(edits), _cuts_no_graph(context, statement))


def _cuts_no_graph(context: Context, statement: ast.stmt) -> Answer:
    types = context.prover.types(context.syntax.file)
    target: ast.expr | None = None
    values: list[ast.expr] = []
    match statement:
        case ast.AugAssign(target, _, value) | ast.Assign([target, *_], value):
            values = [value]
        case ast.Expr(ast.expr() as target):
            while isinstance(target, ast.Call) and isinstance(target.func, ast.Attribute):
                values += [*target.args, *(each.value for each in target.keywords)]
                target = target.func.value
            if isinstance(target, ast.Call):  # A function, which may do anything.
                values.append(target)
            if (written := context.syntax.find(context.hazard.effects.target, ast.expr)) in values:
                target = written  # As in `torch.add(x, y, out=x)`.
    for each in values:
        if types.has_graph(each, but=target):
            text = quoted(context.syntax.text(each))
            return assuming(f"no gradient is meant to flow back through {text}")
    return PROVED


def _only_writes(statement: ast.stmt) -> bool:
    """Anything else that the statement computes would lose its gradient."""
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, (ast.Subscript, ast.Tuple)) for target in statement.targets)
    return isinstance(statement, (ast.AugAssign, ast.Expr))


def _needs_the_same(context: Context, statement: ast.stmt) -> bool:
    """Neighbours that do share one `with`."""
    syntax = context.syntax
    start, end = syntax.range(statement)
    is_alike = _only_writes(statement) and _cuts_no_graph(context, statement) == PROVED
    return is_alike and any(
        start <= syntax.source.offsets(each.write.span)[0] < end
        for each in context.others
        if each.kind == "leaf" and each.effects.setup and each.write.span.path == syntax.source.path
    )
