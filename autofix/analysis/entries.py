"""Which units, and which methods of a class, are worth interpreting. Decided from their text."""

import ast
import re

from autofix.analysis import guesses
from autofix.analysis.python.definitions import decorator_name
from autofix.analysis.survey import SCRIPT, Survey


def is_for_inference(name: str) -> bool:
    """With no caller to say otherwise, such a function is taken to run without a backward pass."""
    return guesses.INFERENCE_NAME.search(name) is not None


def _builds_no_graph(survey: Survey, function: ast.FunctionDef) -> bool:
    if any(
        decorator_name(each) in ("no_grad", "inference_mode") for each in function.decorator_list
    ):
        return not re.search(r"backward\(|parameters\(\)", survey.text(function))
    text = survey.text(function)
    return (
        is_for_inference(function.name)
        and not guesses.TOUCHES_WEIGHTS.search(text)
        and "backward" not in text
    )


def may_matter(survey: Survey, unit: str, callees: frozenset[str]) -> bool:
    """A stricter test than a possible write, for large projects."""
    node = survey.units.get(unit)
    text = survey.module.source.text
    uses_torch = "torch" in text
    if "Optimizer):" in text and not any(each in text for each in (".backward(", "def forward")):
        return False  # An optimizer and its helpers, which run without a graph.
    if isinstance(node, ast.FunctionDef):
        # One under `no_grad` can still write to what its caller has saved.
        idle = is_for_inference(node.name) and _builds_no_graph(survey, node)
        return not idle or any(name in survey.texts[unit] for name in callees)
    if isinstance(node, ast.ClassDef):
        constructors = (each for each in node.body if getattr(each, "name", "") == "__init__")
        if not any(map(survey.may_write, constructors)) and not entries_of(
            survey, node, callees, False
        ):
            return False
    return uses_torch or (unit != SCRIPT and "def forward" in survey.texts[unit])


def entries_of(
    survey: Survey, kind: ast.ClassDef, callees: frozenset[str], thorough: bool
) -> list[str]:
    """The methods to call. Those that the class itself calls come last."""
    methods = {each.name: each for each in kind.body if isinstance(each, ast.FunctionDef)}
    methods.pop("__init__", None)
    texts = {name: survey.text(each) for name, each in methods.items()}
    calling = {name for name, text in texts.items() if any(each in text for each in callees)}
    wanted = calling | {name for name, each in methods.items() if survey.may_write(each)}
    own = survey.text(kind)
    if thorough or survey.sets_flag(kind) or any(name in own for name in callees):
        wanted.add("forward")
        wanted |= {
            n for n, text in texts.items() if guesses.TRAINING_METHOD.search(n) and "self." in text
        }
    while more := {
        n for n in texts.keys() - wanted if any(f".{w}" in texts[n] for w in wanted - {"forward"})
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
