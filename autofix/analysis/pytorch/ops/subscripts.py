"""Subscripts of tensors: which are views, which are copies, and assignment through them."""

import ast

from autofix.analysis.domain.graph import ARRAY, MAYBE
from autofix.analysis.domain.torch_values import DENSE, SLICED, Pieces, Tensor
from autofix.analysis.domain.values import (
    Choice,
    Const,
    Range,
    Seq,
    Unknown,
    Value,
    constant,
    plain,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import sureness, tensors_of
from autofix.analysis.pytorch.ops.operations import apply
from autofix.analysis.pytorch.tracking import refusals, views
from autofix.optable.table import Operation, operation

FULL_SLICE = Const(slice(None))


def table_entry(name: str) -> Operation:
    entry = operation(name)
    if entry is None:
        raise LookupError(f"the table of operations lacks {name}")
    return entry


def parts_of(index: Value) -> list[Value]:
    return index.slots if type(index) is Seq and index.kind == "tuple" else [index]


def is_array_index(index: Value) -> bool:
    """No list or dict takes `[:, 0]` or `[None]`."""
    parts = parts_of(index)
    special = any(type(p) is Const and (p.value is None or p.value is ...) for p in parts)
    sliced = len(parts) > 1 and any(type(p) is Const and type(p.value) is slice for p in parts)
    return special or sliced or any(sureness(part) > MAYBE for part in parts)


def _copies(part: Value) -> bool | None:
    """None where it cannot be told."""
    settled = usual(part) if type(part) is Choice else part
    if type(settled) is Tensor and settled.rank == 0 and settled.dtype != "bool":
        return False
    if type(settled) is Unknown and settled.single:
        return False
    if isinstance(settled, (Seq, Range)) or sureness(part) > MAYBE:
        return True
    if type(settled) is Unknown:
        return None if not settled.plain or settled.dtype else False
    return False


def _is_recurrence(vm: Machine) -> bool:
    """`x[:, i] = f(x[:, parent[i]])`, where a table names an earlier step."""
    match vm.frame.statement, vm.node:
        case ast.Assign([ast.Subscript(base, written)]), ast.Subscript(source, read) if (
            vm.loop.running and ast.dump(base) == ast.dump(source)
        ):
            counters = {each.id for each in ast.walk(written) if isinstance(each, ast.Name)}
            tables = (each for each in ast.walk(read) if isinstance(each, ast.Subscript))
            is_other_step = ast.dump(read) != ast.dump(written)
            return is_other_step and any(getattr(t.slice, "id", "") in counters for t in tables)
    return False


def get(vm: Machine, tensor: Tensor, index: Value) -> Value:
    parts = parts_of(index)
    copies = [_copies(part) for part in parts]
    if None in copies and True not in copies and _is_recurrence(vm):
        step = views.alias(vm, tensor)
        step.shape, step.rank, step.layout = object(), None, SLICED
        step.doubt = "the index is one number, which gives a view"
        return step
    if any(each is not False for each in copies):
        keys = vm.seq("tuple", [p for p, c in zip(parts, copies, strict=True) if c])
        result = apply(vm, table_entry("Tensor.__getitem__"), [tensor, keys], {})
        if type(result) is Tensor:
            result.dtype = tensor.dtype
            if True not in copies:
                result.storage.perhaps_of = tensor
        return result
    view = views.alias(vm, tensor)
    view.shape, view.rank, view.part = object(), None, _part(vm, tensor)
    view.expansion = refusals.expansion_within(tensor.expansion, parts)
    if tensor.rank == 1 and len(parts) == 1:
        view.rank = int(type(index) is Const and type(index.value) is slice)
    narrows = any(
        type(p) is not Const or p.value not in (None, ..., slice(None)) for p in parts[1:]
    )
    narrows |= getattr(constant(parts[0]), "step", None) not in (None, 1) if parts else False
    if tensor.layout == DENSE and narrows:
        view.layout = SLICED
    return view


def _part(vm: Machine, tensor: Tensor) -> tuple[object, ast.expr] | None:
    if tensor.layout == DENSE and isinstance(vm.node, ast.Subscript):
        return tensor.shape, vm.node.slice
    return None


def put(vm: Machine, target: Value, index: Value, value: Value) -> None:
    keys = vm.seq("tuple", [part for part in parts_of(index) if _copies(part)])
    since = len(vm.graph.writes)
    apply(vm, table_entry("Tensor.__setitem__"), [target, keys, value], {})
    for event in vm.graph.writes[since:]:
        written = event.tensor
        refusals.check_expanded(
            vm, event, refusals.expansion_within(written.expansion, parts_of(index))
        )
        sources = [each for _, each in tensors_of(vm, value)]
        refusals.check_overlap(vm, event, _part(vm, written), sources)
        if event.tensor.layout != DENSE:
            continue  # `masked_fill` and `where` would change the strides.
        if type(index) is Tensor and index.dtype == "bool" and index.shape is event.tensor.shape:
            event.effects.index = "mask"
        elif len(keys.slots) == 1 and type(key := keys.slots[0]) is Tensor:
            event.effects.index = "indices" if (key.dtype, key.rank) == ("int64", 1) else ""
        settled = usual(value)
        if type(settled) is Const and isinstance(settled.value, (int, float)):
            event.effects.value = "scalar"


def rows(vm: Machine, value: Value) -> Value:
    """Iterating over a tensor unbinds it."""
    if not tensors_of(vm, value, ARRAY):
        return plain()
    pieces = apply(vm, table_entry("Tensor.unbind"), [value], {})
    if type(pieces) is Pieces:
        for _, template in pieces.template:
            if template.refusal is not None:
                template.refusal = vm.site, "iteration", template.refusal[2]
    return pieces
