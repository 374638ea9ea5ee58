"""Whether a tensor may have the error's shape.

That is weak evidence: a reshape or an option that the slice missed changes it.
"""

import ast
import re

from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.operations import bare_name, position_of, traits
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import argument
from autofix.tracebacks.slicing.values import Value

OTHER_SHAPE, SAME_WIDTH = 0.15, 1.3
_WIDTHS = {"nn.Linear": ("out_features", -1), "nn.Embedding": ("embedding_dim", -1)} | {
    f"nn.Conv{kind}{n}d": ("out_channels", -n - 1) for n in (1, 2, 3) for kind in ("", "Transpose")
}
_FACTORIES = frozenset("zeros ones empty rand randn new_zeros new_ones new_empty".split())
_MAX_LAYERS = 6


def layer_rank_fit(failure: Failure, operation: str) -> float:
    """A layer such as `Conv2d` takes and gives a batch of one rank. Its statistics have none."""
    spatial, rank = re.search(r"[123](?=d$)", operation), len(failure.shape or ())
    if spatial is None or rank < 2 or (operation.endswith("BatchNorm1d") and rank == 2):
        return 1.0
    return 1.0 if rank == int(spatial[0]) + 2 else OTHER_SHAPE


def factory_rank_fit(slicer: Slicer, failure: Failure, value: Value, is_of_view: bool) -> float:
    """For a tensor that was made with its sizes. What an index takes of it has no more of them."""
    given = getattr(value.site.node, "args", [])
    if failure.shape is None or bare_name(value.name) not in _FACTORIES or not given:
        return 1.0
    sizes = getattr(given[0], "elts", None) or given
    is_number = int in map(type, slicer.constants(value.site.at(given[0]), value.frame))
    if ast.Starred in map(type, sizes) or (sizes == given[:1] and not is_number):
        return 1.0  # It may be a whole shape.
    rank = len(failure.shape)
    return 1.0 if rank == len(sizes) or (rank < len(sizes) and is_of_view) else OTHER_SHAPE


def shape_fit(slicer: Slicer, failure: Failure, write: Write, value: Value) -> float:
    """For an error about the whole of the tensor that `value` made."""
    if (shape := failure.shape) is None:
        return 1.0
    parts = () if value.view or not write.is_partial else getattr(write.subscript, "elts", ())
    indexed = sum(not isinstance(e, ast.Constant) or type(e.value) is int for e in parts)
    if indexed > len(shape):
        return OTHER_SHAPE
    if (layer := _last_layer(slicer, value)) is None:
        return SAME_WIDTH if indexed == len(shape) else 1.0
    parameter, axis = _WIDTHS[layer.name]
    if len(shape) < -axis or layer_rank_fit(failure, layer.name) < 1:
        return OTHER_SHAPE
    given = argument(layer.site.node, position_of(layer.name, parameter), parameter)
    if given and shape[axis] in slicer.constants(layer.site.at(given), layer.frame):
        return SAME_WIDTH
    return OTHER_SHAPE if isinstance(given, ast.Constant) else 1.0


def _last_layer(slicer: Slicer, value: Value, depth: int = _MAX_LAYERS) -> Value | None:
    """The layer with weights whose result has the same shape."""
    if value.name in _WIDTHS:
        return value.owner
    facts = traits(value.name) if value.kind == "result" else None
    if not (depth and facts and facts.keeps_shape and isinstance(value.site.node, ast.Call)):
        return None
    callees = calls.callees(slicer, value.site, value.frame)
    is_direct = len(callees) == 1 and calls.operation_of(callees[0]) == value.name
    operand = calls.first_operand(value.site, callees[0]) if is_direct else None
    sources = slicer.values(operand, value.frame) if operand else ()
    if not sources or sources[-1].view or len({v.site for v in sources if v.name in _WIDTHS}) > 1:
        return None
    return _last_layer(slicer, sources[-1], depth - 1)
