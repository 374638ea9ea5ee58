"""Clone at the write, so that it hits a copy, or at the save, so that autograd keeps one."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from autofix.analysis import guesses
from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.fixing.syntax import Syntax
from autofix.fixing.with_blocks import wrapped
from autofix.hazard import Save
from autofix.source.edits import TextEdit

_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
# Within these, the write may run zero or many times, or the name may mean something else.
_CONDITIONAL = (ast.IfExp, ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_COPYING_HOOKS = "autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)"


def at_write(context: Context) -> Iterator[Candidate]:
    syntax, effects = context.syntax, context.hazard.effects
    node, statement = context.write_node(), context.statement()
    if node is None or statement is None or not context.may_stop_write():
        return
    uses_result = isinstance(node, ast.Call) and not isinstance(statement, ast.Expr)
    target = syntax.find(effects.target, ast.expr)
    if uses_result and not effects.name_read and target is not None:
        edits = tuple(syntax.call_method(target, "clone()"))
        yield Candidate("clone", "write to a clone", edits, stops_write=True)
    yield from _rebinding(context, hoisted=True)


def in_each_iteration(context: Context) -> Iterator[Candidate]:
    """A whole new tensor each time round, which is the last resort."""
    yield from _rebinding(context, hoisted=False)


def _rebinding(context: Context, hoisted: bool) -> Iterator[Candidate]:
    syntax, name = context.syntax, context.rebindable_name()
    node, statement = context.write_node(), context.statement()
    if name is None or node is None or not isinstance(statement, _SIMPLE):
        return
    if any(isinstance(each, _CONDITIONAL) for each in syntax.ancestors(node)):
        return
    loop = _outermost_loop(syntax, statement, name)
    if hoisted or loop is not statement:
        place = loop if hoisted else statement
        edit = syntax.insert_before(place, f"{name} = {name}.clone()")
        title = f"clone `{name}` before the {'write' if place is statement else 'loop'}"
        yield Candidate("clone", title, (edit,), stops_write=True)


def _outermost_loop(syntax: Syntax, statement: ast.stmt, name: str) -> ast.stmt:
    """The outermost loop in which the variable stays the same tensor, or else the statement."""
    found = statement
    for above in syntax.ancestors(statement):
        if not isinstance(above, (ast.For, ast.While, ast.If)) or _rebinds(above, name):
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


def _rebinds(block: ast.stmt, name: str) -> bool:
    updated = {id(each.target) for each in ast.walk(block) if isinstance(each, ast.AugAssign)}
    stores = (n for n in ast.walk(block) if isinstance(n, ast.Name) and n.id == name)
    return any(not isinstance(n.ctx, ast.Load) and id(n) not in updated for n in stores)


def at_save(context: Context) -> Iterator[Candidate]:
    candidate = of_saves(context, context.hazard.saves)
    if candidate is not None and (unseen := _around_unknown_layer(context)):
        yield replace(candidate, edits=(*unseen, *candidate.edits))
    if candidate is not None:
        yield candidate


def _around_unknown_layer(context: Context) -> list[TextEdit]:
    """The write stays because a layer out of sight got the tensor, and layers save their input."""
    effects, stack = context.hazard.effects, context.hazard.write.stack
    place = effects.alias_read
    if place is None or effects.escaped != "unknown call" or place.path != stack[-1].path:
        return []
    if not stack[-1].function.endswith(".forward") or not context.has_hooks:
        return []
    syntax = context.syntax_of(place.path)
    call = syntax.find(place, ast.Call)
    around = [call, *syntax.ancestors(call)] if call else []
    statement = next((each for each in around if isinstance(each, ast.stmt)), None)
    if not isinstance(statement, (ast.Assign, ast.AugAssign)) or not _can_wrap(statement, around):
        return []
    is_layer = call is not None and guesses.CALLS_A_LAYER.match(ast.unparse(call.func))
    return wrapped(syntax, statement, _COPYING_HOOKS) if is_layer else []


def of_saves(context: Context, saves: Sequence[Save]) -> Candidate | None:
    edits, known = [], (*context.hazard.saves, *saves)
    unclonable = {save.span for save in known if save.unclonable}
    saves = [save for save in saves if save.span not in unclonable]
    for place in dict.fromkeys(save.operand for save in saves if save.operand is not None):
        syntax = context.syntax_of(place.path)
        node = syntax.find(place, ast.expr)
        if node is not None and isinstance(getattr(node, "ctx", ast.Load()), ast.Load):
            edits += syntax.call_method(node, "clone()")
        elif isinstance(node, ast.Name):
            above = next(each for each in syntax.ancestors(node) if isinstance(each, ast.stmt))
            if isinstance(above, ast.Assign):
                edits.append(syntax.insert_after(above, f"{node.id} = {node.id}.clone()"))
    for save in saves:
        edits += _detour(context, save) if save.operand is None and save.written else []
    if not edits:
        return None
    return Candidate("clone-at-save", "give autograd a copy of its own", tuple(edits))


def snapshot(context: Context) -> Candidate | None:
    """For a save that no expression stands for, as inside a `Sequential` or behind a hook."""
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
    return Candidate("clone-at-save", title, tuple(dict.fromkeys(edits))) if edits else None


def _can_wrap(statement: ast.stmt, around: list[ast.AST]) -> bool:
    """A lambda or a generator runs outside the block, and TorchScript has no hooks."""
    decorators = (each for node in around for each in getattr(node, "decorator_list", ()))
    return not (
        any(isinstance(each, ast.Lambda) for each in around)
        or any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(statement))
        or any("script" in ast.unparse(each) for each in decorators)
    )


def _detour(context: Context, save: Save) -> list[TextEdit]:
    """`x.relu_()` to `x.copy_(x.clone().relu_())`: every alias still sees the result."""
    syntax = context.syntax_of(save.span.path)
    call, target = syntax.find(save.span, ast.Call), syntax.find(save.written, ast.expr)
    if call is None or target is None or any(isinstance(n, ast.Call) for n in ast.walk(target)):
        return []
    start, end = syntax.range(call)
    opening = syntax.insert(start, f"{syntax.primary_text(target)}.copy_(")
    return [opening, *syntax.call_method(target, "clone()"), syntax.insert(end, ")")]
