"""Which units, and which methods of a class, are worth interpreting. Decided from their text.

A function is *idle* if it looks as if it ran without a graph, or only writes under `no_grad`. Its
callers may show otherwise, so those of them that build a graph are run.
"""

import ast
import re

from autofix.analysis import guesses
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.survey import SCRIPT, Survey


def is_for_inference(name: str, text: str) -> bool:
    """With no caller to say otherwise, such a function is taken to run without a backward pass."""
    is_named_so = guesses.INFERENCE_NAME.search(name) or (
        guesses.EVALUATES in name and guesses.SIGN_OF_INFERENCE.search(text)
    )
    return bool(is_named_so) and not guesses.BUILDS_A_GRAPH.search(text)


def spelling(callee: str) -> str:
    """How a text uses it: by its name, or a method by a dot and its name."""
    return callee[max(callee.find("."), 0) :]


def as_a_model(unit: str) -> str:
    """The callee for a unit that holds a hazard, of which only a training run can tell more."""
    return f"{unit}.forward"


def is_a_model(callee: str) -> bool:
    return callee.endswith(".forward")


def builds(text: str, callee: str) -> bool:
    """Whether the text makes the object whose method the callee is."""
    head, dot, _ = callee.partition(".")
    return bool(dot) and f"{head}(" in text


def shows_a_graph(survey: Survey, unit: str, callee: str) -> bool:
    """Whether the unit may call an idle function between a forward pass and its backward."""
    node, text = survey.units.get(unit), survey.texts[unit]
    if survey.holds_only_optimizers:
        return False
    if guesses.starts_training(text):
        return True
    if is_a_model(callee):
        return False
    functions = survey.methods(node).values() if isinstance(node, ast.ClassDef) else [node]
    return any(
        spelling(callee) in survey.text(each)
        and each.name != "__init__"
        and not is_for_inference(each.name, survey.text(each))
        and not _builds_no_graph(survey, each)
        and guesses.COMPUTES.search(survey.text(each))
        for each in functions
        if isinstance(each, ast.FunctionDef)
    )


def _builds_no_graph(survey: Survey, function: ast.FunctionDef) -> bool:
    text = survey.text(function)
    if any(
        decorator_name(each) in ("no_grad", "inference_mode") for each in function.decorator_list
    ):
        return not guesses.TRAINS_OR_UPDATES.search(text)
    return (
        is_for_inference(function.name, text)
        and not guesses.TOUCHES_WEIGHTS.search(text)
        and "backward" not in text
    )


def is_idle(survey: Survey, unit: str) -> bool:
    node, text = survey.units.get(unit), survey.texts[unit]
    if ".backward(" in text or "def forward" in text:
        return False
    if not survey.uses_torch or survey.holds_only_optimizers:
        return True
    return (
        isinstance(node, ast.FunctionDef)
        and is_for_inference(node.name, text)
        and _builds_no_graph(survey, node)
    )


def open_functions(survey: Survey, unit: str, callees: frozenset[str], ran: list[str]) -> list[str]:
    """The functions of a unit that may write, and that did not run."""
    node = survey.units.get(unit)
    if not isinstance(node, ast.ClassDef):
        return [] if unit == SCRIPT or ran else [unit]
    words = [spelling(each) for each in callees if not is_a_model(each)]
    return [
        f"{unit}.{name}" if not name.endswith("__") and name != "forward" else unit
        for name, method in survey.methods(node).items()
        if name not in ran and name != "__init__"
        if survey.may_write(method) or any(word in survey.text(method) for word in words)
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
    texts = {name: survey.text(each) for name, each in methods.items()}
    own = survey.text(kind)
    words = [word for word in map(spelling, callees - {kind.name}) if word in own]
    calling = {name for name, text in texts.items() if any(each in text for each in words)}
    wanted = calling | {
        name for name, each in methods.items() if survey.may_write(each) or survey.trains(each)
    }
    if thorough or survey.sets_flag(kind) or any(word[0] != "." for word in words):
        wanted.add("forward")
        wanted |= {
            n for n, text in texts.items() if guesses.TRAINING_METHOD.search(n) and "self." in text
        }
    more = set(wanted)
    while more := {
        n for n in texts.keys() - wanted if any(f".{w}" in texts[n] for w in more - {"forward"})
    }:
        wanted |= more
    users = {name: {n for n in texts if n != name and f".{name}(" in texts[n]} for name in wanted}
    if not thorough:
        idle = {
            n for n in wanted & methods.keys() - calling if _builds_no_graph(survey, methods[n])
        }
        while more := {n for n in wanted - idle - {"forward"} if users[n] and users[n] <= idle}:
            idle |= more
        wanted -= idle
    if wanted and "forward" not in methods:
        wanted.add("forward")  # It is inherited, and may call what is defined here.
    return sorted(wanted, key=lambda name: (name != "forward", bool(users.get(name)), name))


def callers_in(survey: Survey, callee: str) -> list[str]:
    """The units of a file that use the name, or hand its class to code that trains."""
    head, dot, method = callee.partition(".")
    spelled, is_model = spelling(callee), is_a_model(callee)
    word = re.compile(rf"\.{method}\b" if dot else rf"{head}\b(?<!\w{head})")
    return [
        name
        for name, text in survey.texts.items()
        if name != head
        and (
            (spelled in text and not is_model and word.search(text))
            or (builds(text, callee) and (is_model or guesses.starts_training(text)))
        )
    ]
