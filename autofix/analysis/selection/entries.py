"""Which units, and which methods of a class, are worth interpreting.

A function is *idle* if it looks as if it ran without a graph, or only writes under `no_grad`. Its
callers may show otherwise, so those of them that build a graph are run.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.selection.survey import SCRIPT, Survey
from autofix.index.facts import Facts


def uses(code: Facts, callee: str) -> bool:
    """A definition by its name, or a method as an attribute of anything."""
    head, _, method = callee.partition(".")
    return method in code.attributes if method else code.refers_to(head)


def as_a_model(unit: str) -> str:
    """The callee for a unit that holds a hazard, of which only a training run can tell more."""
    return f"{unit}.forward"


def is_a_model(callee: str) -> bool:
    return callee.endswith(".forward")


def builds(code: Facts, callee: str) -> bool:
    """Whether the code makes the object whose method the callee is."""
    head, dot, _ = callee.partition(".")
    return bool(dot) and head in code.called


def shows_a_graph(survey: Survey, unit: str, callee: str) -> bool:
    """Whether the unit may call an idle function between a forward pass and its backward."""
    node = survey.units.get(unit)
    if survey.only_optimizes(unit):
        return False
    if guesses.starts_training(survey.unit_facts(unit)):
        return True
    if is_a_model(callee):
        return False
    functions = survey.methods(node).values() if isinstance(node, ast.ClassDef) else [node]
    return any(
        uses(survey.facts(each), callee)
        and each.name != "__init__"
        and not guesses.is_for_inference(each.name, survey.facts(each))
        and not _builds_no_graph(survey, each)
        and guesses.computes(survey.facts(each))
        for each in functions
        if isinstance(each, ast.FunctionDef)
    )


def _builds_no_graph(survey: Survey, function: ast.FunctionDef) -> bool:
    code = survey.facts(function)
    backpropagates = any("backward" in each for each in code.called)
    if any(
        decorator_name(each) in ("no_grad", "inference_mode") for each in function.decorator_list
    ):
        return not backpropagates and not guesses.lists_of_weights(code)
    return (
        guesses.is_for_inference(function.name, code)
        and not guesses.touches_weights(code)
        and not backpropagates
    )


def is_idle(survey: Survey, unit: str) -> bool:
    node, code = survey.units.get(unit), survey.unit_facts(unit)
    if "backward" in code.methods or any(each.startswith("forward") for each in code.defined):
        return False
    if not survey.uses_torch(unit) or survey.only_optimizes(unit):
        return True
    return (
        isinstance(node, ast.FunctionDef)
        and guesses.is_for_inference(node.name, code)
        and _builds_no_graph(survey, node)
    )


def open_functions(survey: Survey, unit: str, callees: frozenset[str], ran: list[str]) -> list[str]:
    """The functions of a unit that may write, and that did not run."""
    node = survey.units.get(unit)
    if not isinstance(node, ast.ClassDef):
        return [] if unit == SCRIPT or ran else [unit]
    used = [each for each in callees if not is_a_model(each)]
    return [
        f"{unit}.{name}" if not name.endswith("__") and name != "forward" else unit
        for name, method in survey.methods(node).items()
        if name not in ran and name != "__init__"
        if survey.may_write(method) or any(uses(survey.facts(method), each) for each in used)
    ]


def needs_building(survey: Survey, kind: ast.ClassDef, callees: frozenset[str]) -> bool:
    constructor = survey.methods(kind).get("__init__")
    return bool(constructor and survey.may_write(constructor)) or bool(
        entries_of(survey, kind, callees, False)
    )


def entries_of(
    survey: Survey, kind: ast.ClassDef, callees: frozenset[str], thorough: bool
) -> list[str]:
    """The methods to call. Those that the class itself calls come last."""
    methods = {name: each for name, each in survey.methods(kind).items() if name != "__init__"}
    facts = {name: survey.facts(each) for name, each in methods.items()}
    used = [each for each in callees - {kind.name} if uses(survey.facts(kind), each)]
    calling = {name for name, code in facts.items() if any(uses(code, each) for each in used)}
    wanted = calling | {
        name for name, each in methods.items() if survey.may_write(each) or survey.trains(each)
    }
    if thorough or survey.sets_flag(kind) or any("." not in each for each in used):
        wanted.add("forward")
        wanted |= {
            n
            for n, code in facts.items()
            if guesses.TRAINING_METHOD.search(n) and "self" in code.names
        }
    more = set(wanted)
    while more := {n for n in facts.keys() - wanted if facts[n].attributes & (more - {"forward"})}:
        wanted |= more
    users = {name: {n for n in facts if n != name and name in facts[n].methods} for name in wanted}
    if not thorough:
        idle = {
            n for n in wanted & methods.keys() - calling if _builds_no_graph(survey, methods[n])
        }
        # Unresolved code may call these too.
        kept = {
            "forward",
            *(n for n in wanted if n[0] != "_" and guesses.TRAINING_METHOD.search(n)),
        }
        while more := {n for n in wanted - idle - kept if users[n] and users[n] <= idle}:
            idle |= more
        wanted -= idle
    if wanted and "forward" not in methods:
        wanted.add("forward")  # It is inherited, and may call what is defined here.
    return sorted(wanted, key=lambda name: (name != "forward", bool(users.get(name)), name))


def callers_in(survey: Survey, callee: str) -> list[str]:
    """The units of a file that use the name, or hand its class to code that trains."""
    head, _, method = callee.partition(".")
    is_model = is_a_model(callee)
    holders = {
        *survey.units_with(head),
        *(survey.units_with(method) if method and not is_model else ()),
    }
    found = {name: survey.unit_facts(name) for name in survey.names() if name in holders}
    return [
        name
        for name, code in found.items()
        if name != head
        if (not is_model and uses(code, callee))
        or (builds(code, callee) and (is_model or guesses.starts_training(code)))
    ]
