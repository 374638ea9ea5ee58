"""Put a write to a leaf under `torch.no_grad()`."""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.with_blocks import wrapped


def candidates(context: Context) -> Iterator[Candidate]:
    statement = context.statement()
    if context.hazard.kind != "leaf" or not (context.hazard.effects.setup or context.unsafe):
        return
    if statement is not None and _only_writes(statement):
        edits = wrapped(
            context.syntax, statement, "no_grad()", lambda other: _needs_the_same(context, other)
        )
        yield Candidate("no-grad", "write under `torch.no_grad()`", tuple(edits))


def _only_writes(statement: ast.stmt) -> bool:
    """Anything else that the statement computes would lose its gradient."""
    if isinstance(statement, ast.Assign):
        return all(isinstance(target, (ast.Subscript, ast.Tuple)) for target in statement.targets)
    return isinstance(statement, (ast.AugAssign, ast.Expr))


def _needs_the_same(context: Context, statement: ast.stmt) -> bool:
    """Neighbours that do share one `with`."""
    syntax = context.syntax
    start, end = syntax.range(statement)
    return _only_writes(statement) and any(
        start <= syntax.source.offsets(each.write.span)[0] < end
        for each in context.others
        if each.kind == "leaf" and each.effects.setup and each.write.span.path == syntax.source.path
    )
