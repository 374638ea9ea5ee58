"""Spellings that can be told to be the same only with both versions at hand."""

import ast
from collections.abc import Collection, Mapping, Sequence

from autofix.verify.changes import normal_form
from autofix.verify.changes.normal_form import Statement, last_name

# Without options, each of these layers calls the function of that name.
ACTIVATIONS = {
    "ReLU": "relu", "ReLU6": "relu6", "LeakyReLU": "leaky_relu", "ELU": "elu", "SELU": "selu",
    "GELU": "gelu", "SiLU": "silu", "Mish": "mish", "Hardswish": "hardswish", "Tanh": "tanh",
    "Sigmoid": "sigmoid",
}  # fmt: skip


def restore_names(tree: ast.Module, old: Sequence[Statement]) -> None:
    """Give a variable that takes over from another the other's name: `z = y * 2` is `y = y * 2`.

    What still reads `y` then gets an older value, as it does through an alias of a stopped write.
    """
    new = normal_form.statements(tree)
    keys = {(each.scope, each.key) for each in old}
    known = {node.id for each in old for node in ast.walk(each.node) if isinstance(node, ast.Name)}
    for position, first in enumerate(new):
        match first.source:
            case ast.Assign([ast.Name(name)], value) if name not in known:
                rest = [each for each in new[position:] if each.scope == first.scope]
                for other in sorted(known.intersection(map(last_name, ast.walk(value)))):
                    (same,) = normal_form.statements(ast.parse(f"{other} = {ast.unparse(value)}"))
                    is_known = same.is_copy or (first.scope, same.key) in keys
                    if is_known and _are_set_in_one_block({name, other}, rest):
                        _rename(rest, name, other)
                        break


def _are_set_in_one_block(names: Collection[str], statements: Sequence[Statement]) -> bool:
    """Or else a branch that no example takes could part them."""
    return not any(
        isinstance(each.node, ast.Assign) and last_name(each.node.targets[0]) in names
        for each in statements
        if each.within != statements[0].within
    )


def _rename(statements: Sequence[Statement], name: str, other: str) -> None:
    for node in (node for each in statements for node in ast.walk(each.source)):
        if isinstance(node, ast.Name) and node.id == name:
            node.id = other


def as_functions(statement: Statement, layers: Mapping[str, str]) -> None:
    """`self.act(x)` becomes `x.relu()`, given the class of each attribute."""
    for node in ast.walk(statement.node):
        match node:
            case ast.Call(ast.Attribute(ast.Name("self"), name), [operand], []) if name in layers:
                node.func = ast.Attribute(operand, ACTIVATIONS[layers[name]], ast.Load())
                node.args = []
    statement.key = ast.dump(statement.node)
