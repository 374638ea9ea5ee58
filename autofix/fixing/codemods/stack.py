"""`torch.tensor(losses)` to `torch.stack(losses)`, which keeps the graph.

Preconditions: nothing else cuts the graph, the call has no other argument, and that is a list.
The shapes of its items are not known, so the patch is never safe.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.ownership.answer import assuming
from autofix.source.edits import TextEdit

_LISTS = (ast.List, ast.Tuple, ast.ListComp)
_SCALARS = assuming("every item is a tensor without dimensions, and all are on one device")


def candidates(context: Context) -> Iterator[Candidate]:
    syntax = context.syntax
    match context.write_node():
        case ast.Call(ast.Attribute(ast.Name(owner), "tensor") as callee, [items], []):
            is_plain = owner == syntax.name_of_torch() and not context.hazard.aliases
            if is_plain and _is_a_list(context, items):
                end = syntax.range(callee)[1]
                edit = TextEdit(syntax.source.path, end - len(callee.attr), end, "stack")
                yield Candidate("stack", "use `torch.stack`", (edit,), _SCALARS)


def _is_a_list(context: Context, node: ast.expr) -> bool:
    if not isinstance(node, ast.Name):
        return isinstance(node, _LISTS)
    values = list(context.index.assigned(context.syntax.file, node))
    return bool(values) and all(isinstance(each, _LISTS) for each in values)
