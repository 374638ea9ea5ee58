"""Everything in a function that may write to a tensor, with what that tensor may be."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from autofix.hazard import WriteForm
from autofix.index.scopes import last_name
from autofix.tracebacks.slicing import calls, containers
from autofix.tracebacks.slicing.operations import OPERATORS, bare_name
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import argument, is_slicing
from autofix.tracebacks.slicing.values import MAY_BE_TENSORS, Frame, Site, Value, Values

# These end in an underscore, and move no version.
_NO_WRITES = ("requires_grad_", "detach_", "share_memory_", "rename_")


class Write(NamedTuple):
    site: Site
    """Its statement or its call."""
    frame: Frame | None
    form: WriteForm
    operation: str
    target: Site | None
    """The expression whose memory it writes. None within a `Sequential`."""
    values: Values
    is_partial: bool = False
    """It goes through an index."""
    flag: Site | None = None
    share: float = 1.0
    """The part of the call's possible callees that write."""

    @property
    def subscript(self) -> ast.expr | None:
        """The index in the target of its statement."""
        node = self.site.node
        return getattr(getattr(node, "targets", [getattr(node, "target", None)])[0], "slice", None)


def writes_at(
    slicer: Slicer, site: Site, frame: Frame | None, has_flags: bool = True
) -> Iterator[Write]:
    """Without `has_flags`, no layer is taken to have `inplace=True`, which saves resolving them."""
    for each in _writes_at(slicer, site, frame, has_flags):
        if values := tuple(v for v in each.values if v.kind in MAY_BE_TENSORS):
            yield each._replace(values=values)


def _writes_at(slicer: Slicer, site: Site, frame: Frame | None, has_flags: bool) -> Iterator[Write]:
    def to(target: Site, form: WriteForm, operation: str) -> Write:
        return Write(site, frame, form, operation, target, slicer.values(target, frame))

    match node := site.node:
        case ast.AugAssign(target, op):
            write = to(site.at(target), "augmented", f"__i{OPERATORS[type(op)]}__")
            if isinstance(target, ast.Name):
                write = write._replace(values=tuple(slicer.variable(site.at(target), frame)))
            elif isinstance(target, ast.Subscript):
                whole = slicer.values(site.at(target.value), frame)
                if any(each.kind in ("result", "weight") for each in whole) or is_slicing(target):
                    write = write._replace(values=whole, is_partial=True)
            yield write
        case ast.Assign(targets):
            parts = [p for each in targets for p in getattr(each, "elts", [each])]
            for part in (each for each in parts if isinstance(each, ast.Subscript)):
                yield to(site.at(part.value), "index", "__setitem__")._replace(is_partial=True)
        case ast.Call(function):
            name = last_name(function)
            if (out := argument(node, None, "out")) is not None:
                yield to(site.at(out), "out", name)
            elif name.endswith("_") and not name.endswith("__") and name not in _NO_WRITES:
                for callee in calls.callees(slicer, site, frame)[:1]:
                    is_torchs = calls.operation_of(callee) or "torch.nn.init." in callee.name
                    if is_torchs and (operand := calls.first_operand(site, callee)):
                        yield to(operand, "method", name)
            elif has_flags or argument(node, None, "inplace"):
                yield from _of_flags(slicer, site, frame)


def _of_flags(slicer: Slicer, call: Site, frame: Frame | None) -> Iterator[Write]:
    callees = calls.callees(slicer, call, frame)
    for callee in callees:
        name, operand = calls.operation_of(callee), calls.first_operand(call, callee)
        flag = calls.flag_of(slicer, callee)
        if callee.kind == "external" and name:
            flag = calls.in_place_flag(slicer, call, name, frame)
        if operand is not None and flag is not None:
            operation = bare_name(name) or last_name(call.callee.node)
            values, share = slicer.values(operand, frame), 1 / len(callees)
            yield Write(call, frame, "flag", operation, operand, values, flag=flag, share=share)
        elif operand is not None and calls.is_sequential(callee):
            yield from _within(slicer, callee, call, frame, operand)


def _within(
    slicer: Slicer, sequential: Value, call: Site, frame: Frame | None, operand: Site
) -> Iterator[Write]:
    layers = containers.members(slicer, sequential)
    for position, member in enumerate(layers):
        for layer in member.values:
            if flag := calls.flag_of(slicer, layer):
                values = tuple(calls.through(slicer, layers[:position], call, frame, operand))
                name, share = bare_name(layer.name) or "layer", 1 / len(member.values)
                target = None if position else operand
                yield Write(call, frame, "flag", name, target, values, flag=flag, share=share)
