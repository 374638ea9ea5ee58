"""The role that a name gives a model or an optimizer: `d` for both `netD` and `optimizer_D`."""

import ast

from autofix.index.scopes import last_name
from autofix.portable.roles import of_model, of_optimizer, words_in

Role = frozenset[str]


def role_of_optimizer(node: ast.expr) -> Role | None:
    """None if the name is not that of an optimizer."""
    words = words_of(node.value if isinstance(node, ast.Subscript) else node)
    if isinstance(node, ast.Subscript):
        words |= {ast.unparse(node.slice).strip("'").lower()}
    return of_optimizer(words)


def role_of_model(node: ast.expr) -> Role:
    return of_model(words_of(node))


def words_of(node: ast.expr) -> Role:
    return words_in(last_name(node))
