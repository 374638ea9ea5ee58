"""Candidates for a hazard that only a run showed.

A run does not show which argument was saved. So each is tried, and running the code decides.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import copies
from autofix.fixing.context import Context
from autofix.fixing.finder import CODEMODS, FixFinder
from autofix.hazard import Hazard, Save, Span
from autofix.ownership.answer import PROOF, WRONG
from autofix.rule import LOOP_STRATEGIES, Rule
from autofix.source.edits import overlap
from autofix.tracing.hazards import root_name

MAX_COMBINATIONS = 6
_MAY_BE_TENSORS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp)


def candidates(hazard: Hazard, rule: Rule, finder: FixFinder) -> Iterator[Candidate]:
    for strategies, unsafe in ((rule.fixes, False), (rule.unsafe_fixes, True)):
        context = replace(finder.context(hazard, unsafe), others=[])
        for strategy in (each for each in strategies if each not in LOOP_STRATEGIES):
            codemod = _at_saves if strategy == "clone-at-save" else CODEMODS[strategy]
            for each in codemod(context):
                if each.proof.rests_on != WRONG and not overlap(each.edits):
                    yield replace(each, safe=not unsafe and each.proof.rests_on == PROOF)


def _at_saves(context: Context) -> Iterator[Candidate]:
    saves = context.hazard.saves
    options = [operands_of(context, save) or [None] for save in saves]
    for operands in islice(product(*options), MAX_COMBINATIONS):
        chosen = [with_operand(save, span) for save, span in zip(saves, operands, strict=True)]
        if (candidate := copies.of_saves(context, chosen)) is not None:
            yield candidate


def with_operand(save: Save, operand: Span | None) -> Save:
    """The call that a run names may have saved its result or any of its inputs."""
    return replace(save, operand=operand, role="output" if operand == save.span else "input")


def operands_of(context: Context, save: Save) -> list[Span | None]:
    """The likeliest first. The user's call may stand for many operations, so all are tried."""
    syntax, written = context.syntax_of(save.span.path), context.hazard.effects.name
    node = syntax.find(save.span, ast.expr) or syntax.find(save.span, ast.stmt)
    inputs: list[ast.expr] = []
    if isinstance(node, ast.Call):
        inputs = [*node.args, *(each.value for each in node.keywords if each.arg)]
        owner = node.func.value if isinstance(node.func, ast.Attribute) else None
        if owner and ast.unparse(owner) not in ("self", "torch", "F"):
            inputs.insert(0, owner)
    elif isinstance(node, ast.BinOp):
        inputs = [node.left, node.right]
    elif isinstance(node, ast.Subscript):
        inputs = [node.slice]
    elif isinstance(node, (ast.Assign, ast.AugAssign)):
        inputs = [node.value]
    inputs.sort(key=lambda each: root_name(each) != written)
    result = [node] if isinstance(node, ast.expr) else []
    ordered = [*result, *inputs] if save.role == "output" else [*inputs, *result]
    return [syntax.source.span(each) for each in ordered if isinstance(each, _MAY_BE_TENSORS)]
