"""Run one entry point, following as many calls as its answer depends on."""

import ast
from collections.abc import Callable
from functools import partial

from autofix.analysis import guesses
from autofix.analysis.domain.graph import WriteEvent
from autofix.analysis.domain.values import ARGUMENT, FOREIGN, NONE, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.entry_points import run_entry_point
from autofix.analysis.interpreter.outcome import Outcome, Suspicion, outcome_of, span_of
from autofix.analysis.limits import BUDGET, MAX_RERUNS, OPTIONAL_BUDGET
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.python.demand import CALLERS_CHOICE, wanted_calls
from autofix.analysis.selection.definitions import Definition, Definitions
from autofix.analysis.selection.entries import as_a_model, callers_in, open_functions
from autofix.hazard import Span
from autofix.index.facts import Facts, dotted


def interpret(
    modules: Modules,
    definitions: Definitions,
    entry_point: str,
    callees: frozenset[str],
    is_known: Callable[[Span], bool] | None = None,
) -> Outcome:
    """To check a fix, `is_known` tells the writes of other findings, which need no description."""
    vm = _settled_run(modules, definitions, entry_point, callees)
    if is_known is not None:
        vm.graph.conflicts[:] = [
            each
            for each in vm.graph.conflicts
            if each.write.configured or not is_known(span_of(each.write.site))
        ]
    outcome = outcome_of(vm, definitions.module.path, entry_point)
    saves = (each.save for each in vm.graph.conflicts)
    guessed = {span_of(each.site) for each in saves if each and each.guessed}
    for each in (each for each in outcome.suspicions if each.hazard.saves):
        each.assumed |= {save.span for save in each.hazard.saves} <= guessed
    outcome.callees = sorted(callees)
    node = definitions.by_name.get(entry_point)
    if node is not None:
        _ask_for_callers(outcome, vm, definitions, node)
        outcome.needs_callers |= not modules.skips_work and definitions.may_write(node)
    if outcome.suspicions and entry_point[0] == "_" and callers_in(definitions, entry_point):
        # Its callers are all known, and often use it only where no gradient is needed.
        outcome.suspicions = [each for each in outcome.suspicions if not each.assumed]
    return outcome


