"""The variables, attributes and items through which a frame holds on to a graph."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from autofix.analysis.domain.graph import Node
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import Choice, Const, Dict, Instance, Perhaps, Seq, Value
from autofix.analysis.limits import MAX_STATE_DEPTH
from autofix.analysis.pytorch.basics.tensors import held, nodes_of
from autofix.analysis.pytorch.basics.weights import is_module


@dataclass(slots=True, eq=False)
class Variable:
    root: str
    text: str
    """An expression that can be assigned to, such as `net.cell.state`."""
    value: Value
    """A tensor, or a container of tensors."""
    nodes: dict[Value, tuple[Node, ...]]
    """Of each tensor in it, at that moment."""
    owner: Value | None = None
    """The object whose attribute it is."""
    within: tuple[str, Value] | None = None
    """If the way to it leads through a list, whose length may not be known: what has that list."""


def variables_of(scope: Scope) -> list[Variable]:
    """Breadth first, so that an object gets the shortest of its names."""
    found = []
    seen: set[Value] = set()
    level = [Variable(name, name, value, {}) for name, value in scope.slots.items()]
    for _ in range(MAX_STATE_DEPTH):
        below: list[Variable] = []
        for each in level:
            if type(each.value) in (Const, Layer):
                continue
            objects = [part for part in alternatives(each.value) if _has_parts(part)]
            below += (p for part in objects if part not in seen for p in _parts(each, part))
            seen.update(objects)
            if not objects and (nodes := graphs_in(each.value)):
                found.append(
                    Variable(each.root, each.text, each.value, nodes, each.owner, each.within)
                )
        level = below
    return found


def graphs_in(value: Value, objects: bool = True) -> dict[Value, tuple[Node, ...]]:
    """The computed tensors in a value. Weights are left out."""
    return {
        tensor: nodes
        for _, tensor in held(value, 3, objects)
        if (nodes := nodes_of(tensor)) and not (type(tensor) is Tensor and tensor.history.leaf)
    }


def alternatives(value: Value | None) -> list[Value]:
    if type(value) is Choice:
        return [part for _, each in value.alternatives for part in alternatives(each)]
    return alternatives(value.value) if type(value) is Perhaps else [value] if value else []


def member(owner: Value | None, name: str) -> list[Value]:
    """What an attribute may hold. Nothing is run, as a property would be."""
    return [
        part
        for each in alternatives(owner)
        if isinstance(each, (Instance, Layer, Dict))
        for part in alternatives(each.slots.get(name))
    ]


def resolve(scope: Scope | None, node: ast.expr) -> list[Value]:
    """What a dotted name may hold."""
    if isinstance(node, ast.Attribute):
        return [part for each in resolve(scope, node.value) for part in member(each, node.attr)]
    while scope is not None and isinstance(node, ast.Name):
        if node.id in scope.slots:
            return alternatives(scope.slots[node.id])
        scope = scope.parent
    return []


def _has_parts(value: Value) -> bool:
    """Whether its parts can be assigned to, one by one."""
    if type(value) is Dict:
        return all(type(key) is str for key in value.slots)
    if type(value) is Seq:
        items = (part for each in value.slots for part in alternatives(each))
        return is_module(value) or any(type(each) is Instance and not each.base for each in items)
    return type(value) is Instance and (is_module(value) or value.base is None)


def _parts(whole: Variable, value: Value) -> Iterator[Variable]:
    root, text, within = whole.root, whole.text, whole.within
    if type(value) is Seq:
        holder = (text.rpartition(".")[0], whole.owner) if whole.owner else (text, value)
        listed = holder if is_module(holder[1]) and is_module(value) else (text, value)
        for position, item in enumerate(value.slots):
            yield Variable(root, f"{text}[{position}]", item, {}, None, within or listed)
    elif type(value) is Dict:
        for key, item in value.slots.items():
            yield Variable(root, f'{text}["{key}"]', item, {}, None, within)
    elif type(value) is Instance:
        for name, item in value.slots.items():
            if name.isidentifier():
                yield Variable(root, f"{text}.{name}", item, {}, value, within)
        if value.base is not None:
            yield Variable(root, text, value.base, {}, None, within)
