"""Call a method again that has left the stale tensors on its object, as `self.forward()` does."""

import ast

from autofix.analysis.domain.graph import Storage
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import AbstractTrace, Execution
from autofix.fixing.loops.dataflow import facts_of, overwrites, trains_unseen
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.modes import in_another_mode
from autofix.fixing.loops.move import Obstacle, first_line
from autofix.source.edits import TextEdit


def call_edits(
    clash: Clash, layout: Layout, place: Execution, is_after: bool
) -> tuple[TextEdit, ...]:
    """No edits if no one method made them all. Raises `Obstacle` if it cannot run again."""
    function = place.frame.function
    found = _making_call(clash, place)
    if found is None or function is None or not layout.stands_alone(place.statement):
        return ()
    made, call = found
    if obstacle := _obstacle(clash, made, place.end if is_after else place.begin, place):
        raise obstacle
    assert isinstance(call.func, ast.Attribute)
    again = ast.Attribute(ast.Name(function.node.args.args[0].arg), call.func.attr)
    text = layout.written([ast.unparse(ast.Call(again, call.args, call.keywords))], place.statement)
    return (
        layout.below(place.statement, text) if is_after else layout.above(place.statement, text),
    )


def _making_call(clash: Clash, place: Execution) -> tuple[Execution, ast.Call] | None:
    """The innermost statement that calls a method of the place's object, with constants at most."""
    receiver, origins = place.frame.receiver, [clash.origin(each) for each in clash.stale]
    if receiver is None or any(each.owner is None for each in clash.stale) or not all(origins):
        return None
    chains = [each.chain() for each in origins if each]
    for depth in range(len(chains[0]) - 2, -1, -1):
        outer, inner = chains[0][depth : depth + 2]
        match outer.statement:
            case ast.Expr(ast.Call(ast.Attribute(_, name), arguments, keywords) as call):
                given = [*arguments, *(each.value for each in keywords)]
                if (
                    inner.frame.receiver is receiver
                    and all(outer in each for each in chains)
                    and all(isinstance(each, ast.Constant) for each in given)
                    and not name.startswith("__")
                    and outer not in place.chain()
                ):
                    return outer, call
    return None


def _obstacle(clash: Clash, made: Execution, time: int, place: Execution) -> Obstacle | None:
    trace, path = clash.trace, made.module.path
    facts, call = facts_of(made.statement, trace), first_line(made.statement)
    problem = None
    if facts.kinds - {"differentiate"} or trains_unseen(made.statement, trace):
        problem = "it trains"
    elif facts.consumes:
        problem = "it draws or collects data"
    elif _reads_what_it_then_sets(made, trace) or not _changes_only_its_own(made, trace):
        problem = "it advances some state"
    elif in_another_mode(made, place, clash) or _contexts(made) != _contexts(place):
        problem = "it would be in another mode"
    if problem:
        return Obstacle(path, made.statement, f"{call} would have to run again, and {problem}")
    for each in trace.executions:
        if made.end < each.begin and each.end <= time and not hasattr(each.statement, "body"):
            if each.facts.stores & (facts.loads | facts.stores) or overwrites(each.facts, facts):
                reason = f"it changes what {call} reads or sets, and that would have to run again"
                return Obstacle(each.module.path, each.statement, reason)
    return None


def _reads_what_it_then_sets(made: Execution, trace: AbstractTrace) -> bool:
    unset = set(made.facts.stores)
    for each in trace.executions:
        if made.begin < each.begin and each.end < made.end and not hasattr(each.statement, "body"):
            if each.facts.loads & unset:
                return True
            unset -= each.facts.stores
    return False


def _changes_only_its_own(made: Execution, trace: AbstractTrace) -> bool:
    origins = ((each, trace.first_seen.get(each)) for each in made.facts.changed)
    return all(made in at.chain() if at else type(each) is Storage for each, at in origins)


def _contexts(at: Execution) -> list[str]:
    """The `with` blocks and decorators around it, such as an autocast."""
    outer = at.chain()[:-1]
    items = (
        item for each in outer if type(each.statement) is ast.With for item in each.statement.items
    )
    functions = {each.frame.function.node for each in at.chain() if each.frame.function}
    decorators = (node for each in functions for node in getattr(each, "decorator_list", ()))
    return sorted(map(ast.unparse, [*items, *decorators]))
