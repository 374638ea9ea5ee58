"""What the operations and layers of torch give."""

import ast
from typing import Any

from autofix.index.scopes import is_unpacked
from autofix.ownership import primitives
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph import members
from autofix.ownership.callgraph.graph import ANY_ITEM, CallGraph, item_key
from autofix.ownership.callgraph.things import (
    CONSTANT,
    DATA,
    NONE,
    TENSOR,
    UNKNOWN,
    Apply,
    Container,
    Flag,
    Instance,
    Keep,
    Layer,
    Leaf,
    Site,
    Thing,
    Things,
    is_tensor,
    may_have_graph,
)
from autofix.ownership.primitives import Primitive

Given = Arguments[Things]
_TUPLES = ast.Tuple([], ast.Load())
_NEED_THE_LEAF = ("torch.autograd.grad", "torch.autograd.backward", "torch.nn.Parameter")


def build_layer(
    graph: CallGraph, node: ast.AST, site: Site | None, layer: Primitive, given: Given
) -> Things:
    graph.link(site, Keep())
    _note_flag(graph, node, layer, given)
    handed = {each for things in given for each in things if not isinstance(each, Flag)}
    graph.escape(handed)
    runs_them = any(isinstance(each, Instance) for each in handed)
    return {UNKNOWN if runs_them else Layer(node, layer)}


def apply(
    graph: CallGraph, node: ast.AST, site: Site | None, primitive: Primitive, given: Given
) -> Things:
    graph.link(site, Apply(primitive))
    _note_flag(graph, node, primitive, given)
    return result_of(graph, node, primitive, given)


def call_method(
    graph: CallGraph, node: ast.AST, site: Site | None, receiver: Thing, name: str, given: Given
) -> Things:
    primitive = primitives.function(f"Tensor.{name}")
    is_foreign = receiver is UNKNOWN and name not in primitives.MOVES
    if primitive is None or (is_foreign and _is_for_effect(graph, node, primitive)):
        return graph.unresolved(site, given)
    graph.link(site, Apply(primitive, is_method=True))
    _note_flag(graph, node, primitive, given)
    if name == "backward":
        graph.inspected.update(*_contents(graph, given))
    if is_tensor(receiver) or primitives.proves_a_tensor(name):
        return result_of(graph, node, primitive, given.after({receiver}))
    return {DATA if primitive.returns in (("other",), ("array",)) else receiver}


def _is_for_effect(graph: CallGraph, node: ast.AST, primitive: Primitive) -> bool:
    """`seen.add(x)` and `run.log(x)` are no tensor's methods, which only return something."""
    file = graph.file_of.get(node)
    is_discarded = file is not None and isinstance(file.parents[node], ast.Expr)
    has_effect = primitive.writes or primitive.returns == ("other",) or "grad_" in primitive.name
    return (
        is_discarded
        and not has_effect
        and bool(getattr(node, "args", None) or getattr(node, "keywords", None))
    )


def result_of(graph: CallGraph, node: ast.AST, primitive: Primitive, given: Given) -> Things:
    file = graph.file_of.get(node)
    if primitive.is_computed and file and isinstance(node, ast.Call) and is_unpacked(file, node):
        return {UNKNOWN}
    operands = _contents(graph, given)
    if primitive.name in _NEED_THE_LEAF:
        graph.inspected.update(*operands)
    if "create_graph" in given.keywords:
        graph.heap.add(members.SECOND_ORDER, {TENSOR})
    kinds: set[Thing] = {CONSTANT}
    makes_a_leaf = "requires_grad" in given.keywords or primitive.name.endswith("requires_grad_")
    if makes_a_leaf and isinstance(node, ast.Call):
        kinds.add(Leaf(node))
    is_trained = primitive.name.startswith("nn.") or primitive.name.endswith("Parameter")
    if is_trained or "create_graph" in given.keywords:
        kinds.add(TENSOR)
    if primitive.has_graph and any(map(may_have_graph, operands)):
        kinds.add(TENSOR)
    if primitive.aliases:
        kinds.update(each for things in operands for each in things if isinstance(each, Leaf))
    if primitive.returns == ("same",):
        return {
            each if each in (UNKNOWN, DATA) else TENSOR
            for things in operands[:1]
            for each in things
        }
    shapes = (_shaped(graph, each, kinds) for each in primitive.returns)
    return set[Thing]().union(*shapes)


def _shaped(graph: CallGraph, structure: Any, kinds: Things) -> Things:
    if structure in ("tensor", "array", "other", "unknown"):
        return {"tensor": kinds, "array": {DATA}, "other": {DATA}, "unknown": {UNKNOWN}}[structure]
    # One stands for all that have the same items, which keeps the sets small.
    result = Container(_TUPLES, "tuple", (structure, frozenset(kinds)))
    if structure == "pieces":
        graph.heap.store(result, ANY_ITEM, kinds)
    else:
        for position, each in enumerate(structure):
            graph.heap.store(result, item_key(position), _shaped(graph, each, kinds))
        for field in ("values", "indices"):
            graph.heap.store(result, field, kinds)
    return {result}


def _contents(graph: CallGraph, given: Given) -> list[Things]:
    """Each argument, or its items if it is a list."""
    lists = [{each for each in things if isinstance(each, Container)} for things in given]
    return [(a - b) | members.item(graph, b) for a, b in zip(given, lists, strict=True)]


def _note_flag(graph: CallGraph, node: ast.AST, primitive: Primitive, given: Given) -> None:
    passed = given.at(primitive.flag, "inplace") if primitive.flag is not None else []
    passed = list(given) if primitive.is_computed else passed
    graph.flags[node].update(*passed or [{NONE}])  # It may be switched on only later.
    for things in given:
        if not any(things is each for each in passed):
            graph.inspected.update(each for each in things if isinstance(each, Flag))
