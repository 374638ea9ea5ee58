"""Whether a written value is a tensor at all, and one of the error's dtype and shape."""

import ast

from autofix.index.scopes import last_name
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import names
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.operations import position_of, traits
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import argument, constant_index
from autofix.tracebacks.slicing.values import Site, Value
from autofix.tracing.hazards import root_name

# A shape is weak evidence: a reshape or an option that the slice missed changes it.
OTHER_SHAPE, SAME_WIDTH = 0.15, 1.3
_WIDTHS = {"nn.Linear": ("out_features", -1), "nn.Embedding": ("embedding_dim", -1)} | {
    f"nn.Conv{kind}{n}d": ("out_channels", -n - 1) for n in (1, 2, 3) for kind in ("", "Transpose")
}
_MAX_LAYERS = 6


def is_tensor(reach: Reach, write: Write, value: Value) -> float:
    """Code that may be anything may give a list, a dict or a number."""
    slicer = reach.slicer
    if isinstance(constant_index(_index_of(write) or ast.Constant(0)), str):
        return 0.0 if write.is_partial else 0.8
    if value.kind in ("result", "weight"):
        return float(slicer.may_be_tensor(value))
    match node := write.site.node:
        case ast.AugAssign(target, op, added):
            operand = write.site.at(added)
            given = slicer.values(operand, write.frame)
            if any(each.kind == "container" or _is_text(each) for each in given):
                return 0.0
            if any(
                each.kind == "result" and isinstance(each.site.node, ast.Call) for each in given
            ):
                return 1.0
            if target in reach.graph.nodes and not write.is_partial:
                return 1.0
            if names.FEATURES.search(last_name(target)):
                return 0.8
            if names.COUNTER.search(last_name(target)):
                return 0.05
            is_sum = isinstance(op, ast.Add | ast.Sub) and not write.is_partial
            return 0.3 if is_sum and slicer.is_plain(operand, write.frame) else 0.8
        case ast.Assign(_, stored):
            index = _index_of(write)
            if isinstance(index, ast.Tuple | ast.Compare):
                return 1.0
            key = constant_index(index) if index else None
            if isinstance(index, ast.JoinedStr):
                return 0.0
            is_number = isinstance(constant := getattr(stored, "operand", stored), ast.Constant)
            if is_number and type(getattr(constant, "value", None)) in (int, float):
                return 0.7
            is_selected = index is not None and slicer.selects(
                write.site.at(index).parent, write.frame
            )
            return 0.8 if is_selected else 0.02 if key is not None else 0.2
    return float(isinstance(node, ast.Call))


def _index_of(write: Write) -> ast.expr | None:
    node = write.site.node
    return getattr(getattr(node, "targets", [getattr(node, "target", None)])[0], "slice", None)


def _is_text(value: Value) -> bool:
    node = value.site.node
    return isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str)


def graph_fit(failure: Failure, write: Write) -> float:
    """What a loader gives has no node, which the error would say."""
    is_data = write.target is not None and names.DATA.search(root_name(write.target.node) or "")
    return 0.4 if is_data and failure.node != "" else 1.0


def dtype_fit(failure: Failure, value: Value) -> float:
    facts = traits(value.name) if value.kind == "result" else None
    if not failure.tensor_type:
        return 1.0
    if facts is not None and facts.is_discrete:
        return 1.0 if failure.is_discrete else 0.02
    is_float = value.kind == "weight" or (
        facts is not None and facts.saves_result and facts.keeps_shape
    )
    return 0.02 if failure.is_discrete and is_float else 1.0


def shape_fit(slicer: Slicer, failure: Failure, write: Write, value: Value) -> float:
    """For an error about the whole of the tensor that `value` made."""
    shape = failure.shape
    if shape is None:
        return 1.0
    if not value.view and _indexed_dimensions(write) > len(shape):
        return OTHER_SHAPE
    if (layer := _last_layer(slicer, value)) is None:
        return 1.0
    parameter, axis = _WIDTHS[layer.name]
    if len(shape) < -axis:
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
