"""Have autograd copy all that a statement saves, where no expression stands for the tensor.

It is never safe. TorchScript, `torch.compile(fullgraph=True)` and `torch.func` refuse the hooks,
and an operation that fills a tensor after saving it, as RReLU does, gets a wrong gradient.
"""

import ast

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.with_blocks import wrapped
from autofix.ownership.answer import assuming
from autofix.source.edits import TextEdit

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
_COPYING_HOOKS = "autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)"
_ASSUMED = assuming("this code is never scripted, compiled whole or transformed, and runs no RReLU")


def candidate(context: Context) -> Candidate | None:
    edits: list[TextEdit] = []
    for span in dict.fromkeys(save.span for save in context.hazard.saves):
        syntax = context.syntax_of(span.path)
        node = syntax.find(span, ast.expr) or syntax.find(span, ast.stmt)
        around = [node, *syntax.ancestors(node)] if node else []
        statement = next((each for each in around if isinstance(each, ast.stmt)), None)
        if not isinstance(statement, _SIMPLE) or not _can_wrap(statement, around):
            return None
        edits += wrapped(syntax, statement, _COPYING_HOOKS)
    title = "have autograd copy what this statement saves"
    return (
        Candidate("clone-at-save", title, tuple(dict.fromkeys(edits)), _ASSUMED) if edits else None
    )


def _can_wrap(statement: ast.stmt, around: list[ast.AST]) -> bool:
    """A lambda or a generator runs outside the block, and TorchScript has no hooks."""
    decorators = (each for node in around for each in getattr(node, "decorator_list", ()))
    return not (
        any(isinstance(each, ast.Lambda) for each in around)
        or any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(statement))
        or any("script" in ast.unparse(each) for each in decorators)
    )
