"""Which entry points, and which methods of a class, are worth interpreting.

A function is *inference-only* if it looks as if it ran without a graph, or only writes under
`no_grad`. Its callers may show otherwise, so those of them that build a graph are run.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.selection.definitions import SCRIPT, Definitions
from autofix.index.facts import Facts


def uses(code: Facts, callee: str) -> bool:
    """A definition by its name, or a method as an attribute of anything."""
    head, _, method = callee.partition(".")
    return method in code.attributes if method else code.refers_to(head)


def as_a_model(entry_point: str) -> str:
    """The callee for a definition with a hazard, of which only a training run can tell more."""
    return f"{entry_point}.forward"


def is_a_model(callee: str) -> bool:
    return callee.endswith(".forward")


def builds(code: Facts, callee: str) -> bool:
    """Whether the code makes the object whose method the callee is."""
    head, dot, _ = callee.partition(".")
    return bool(dot) and head in code.called


def shows_a_graph(definitions: Definitions, entry_point: str, callee: str) -> bool:
    """Whether it may call an inference-only function between a forward pass and its backward."""
    node = definitions.by_name.get(entry_point)
    if definitions.only_optimizes(entry_point):
        return False
    if guesses.starts_training(definitions.facts_of(entry_point)):
        return True
    if is_a_model(callee):
        return False
    functions = definitions.methods(node).values() if isinstance(node, ast.ClassDef) else [node]
    return any(
        uses(definitions.facts(each), callee)
        and each.name != "__init__"
        and not guesses.is_for_inference(each.name, definitions.facts(each))
        and not _builds_no_graph(definitions, each)
        and guesses.computes(definitions.facts(each))
        for each in functions
        if isinstance(each, ast.FunctionDef)
    )


def _builds_no_graph(definitions: Definitions, function: ast.FunctionDef) -> bool:
    code = definitions.facts(function)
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


def is_inference_only(definitions: Definitions, entry_point: str) -> bool:
    node, code = definitions.by_name.get(entry_point), definitions.facts_of(entry_point)
    if "backward" in code.methods or any(each.startswith("forward") for each in code.defined):
        return False
    if not definitions.uses_torch(entry_point) or definitions.only_optimizes(entry_point):
        return True
    return (
        isinstance(node, ast.FunctionDef)
        and guesses.is_for_inference(node.name, code)
        and _builds_no_graph(definitions, node)
    )


def open_functions(
    definitions: Definitions, entry_point: str, callees: frozenset[str], ran: list[str]
) -> list[str]:
    """The functions of an entry point that may write, and that did not run."""
    node = definitions.by_name.get(entry_point)
    if not isinstance(node, ast.ClassDef):
        return [] if entry_point == SCRIPT or ran else [entry_point]
    used = [each for each in callees if not is_a_model(each)]
    return [
        f"{entry_point}.{name}" if not name.endswith("__") and name != "forward" else entry_point
        for name, method in definitions.methods(node).items()
        if name not in ran and name != "__init__"
        if definitions.may_write(method)
        or any(uses(definitions.facts(method), each) for each in used)
    ]


def needs_building(definitions: Definitions, kind: ast.ClassDef, callees: frozenset[str]) -> bool:
    constructor = definitions.methods(kind).get("__init__")
    return bool(constructor and definitions.may_write(constructor)) or bool(
        entries_of(definitions, kind, callees, False)
    )


def entries_of(
    definitions: Definitions, kind: ast.ClassDef, callees: frozenset[str], thorough: bool
) -> list[str]:
    """The methods to call. Those that the class itself calls come last."""
    methods = {name: each for name, each in definitions.methods(kind).items() if name != "__init__"}
    facts = {name: definitions.facts(each) for name, each in methods.items()}
    used = [each for each in callees - {kind.name} if uses(definitions.facts(kind), each)]
    calling = {name for name, code in facts.items() if any(uses(code, each) for each in used)}
    wanted = calling | {
        name
        for name, each in methods.items()
        if definitions.may_write(each) or definitions.trains(each)
    }
    if thorough or definitions.sets_flag(kind) or any("." not in each for each in used):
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
        inference_only = {
            n
            for n in wanted & methods.keys() - calling
            if _builds_no_graph(definitions, methods[n])
        }
        # Unresolved code may call these too.
        kept = {
            "forward",
            *(n for n in wanted if n[0] != "_" and guesses.TRAINING_METHOD.search(n)),
        }
        while more := {
            n for n in wanted - inference_only - kept if users[n] and users[n] <= inference_only
        }:
            inference_only |= more
        wanted -= inference_only
    if wanted and "forward" not in methods:
        wanted.add("forward")  # It is inherited, and may call what is defined here.
    return sorted(wanted, key=lambda name: (name != "forward", bool(users.get(name)), name))


def callers_in(definitions: Definitions, callee: str) -> list[str]:
    """The entry points of a file that use the name, or hand its class to code that trains."""
    head, _, method = callee.partition(".")
    is_model = is_a_model(callee)
    holders = {
        *definitions.naming(head),
        *(definitions.naming(method) if method and not is_model else ()),
    }
    found = {name: definitions.facts_of(name) for name in definitions.names() if name in holders}
    return [
        name
        for name, code in found.items()
        if name != head
        if (not is_model and uses(code, callee))
        or (builds(code, callee) and (is_model or guesses.starts_training(code)))
    ]
