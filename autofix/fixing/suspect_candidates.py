"""Candidates for a write that a traceback points to, and in which reading sees no harm.

Each has the prover's answer. Reading again cannot show that one cures the error, so those that
cannot are left out here, and the verifier judges the others.
"""

from collections.abc import Iterator
from dataclasses import replace

from autofix.fixing.candidate import Candidate
from autofix.fixing.codemods import hooks, switch_off
from autofix.fixing.finder import CODEMODS, FixFinder
from autofix.hazard import BACKWARD_HOOK, Hazard
from autofix.ownership.answer import PROOF, WRONG
from autofix.rule import LOOP_STRATEGIES, Rule
from autofix.source.edits import overlap
from autofix.tracing.places import contains


def candidates(hazard: Hazard, rule: Rule, finder: FixFinder) -> Iterator[Candidate]:
    if hazard.is_of_a_loop:
        repairs = finder.loops.for_traced(hazard, [hazard])
        yield from (replace(e, safe=False) for e in repairs if e.strategy in rule.unsafe_fixes)
        return
    for strategies, unsafe in ((rule.fixes, False), (rule.unsafe_fixes, True)):
        context = replace(finder.context(hazard, unsafe), others=[])
        codemods = [CODEMODS[each] for each in strategies if _may_cure(each, hazard)]
        if hazard.packaged is not None and hazard.kind == "saved" and not unsafe:
            codemods += [switch_off.candidates, lambda each: filter(None, [hooks.candidate(each)])]
        for each in (found for codemod in codemods for found in codemod(context)):
            if each.proof.rests_on != WRONG and not overlap(each.edits):
                yield replace(each, safe=not unsafe and each.proof.rests_on == PROOF)


def _may_cure(strategy: str, hazard: Hazard) -> bool:
    """A clone before the write does not, if the save or a hook then gets the clone.

    Nor do copies that leave a save out.
    """
    write = hazard.write
    is_own_operand = any(
        save.role == "input" and contains(write.span, save.passed or save.span)
        for save in hazard.saves
    )
    is_hooked = hazard.origin_operation == BACKWARD_HOOK and write.form == "flag"
    is_uncured = strategy == "clone" and (hazard.reused or is_own_operand or is_hooked)
    is_uncured |= strategy == "clone-at-save" and not all(each.operand for each in hazard.saves)
    return strategy not in LOOP_STRATEGIES and not is_uncured
