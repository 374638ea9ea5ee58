"""Whether a written value is a tensor at all, and one of the error's dtype and shape."""

import ast
import re

from autofix.index.facts import Facts, dotted
from autofix.index.scopes import Scope, last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import names
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.operations import position_of, traits
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import argument, constant_index, is_optional, nodes_of
from autofix.tracebacks.slicing.values import Site, Value
from autofix.tracing.hazards import root_name

# A shape is weak evidence: a reshape or an option that the slice missed changes it.
OTHER_SHAPE, SAME_WIDTH = 0.15, 1.3
_WIDTHS = {"nn.Linear": ("out_features", -1), "nn.Embedding": ("embedding_dim", -1)} | {
    f"nn.Conv{kind}{n}d": ("out_channels", -n - 1) for n in (1, 2, 3) for kind in ("", "Transpose")
}
_OF_NO_TENSOR = frozenset("append extend items keys get update setdefault pop astype".split())
_ON_INTEGERS = frozenset(f"__i{each}__" for each in "and or xor lshift rshift floordiv".split())
_DESCRIBE_A_TENSOR = frozenset("shape ndim dtype device".split())
# Its function uses NumPy and not torch, in a file without a model; it is used as no tensor can be.
ON_ARRAYS, NO_TENSOR = 0.2, 0.05
_MAX_LAYERS, _MAX_OPERATORS = 6, 3


def is_tensor(reach: Reach, write: Write, value: Value) -> float:
    """Unresolved code may give a list, a dict or a number, and so may arithmetic on its results."""
    index = _index_of(write)
    if (_is_text(index) and write.is_partial) or not reach.slicer.may_be_tensor(value):
        return 0.0
    if _is_made_by_torch(reach.slicer, value):
        return 1.0
    prior = ON_ARRAYS if _works_on_arrays(reach.slicer, write.site.scope) else 1.0
    if write.form not in ("augmented", "index"):
        return prior
    written = write.target
    if written and write.is_partial and isinstance(write.site.node, ast.AugAssign):
        written = written.at(getattr(written.node, "value", written.node))
    if written and is_used_as_no_tensor(written):
        return NO_TENSOR
    members = (last_name(each.parent.node) for each in (_mentions(written) if written else ()))
    if any(each in _DESCRIBE_A_TENSOR or traits(f"Tensor.{each}") for each in members):
        return prior
    match write.site.node:
        case ast.AugAssign() as node:
            return prior * _is_augmented_like_one(reach, write, node)
        case ast.Assign(_, stored) if index is not None:
            return prior * _is_indexed_like_one(reach.slicer, write, index, stored)
    return prior


def is_used_as_no_tensor(value: Site, on_any_path: bool = False) -> bool:
    """On every path through it, unless any will do."""
    uses = (each for each in _mentions(value) if on_any_path or not is_optional(each, value))
    return any(_takes_no_tensor(each.parent.node) for each in uses)


def _takes_no_tensor(user: ast.AST) -> bool:
    """NumPy refuses one that needs a gradient."""
    match user:
        case ast.Call(callee):
            return dotted(callee).partition(".")[0] in names.ARRAY_MODULES
        case ast.Subscript(_, key):
            return _is_text(key)
    return last_name(user) in _OF_NO_TENSOR


def _mentions(written: Site) -> list[Site]:
    """The expressions in its function that are spelled like it."""
    spelled = _spelling(written.node)
    return [written.at(n) for n in nodes_of(written.scope) if spelled and _spelling(n) == spelled]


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


def _is_indexed_like_one(slicer: Slicer, write: Write, index: ast.expr, stored: ast.expr) -> float:
    if isinstance(index, ast.Tuple | ast.Compare):
        return 1.0
    if slicer.selects(write.site.at(index).parent, write.frame):
        return 0.8
    if type(getattr(getattr(stored, "operand", stored), "value", None)) in (int, float):
        return 0.7
    return 0.2 if constant_index(index) is None else 0.02


def _index_of(write: Write) -> ast.expr | None:
    node = write.site.node
    return getattr(getattr(node, "targets", [getattr(node, "target", None)])[0], "slice", None)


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
    is_float = value.kind == "weight" or (
        facts is not None and facts.saves_result and facts.keeps_shape
    )
    return 0.02 if failure.is_discrete and is_float else 1.0


def layer_rank_fit(failure: Failure, operation: str) -> float:
    """A layer such as `Conv2d` takes and gives a batch of one rank. Its statistics have none."""
    spatial, rank = re.search(r"[123](?=d$)", operation), len(failure.shape or ())
    if spatial is None or rank < 2 or (operation.endswith("BatchNorm1d") and rank == 2):
        return 1.0
    return 1.0 if rank == int(spatial[0]) + 2 else OTHER_SHAPE


def shape_fit(slicer: Slicer, failure: Failure, write: Write, value: Value) -> float:
    """For an error about the whole of the tensor that `value` made."""
    shape = failure.shape
    if shape is None:
        return 1.0
    if not value.view and _indexed_dimensions(write) > len(shape):
        return OTHER_SHAPE
    if (layer := _last_layer(slicer, value)) is None:
        return SAME_WIDTH if not value.view and _indexed_dimensions(write) == len(shape) else 1.0
    parameter, axis = _WIDTHS[layer.name]
    if len(shape) < -axis or layer_rank_fit(failure, layer.name) < 1:
        return OTHER_SHAPE
    given = argument(layer.site.node, position_of(layer.name, parameter), parameter)
    widths = slicer.constants(layer.site.at(given), layer.frame) if given else []
    if shape[axis] in widths:
        return SAME_WIDTH
    return OTHER_SHAPE if isinstance(given, ast.Constant) else 1.0


def _indexed_dimensions(write: Write) -> int:
    index = _index_of(write) if write.is_partial else None
    return sum(
        not isinstance(e, ast.Constant) or type(e.value) is int for e in getattr(index, "elts", ())
    )


def _last_layer(slicer: Slicer, value: Value) -> Value | None:
    """The layer with weights whose result has the same shape."""
    for _ in range(_MAX_LAYERS):
        facts = traits(value.name) if value.kind == "result" else None
        if value.name in _WIDTHS:
            return value.owner
        if facts is None or not facts.keeps_shape or (operand := _operand(slicer, value)) is None:
            return None
        sources = slicer.values(operand, value.frame)
        if (
            not sources
            or sources[-1].view
            or len({v.site for v in sources if v.name in _WIDTHS}) > 1
        ):
            return None
        value = sources[-1]
    return None


def _operand(slicer: Slicer, value: Value) -> Site | None:
    callees = (
        calls.callees(slicer, value.site, value.frame)
        if isinstance(value.site.node, ast.Call)
        else ()
    )
    is_direct = len(callees) == 1 and calls.operation_of(callees[0]) == value.name
    return calls.first_operand(value.site, callees[0]) if is_direct else None
