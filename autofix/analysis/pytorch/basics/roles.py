"""The role that a name gives a model or an optimizer: `d` for both `netD` and `optimizer_D`."""

import ast

from autofix.portable.roles import MODEL_WORDS, is_optimizer_word, words_in

Role = frozenset[str]


def role_of_optimizer(node: ast.expr) -> Role | None:
    """None if the name is not that of an optimizer."""
    words = words_of(node.value if isinstance(node, ast.Subscript) else node)
    if isinstance(node, ast.Subscript):
        words |= {ast.unparse(node.slice).strip("'").lower()}
    others = frozenset(each for each in words if not is_optimizer_word(each))
    return others - MODEL_WORDS if others != words else None


def role_of_model(node: ast.expr) -> Role:
    return words_of(node) - MODEL_WORDS


def words_of(node: ast.expr) -> Role:
    return words_in(node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", ""))
