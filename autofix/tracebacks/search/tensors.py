"""Whether a written value is a tensor at all, and one of the error's dtype."""

import ast

from autofix.index.facts import Facts, dotted
from autofix.index.scopes import Scope, last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import names, savers
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.operations import traits
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import constant_index, is_optional, nodes_of
from autofix.tracebacks.slicing.values import Site, Value
from autofix.tracing.hazards import root_name

_OF_NO_TENSOR = frozenset("append extend items keys get update setdefault pop astype".split())
_ON_INTEGERS = frozenset(f"__i{each}__" for each in "and or xor lshift rshift floordiv".split())
_DESCRIBE_A_TENSOR = frozenset("shape ndim dtype device".split())
# Its function uses NumPy and not torch, in a file without a model; it is used as no tensor can be.
ON_ARRAYS, NO_TENSOR = 0.2, 0.05
_MAX_OPERATORS = 3


def is_tensor(reach: Reach, write: Write, value: Value) -> float:
    """Unresolved code may give a list, a dict or a number, and so may arithmetic on its results."""
    index = write.subscript
    if (_is_text(index) and write.is_partial) or not reach.slicer.may_be_tensor(value):
        return 0.0
    if _is_made_by_torch(reach.slicer, value):
        return 1.0
    prior = ON_ARRAYS if _works_on_arrays(reach.slicer, write.site.scope) else 1.0
    if write.form not in ("augmented", "index") or (written := write.target) is None:
        return prior
    if write.is_partial and isinstance(written.node, ast.Subscript) and write.form == "augmented":
        written = written.at(written.node.value)
    if is_used_as_no_tensor(reach.slicer, written):
        return NO_TENSOR
    members = (last_name(each.parent.node) for each in _mentions(reach.slicer, written))
    if any(each in _DESCRIBE_A_TENSOR or traits(f"Tensor.{each}") for each in members):
        return prior
    if isinstance(write.site.node, ast.AugAssign):
        return prior * _is_augmented_like_one(reach, write, write.site.node)
    return prior * _is_indexed_like_one(reach.slicer, write, index) if index else prior


def is_used_as_no_tensor(slicer: Slicer, value: Site, on_any_path: bool = False) -> bool:
    """On every path through it, unless any will do."""
    uses = (e for e in _mentions(slicer, value) if on_any_path or not is_optional(e, value))
    return any(_takes_no_tensor(each.parent.node) for each in uses)


def _takes_no_tensor(user: ast.AST) -> bool:
    """NumPy refuses one that needs a gradient."""
    match user:
        case ast.Call(callee):
            return dotted(callee).partition(".")[0] in names.ARRAY_MODULES
        case ast.Subscript(_, key):
            return _is_text(key)
    return last_name(user) in _OF_NO_TENSOR


def _mentions(slicer: Slicer, value: Site) -> list[Site]:
    """The expressions in its function that are spelled like it, and may be the same object."""
    spelled, own = _spelling(value.node), savers.roots(slicer, value)
    alike = (value.at(each) for each in nodes_of(value.scope) if _spelling(each) == spelled)
    return [each for each in alike if own & savers.roots(slicer, each)] if spelled else []


def _spelling(node: ast.AST | None) -> str:
    """The same for all items of one container."""
    if isinstance(node, ast.Attribute | ast.Subscript) and (owner := _spelling(node.value)):
        return f"{owner}.{getattr(node, 'attr', '')}"
    return node.id if isinstance(node, ast.Name) else ""


def _works_on_arrays(slicer: Slicer, function: Scope) -> bool:
    def search() -> list[bool]:
        used = {each.id for each in nodes_of(function) if isinstance(each, ast.Name)}
        has_a_model = any(each.name == "forward" for each in function.file.scopes.values())
        return [bool(used & names.ARRAY_MODULES) and "torch" not in used and not has_a_model]

    return any(slicer.remembered(("arrays", function), search))


def _is_made_by_torch(slicer: Slicer, value: Value, depth: int = _MAX_OPERATORS) -> bool:
    node = value.site.node
    if value.kind != "result" or isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        is_a_copy = last_name(value.site.callee.node) == "deepcopy"  # Of anything.
        return value.kind in ("result", "weight") and not is_a_copy
    operands = (n for n in ast.iter_child_nodes(node) if isinstance(n, ast.expr) and depth)
    values = (v for each in operands for v in slicer.values(value.site.at(each), value.frame))
    return any(_is_made_by_torch(slicer, each, depth - 1) for each in values)


def _is_augmented_like_one(reach: Reach, write: Write, node: ast.AugAssign) -> float:
    operand, name = write.site.at(node.value), last_name(node.target)
    given = reach.slicer.values(operand, write.frame)
    if any(each.kind == "container" or _is_text(each.site.node) for each in given):
        return 0.0
    is_on_the_graph = node.target in reach.stack.graph.nodes and not write.is_partial
    if is_on_the_graph or any(_is_made_by_torch(reach.slicer, each) for each in given):
        return 1.0
    if names.FEATURES.search(name) or write.is_partial:
        return 0.8
    parts = Facts([node.value])
    if names.COUNTER.search(name) or not calls.PLAIN_METHODS.isdisjoint(parts.methods):
        return 0.05
    if not reach.slicer.is_plain(operand, write.frame):
        return 0.8
    return 0.3 if isinstance(node.op, ast.Add | ast.Sub) or not name else 0.6


def _is_indexed_like_one(slicer: Slicer, write: Write, index: ast.expr) -> float:
    stored = getattr(write.site.node, "value", None)
    if isinstance(index, ast.Tuple | ast.Compare):
        return 1.0
    if slicer.selects(write.site.at(index).parent, write.frame):
        return 0.8
    if type(getattr(getattr(stored, "operand", stored), "value", None)) in (int, float):
        return 0.7
    return 0.2 if constant_index(index) is None else 0.02


def _is_text(node: ast.AST | None) -> bool:
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def graph_fit(failure: Failure, write: Write) -> float:
    """What a loader gives has no node, and a loss seldom has a dimension."""
    name = root_name(write.target.node) if write.target else None
    is_data = names.DATA.search(name or "") and failure.node != ""
    return 0.4 if is_data or (failure.shape and "loss" in (name or "")) else 1.0


def dtype_fit(failure: Failure, write: Write, value: Value) -> float:
    facts = traits(value.name) if value.kind == "result" else None
    if not failure.tensor_type:
        return 1.0
    if write.operation in _ON_INTEGERS:
        return float(failure.is_discrete)
    if facts is not None and facts.is_discrete:
        return 1.0 if failure.is_discrete else 0.02
    is_float = value.kind == "weight" or (facts and facts.saves_result and facts.keeps_shape)
    return 0.02 if failure.is_discrete and is_float else 1.0
