"""Whether a forward pass would find its weights frozen, or evaluating, at another place."""

from autofix.analysis.domain.graph import Storage
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import Execution
from autofix.fixing.loops import confinement


def in_another_mode(made: Execution, place: Execution, clash: Clash) -> bool:
    """To freeze weights that the loss only passes through changes no gradient that is used."""
    trace = clash.trace
    trained = confinement.weights_for(clash.backward, trace)
    unresolved = trace.unresolved_in(made.statement)
    for key, what in made.modes ^ place.modes:
        if type(key) is not Storage or any(type(each) is not Storage for each in trained):
            return True
        is_used = key in made.facts.used or any(trace.may_use(e, [key]) for e in unresolved)
        if is_used and (what != "frozen" or key in trained or not trained):
            return True
    return False