def _settled_run(
    modules: Modules, definitions: Definitions, entry_point: str, callees: frozenset[str]
) -> Machine:
    """Calls stay skipped only if no write met a save, and no backward pass ran. See demand.py."""
    run, whole = partial(run_entry_point, modules, definitions, entry_point, callees), None
    if not modules.skips_work or any(map(definitions.trains, definitions.parts(entry_point))):
        is_class = isinstance(definitions.by_name.get(entry_point), ast.ClassDef)
        whole = run(None, budget=BUDGET // 2 * (is_class and modules.skips_work))
        if not whole.work.cut_short or not modules.skips_work:
            return whole
    demanded: set[ast.AST] = set()
    for remaining in range(MAX_RERUNS, -1, -1):
        vm = run(demanded)
        graph, wanted = vm.graph, wanted_calls(vm)
        is_open = not wanted <= demanded
        matters = graph.conflicts or graph.any_invalidated or (is_open and not remaining)
        if whole is None and vm.demand.skipped_calls and (matters or graph.backward_calls):
            whole = run(None, budget=OPTIONAL_BUDGET)
            if not whole.work.cut_short:
                return whole
        if graph.conflicts or not is_open or not remaining:
            break
        demanded |= wanted
    # Following every call was too much work, so what the writes depend on has to do.
    return whole if whole and whole.graph.conflicts and not vm.graph.conflicts else vm


def _ask_for_callers(
    outcome: Outcome, vm: Machine, definitions: Definitions, node: Definition
) -> None:
    graph, callees = vm.graph, vm.demand.callees
    is_class = isinstance(node, ast.ClassDef)
    fills_a_dict = not graph.writes and guesses.uses_a_dict(definitions.facts(node))
    is_unrecorded = bool(graph.writes) and all(map(_is_unrecorded, graph.writes))
    is_inference_only = not is_class and (
        fills_a_dict or is_unrecorded or definitions.only_optimizes(node.name)
    )
    hands_out_a_flag = vm.built.made_flagged_layer and (
        definitions.sets_flag(node) or not vm.built.instances[is_class:]
    )
    outcome.needs_callers = (
        any(_is_open(each, outcome.path, node) for each in outcome.suspicions)
        or (vm.demand.outside_writes and not is_inference_only)
        or (graph.any_invalidated and not graph.backward_calls and not graph.conflicts)
        or (CALLERS_CHOICE in vm.demand.wanted and (is_class or not fills_a_dict))
        or definitions.trains(node)
        or (hands_out_a_flag and not any(each.configured for each in graph.writes))
        or _passes_an_activation_on(vm)
        or (is_class and _writes_what_a_subclass_makes(vm, definitions.facts(node)))
        or (is_class and not graph.writes and _is_extended(definitions, node.name))
        or _wraps_or_is_wrapped(definitions, node, vm, callees)
    )
    if outcome.needs_callers:
        return
    found = {*vm.demand.open_methods, *[as_a_model(node.name)] * bool(outcome.suspicions)}
    if isinstance(node, ast.ClassDef):
        ran = [name for name, each in definitions.methods(node).items() if each in vm.work.entered]
        found.update(open_functions(definitions, node.name, frozenset(), ran))
    elif vm.demand.outside_writes:
        found.add(node.name)
    outcome.open_functions = sorted(found)


def _writes_what_a_subclass_makes(vm: Machine, code: Facts) -> bool:
    is_abstract = guesses.is_abstract(code)
    return is_abstract and any(each.tensor.storage.origin == FOREIGN for each in vm.graph.writes)


def _is_extended(definitions: Definitions, kind: str) -> bool:
    """A model's subclass in the same file may supply what a write that never ran was lacking."""
    if "forward" not in definitions.facts_of(kind).defined:
        return False
    classes = (each for each in definitions.by_name.values() if isinstance(each, ast.ClassDef))
    return any(dotted(base) == kind for each in classes for base in each.bases)


def _is_unrecorded(event: WriteEvent) -> bool:
    return event.effects.without_grad or event.tensor.through_data


def _passes_an_activation_on(vm: Machine) -> bool:
    """The entry point lets its caller choose the activation that a callee's write comes after."""
    return any(
        _is_left_open(value) and guesses.ACTIVATION_NAME.search(name)
        for each in vm.built.instances
        if each.kind and any(kind.name in vm.demand.callees for kind in each.kind.mro)
        for name, value in each.arguments.items()
    )


def _is_left_open(value: Value) -> bool:
    """A parameter of the entry point that has no layer for a default."""
    if type(value) is not Unknown or value.plain or value.pending:
        return False
    is_option = value.option is not None and "." not in value.option
    return (is_option or value.origin == ARGUMENT) and value.default in (None, NONE)


def _is_open(suspicion: Suspicion, path: str, node: Definition) -> bool:
    """The direct callers of a write decide its fix. Those further up can only make it certain."""
    hazard, write = suspicion.hazard, suspicion.hazard.write.span
    is_own = write.path == path and node.lineno <= write.line <= (node.end_lineno or 0)
    return is_own or bool(hazard.condition) or not suspicion.entry.endswith(".forward")


def _wraps_or_is_wrapped(
    definitions: Definitions, node: Definition, vm: Machine, callees: frozenset[str]
) -> bool:
    """A closure that writes and is handed on, as by a decorator, runs only for a caller."""
    if not isinstance(node, ast.FunctionDef):
        return False
    closures = (each for each in node.body if isinstance(each, ast.FunctionDef))
    return any(
        each not in vm.work.entered and definitions.may_write(each) for each in closures
    ) or any(decorator_name(each) in callees for each in node.decorator_list)
