"""Clone at the write, so that it hits a copy.

Preconditions: what is cloned is always a tensor, and the old tensor is dead from the clone on.
"""

import ast
from collections.abc import Iterator

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.ownership.prover import Result, Variable

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
# Within these, the write may run zero or many times, or the name may mean something else.
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def at_write(context: Context) -> Iterator[Candidate]:
    syntax, node, statement = context.syntax, context.write_node(), context.statement()
    if node is None or statement is None or not context.may_stop_write():
        return
    uses_result = isinstance(node, ast.Call) and not isinstance(statement, ast.Expr)
    target = syntax.find(context.hazard.effects.target, ast.expr)
    if uses_result and target is not None:
        proof = context.may_replace(Result(target)) & context.is_tensor(syntax, target)
        edits = tuple(syntax.call_method(target, "clone()"))
        yield Candidate("clone", "write to a clone", edits, proof)
    yield from _rebinding(context, hoisted=True)


def in_each_iteration(context: Context) -> Iterator[Candidate]:
    """A whole new tensor each time round, which is the last resort."""
    yield from _rebinding(context, hoisted=False)


def _rebinding(context: Context, hoisted: bool) -> Iterator[Candidate]:
    syntax, variable = context.syntax, context.rebindable()
    node, statement = context.write_node(), context.statement()
    if variable is None or node is None or not isinstance(statement, _SIMPLE):
        return
    if any(isinstance(each, _CONDITIONAL) for each in syntax.ancestors(node)):
        return
    name = variable.id
    loop = _outermost_loop(syntax, statement, name)
    if hoisted or loop is not statement:
        place = loop if hoisted else statement
        proof = context.may_replace(Variable(place, name)) & context.is_tensor(syntax, variable)
        edit = syntax.insert_before(place, f"{name} = {name}.clone()")
        title = f"clone `{name}` before the {'write' if place is statement else 'loop'}"
        yield Candidate("clone", title, (edit,), proof)


def _outermost_loop(syntax: Syntax, statement: ast.stmt, name: str) -> ast.stmt:
    """The outermost loop in which the variable stays the same tensor, or else the statement."""
    found = statement
    bindings = syntax.file.scope_of(statement).bindings[name]
    anew = (each for each in bindings if not isinstance(syntax.parent(each), ast.AugAssign))
    rebinding = {above for each in anew for above in syntax.ancestors(each)}
    for above in syntax.ancestors(statement):
        if not isinstance(above, (ast.For, ast.While, ast.If)) or above in rebinding:
            break
        if isinstance(above, ast.If):
            # Such a test may be what shows that the variable holds a tensor at all.
            if any(_is_bare(each, name) for each in ast.walk(above.test)):
                break
        else:
            found = above
    return found


def _is_bare(node: ast.AST, name: str) -> bool:
    operands = [*getattr(node, "args", ()), getattr(node, "left", None)]
    return any(getattr(each, "id", "") == name for each in operands)
