"""Candidates for a hazard that a run or a traceback shows, and in which reading sees no harm.

Each has the prover's answer. Reading again cannot show that one cures the error, so those that
cannot are left out here, and running the code judges the others.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import copies, hooks, switch_off
from autofix.fixing.context import Context
from autofix.fixing.finder import CODEMODS, FixFinder
from autofix.hazard import BACKWARD_HOOK, Hazard, Save, Span
from autofix.ownership.answer import PROOF, WRONG
from autofix.rule import LOOP_STRATEGIES, Rule, Strategy
from autofix.source.edits import overlap
from autofix.tracing.hazards import root_name
from autofix.tracing.places import contains

MAX_COMBINATIONS = 6
_MAY_BE_TENSORS = (ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp)


def candidates(
    hazard: Hazard, rule: Rule, finder: FixFinder, has_run: bool = True
) -> Iterator[Candidate]:
    """A run does not show which argument was saved, so each is tried, and another run decides."""
    codemods = {**CODEMODS, "clone-at-save": _at_saves} if has_run else CODEMODS
    for strategies, unsafe in ((rule.fixes, False), (rule.unsafe_fixes, True)):
        context = replace(finder.context(hazard, unsafe), others=[])
        own = [codemods[each] for each in strategies if _may_cure(each, hazard, has_run)]
        if hazard.packaged is not None and hazard.kind == "saved" and not unsafe:
            own += [switch_off.candidates, lambda each: filter(None, [hooks.candidate(each)])]
        for each in (found for codemod in own for found in codemod(context)):
            if each.proof.rests_on != WRONG and not overlap(each.edits):
                yield replace(each, safe=not unsafe and each.proof.rests_on == PROOF)


def _may_cure(strategy: Strategy, hazard: Hazard, has_run: bool) -> bool:
    """A clone before the write does not, if the save or a hook then gets the clone.

    Nor do copies that leave a save out.
    """
    write = hazard.write
    if strategy == "clone":
        is_own_operand = any(
            save.role == "input" and contains(write.span, save.passed or save.span)
            for save in hazard.saves
        )
        is_hooked = hazard.origin_operation == BACKWARD_HOOK and write.form == "flag"
        return has_run or not (hazard.reused or is_own_operand or is_hooked)
    if strategy == "clone-at-save":
        return has_run or all(each.operand for each in hazard.saves)
    return strategy not in LOOP_STRATEGIES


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
