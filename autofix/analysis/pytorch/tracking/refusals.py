"""What PyTorch refuses for the way in which a tensor was made, whether or not it needs a gradient.

tests/analysis/test_refusals.py runs each case, and holds this module to what happens.
"""

import ast
from collections.abc import Sequence

from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.graph import Conflict, WriteEvent
from autofix.analysis.domain.torch_values import DENSE, Expansion, Tensor
from autofix.analysis.domain.values import YES, Const, Seq, Site, Value, constant
from autofix.analysis.execution.machine import Machine
from autofix.hazard import SEEN_DENSE, Kind
from autofix.index.scopes import last_name

_EXPANDING = ("expand", "expand_as", "broadcast_to", "meshgrid")
_KEEP_EVERY_ELEMENT = ("t", "transpose", "permute", "unsqueeze", "squeeze", "detach", "movedim")
# They change no element, or give all that share a place the same value.
_ACCEPT_EXPANDED = frozenset(
    "zero_ fill_ masked_fill_ index_fill_ index_put_ tril_ triu_ fill_diagonal_ zeros_ ones_ "
    "constant_ t_ transpose_ squeeze_ unsqueeze_".split()
)
_WHOLE = ("...", "None", "0:")
_ELEMENTWISE = ("copy_", "add_", "sub_", "mul_", "div_")


def expansion_of(vm: Machine, source: Tensor, name: str, args: Args) -> Expansion | None:
    """For the view that an operation returns."""
    if name not in _EXPANDING:
        known = source.expansion if name in _KEEP_EVERY_ELEMENT else None
        return known and known._replace(axes=known.axes if name == "detach" else ())
    own = _literal_shape(source)
    if name in ("expand_as", "meshgrid"):
        expands_nothing = name == "meshgrid" and all(_literal_shape(each) == [1] for each in args)
        return None if expands_nothing else Expansion(vm.site, (0,) * (name == "expand_as"), False)
    sizes = list(map(constant, args[1].slots if args[1:] and type(args[1]) is Seq else args[1:]))
    padded = [1] * (len(sizes) - len(own)) + own if own else [1] * len(sizes)
    pairs = enumerate(zip(padded, sizes, strict=False))
    axes = tuple(axis for axis, (old, new) in pairs if old == 1 and new not in (1, -1))
    is_sure = bool(own or -1 in sizes) and any(type(sizes[each]) is int for each in axes)
    return Expansion(vm.site, axes, is_sure) if axes else None


def _literal_shape(value: Value) -> list[object]:
    """That of `torch.zeros(3, 4)` and the like. Empty for any other tensor."""
    is_whole = type(value) is Tensor and value.shape is value.storage
    match value.storage.site[1] if isinstance(value, Tensor) and is_whole else None:
        case ast.Call(ast.Attribute(_, "zeros" | "ones" | "empty" | "rand" | "randn"), sizes):
            found = [getattr(each, "value", None) for each in sizes]
            return list(found) if all(type(each) is int for each in found) else []
    return []


def expansion_within(known: Expansion | None, index: list[Value]) -> Expansion | None:
    """What is left of it in a subscript. The first axis that may be expanded most often is."""
    if known is None or not all(type(each) is Const or _is_number(each) for each in index):
        return None
    parts = [each.value if type(each) is Const else 0 for each in index]
    if None in parts or (... in parts and parts[0] is not ...):
        return None
    whole = [axis >= len(parts) or parts[axis] in (slice(None), ...) for axis in known.axes]
    is_sure = known.is_sure and all(whole) and ... not in parts
    return Expansion(known.site, (), is_sure) if whole and whole[0] else None


def _is_number(value: Value) -> bool:
    return bool(getattr(value, "plain", False)) and not getattr(value, "dtype", None)


def check_write(
    vm: Machine, event: WriteEvent, operand_grad: int, operands: Sequence[Tensor]
) -> None:
    """A fix gives the write a new tensor, so each tensor is reported once."""
    tensor, history, storage = event.tensor, event.tensor.history, event.tensor.storage
    if storage.inference and not vm.mode.inference and not _is_detached(tensor):
        refuse(vm, "inference-write", event, storage.inference)
        storage.inference = None
    elif history.untracked and vm.mode.grad_enabled:
        (site, base_grad), history.untracked = history.untracked, None
        if max(base_grad, operand_grad) == YES:
            refuse(vm, "no-grad-view", event, site)
    if event.form != "index":
        if event.operation not in _ACCEPT_EXPANDED:
            check_expanded(vm, event, tensor.expansion)
        if event.form == "augmented" or event.operation in _ELEMENTWISE:
            check_overlap(vm, event, tensor.part, operands)


def _is_detached(tensor: Tensor) -> bool:
    callees = (getattr(node, "func", None) for _, node in tensor.via)
    return tensor.through_data or "detach" in map(last_name, callees)


def check_expanded(vm: Machine, event: WriteEvent, known: Expansion | None) -> None:
    if known is not None:
        doubt = None if known.is_sure else "it is expanded to a size of more than one"
        refuse(vm, "expanded", event, known.site, doubt)


def check_overlap(
    vm: Machine,
    event: WriteEvent,
    written: tuple[object, ast.expr | None] | None,
    operands: Sequence[Tensor],
) -> None:
    """PyTorch notices an overlap only where both sides are dense."""
    target = event.tensor
    for source in operands:
        if source.storage is not target.storage or source.part is None:
            continue
        whole, index = source.part
        if whole is target.shape and target.layout == DENSE and event.form != "index":
            is_refused = index is None or (_is_dense(index) and ast.unparse(index) not in _WHOLE)
        elif written and written[0] is whole and written[1] and index:
            is_refused = _is_shift(written[1], index)
        else:
            continue
        if is_refused:
            is_unseen = target.storage.unknown or target.history.unsure
            by_one = not written or not index or ast.unparse(_parts(index)[-1]) in (":-1", "1:")
            doubt = "it is contiguous" if is_unseen else None if by_one else "the slices overlap"
            refuse(vm, "overlap", event, source.via[-1], doubt, "" if is_unseen else SEEN_DENSE)


def _parts(index: ast.expr) -> list[ast.expr]:
    """Less the `:` at its end."""
    parts = list(index.elts) if isinstance(index, ast.Tuple) else [index]
    while parts[1:] and ast.unparse(parts[-1]) in (":", "..."):
        parts.pop()
    return parts


def _is_dense(index: ast.expr) -> bool:
    *leading, last = _parts(index)
    is_spread = any(ast.unparse(each) == "..." or type(each) is ast.Slice for each in leading)
    return not is_spread and getattr(last, "step", None) is None and ast.unparse(last) != ":"


def _is_shift(one: ast.expr, other: ast.expr) -> bool:
    """`[k:]` and `[:-k]`. Along a later axis they are dense only for a batch of one."""
    texts = [[ast.unparse(each) for each in _parts(index)] for index in (one, other)]
    head, tail = sorted((each[-1] for each in texts), key=lambda each: each[0] != ":")
    is_shift = head.startswith(":-") and tail == f"{head[2:]}:"
    return is_shift and texts[0][:-1] == texts[1][:-1] and _is_dense(one)


def refuse(
    vm: Machine,
    kind: Kind,
    event: WriteEvent,
    origin: Site,
    doubt: str | None = None,
    how: str = "",
) -> None:
    conflict = Conflict(kind, event, event.path_condition, YES, None, (origin, how))
    conflict.doubt = doubt
    vm.graph.conflicts.append(conflict)
