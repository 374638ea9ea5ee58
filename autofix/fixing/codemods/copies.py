"""Give autograd a copy at the save, so that the write can stay.

| the saver keeps | the patch | preconditions |
|---|---|---|
| an operand | `f(x.clone())` | `x` is always a tensor, and `f` only reads it |
| an operand that may be a number | `a / (x * 1)` | it is one of an arithmetic operator |
| its result | `f(x).clone()` | the result is always a tensor, and nothing else holds it |
| its result, in place | `x.copy_(x.clone().relu_())` | it is always in-place, and has no hooks |
"""

import ast
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from autofix.fixing.candidate import Candidate
from autofix.fixing.context import Context
from autofix.hazard import Save, Span
from autofix.ownership.answer import PROOF, PROVED, WRONG, Answer
from autofix.ownership.prover import Result, Variable
from autofix.source.edits import TextEdit


class _Copy(NamedTuple):
    proof: Answer
    edits: list[TextEdit]


def candidates(context: Context) -> Iterator[Candidate]:
    """A saver's own code can have other users, so the write's function is tried first."""
    saves = context.hazard.saves
    found = (of_saves(context, saves, outermost) for outermost in (True, False))
    seen: set[Candidate] = set()
    for each in found:
        if each is not None and each not in seen:
            seen.add(each)
            yield each


def of_saves(context: Context, saves: Sequence[Save], outermost: bool = True) -> Candidate | None:
    copies = [each for save in saves if (each := _best(context, save, outermost))]
    edits = tuple(dict.fromkeys(edit for each in copies for edit in each.edits))
    if not edits:
        return None
    proof = reduce(and_, (each.proof for each in copies))
    return Candidate("clone-at-save", "give autograd a copy of its own", edits, proof)


def _best(context: Context, save: Save, outermost: bool) -> _Copy | None:
    found: list[_Copy] = []
    for each in _options(context, save, outermost):
        if each.proof.rests_on == PROOF:
            return each
        found += [each] * (each.proof.rests_on < WRONG)
    return min(found, key=lambda each: each.proof.rests_on, default=None)


def _options(context: Context, save: Save, outermost: bool) -> Iterator[_Copy]:
    is_first = outermost and save.passed is not None and _is_beside_the_write(context, save.passed)
    if is_first:
        yield from _of_operand(context, save.passed)
    if save.role == "output":
        yield from _of_result(context, save.operand)
        yield from _detour(context, save)
    else:
        yield from _of_operand(context, save.operand)
    if not is_first:
        yield from _of_operand(context, save.passed)


def _is_beside_the_write(context: Context, place: Span) -> bool:
    syntax, write = context.syntax, context.write_node()
    node = syntax.find(place, ast.expr)
    frames = {syntax.file.scope_of(each).frame for each in (node, write) if each is not None}
    return node is not None and len(frames) == 1


def _of_operand(context: Context, place: Span | None) -> Iterator[_Copy]:
    syntax = context.syntax_of(place.path) if place else None
    node = syntax.find(place, ast.expr) if syntax else None
    if syntax is None or node is None or not _is_loaded(node):
        return
    proof, is_tensor = context.prover.may_copy(syntax.file, node), context.is_tensor(syntax, node)
    parent = syntax.parent(node)
    is_arithmetic = isinstance(parent, ast.BinOp | ast.AugAssign) and not isinstance(
        parent.op, ast.MatMult
    )
    if is_tensor != PROVED and is_arithmetic:
        yield _Copy(proof, [syntax.replace(node, f"({syntax.primary_text(node)} * 1)")])
    else:
        yield _Copy(proof & is_tensor, syntax.call_method(node, "clone()"))


def _of_result(context: Context, place: Span | None) -> Iterator[_Copy]:
    syntax = context.syntax_of(place.path) if place else None
    node = syntax.find(place, ast.expr) if syntax else None
    if syntax is None or node is None:
        return
    statement, is_tensor = syntax.file.statement_of(node), context.is_tensor(syntax, node)
    if _is_loaded(node) and not isinstance(syntax.parent(node), ast.Expr):
        proof = context.prover.may_replace(syntax.file, Result(node))
        yield _Copy(proof & is_tensor, syntax.call_method(node, "clone()"))
    elif isinstance(node, ast.Name) and isinstance(statement, ast.Assign):
        proof = context.prover.may_replace(syntax.file, Variable(statement, node.id, is_after=True))
        edit = syntax.insert_after(statement, f"{node.id} = {node.id}.clone()")
        yield _Copy(proof & is_tensor, [edit])


def _detour(context: Context, save: Save) -> Iterator[_Copy]:
    """Every alias still sees the result."""
    syntax = context.syntax_of(save.span.path)
    call, target = syntax.find(save.span, ast.Call), syntax.find(save.written, ast.expr)
    if call is None or target is None or any(isinstance(n, ast.Call) for n in ast.walk(target)):
        return
    if context.prover.always_writes(syntax.file, call):
        start, end = syntax.range(call)
        opening = syntax.insert(start, f"{syntax.primary_text(target)}.copy_(")
        yield _Copy(
            PROVED, [opening, *syntax.call_method(target, "clone()"), syntax.insert(end, ")")]
        )


def _is_loaded(node: ast.expr) -> bool:
    return isinstance(getattr(node, "ctx", ast.Load()), ast.Load)
