"""The role that a name gives a model or an optimizer: `d` for both `netD` and `optimizer_D`."""

import ast
import re
from functools import lru_cache

from autofix.analysis import guesses

Role = frozenset[str]
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]|\d+")


def role_of_optimizer(node: ast.expr) -> Role | None:
    """None if the name is not that of an optimizer."""
    words = words_of(node.value if isinstance(node, ast.Subscript) else node)
    if isinstance(node, ast.Subscript):
        words |= {ast.unparse(node.slice).strip("'").lower()}
    named = {each.removesuffix("s") for each in words} & guesses.OPTIMIZER_WORDS
    others = {each for each in words if each.removesuffix("s") not in named}
    return frozenset(others - guesses.MODEL_WORDS) if named else None


def role_of_model(node: ast.expr) -> Role:
    return words_of(node) - guesses.MODEL_WORDS


def words_of(node: ast.expr) -> Role:
    return _words_in(node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", ""))


@lru_cache(maxsize=4096)
def _words_in(name: str) -> Role:
    words = (word.lower() for word in _WORD.findall(name))
    return frozenset(guesses.ROLE_ABBREVIATIONS.get(word, word) for word in words)
