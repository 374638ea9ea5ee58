"""A suspect, as the hazard that the rules, the codemods and the verifier know."""

import ast
from dataclasses import replace
from typing import NamedTuple

from autofix import hazard
from autofix.hazard import Effects, Hazard, Kind, PackageWrite, Save
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.stack import calls_along, is_backward, route_to
from autofix.tracebacks.search.writes import Write
from autofix.tracebacks.slicing.syntax import is_slicing, without_gradients
from autofix.tracebacks.slicing.values import Frame, Site, Value

RIVAL = 0.6
"""A suspect with this share of the best one's weight cannot be told from it."""
_KEEP_THE_DTYPE = ("flag", "index")


class Suspect(NamedTuple):
    weight: float
    hazard: Hazard
    in_package: Hazard | None = None
    """If the write is a package's, `hazard` is at the user's call. This is at the write."""
    is_elsewhere: bool = False
    """The loss that failed is not seen to depend on any of its saves."""


def hazard_at(reach: Reach, kind: Kind, write: Write, saves: tuple[Save, ...] = ()) -> Hazard:
    route = route_to(reach.slicer, write.site, write.frame)
    stack = calls_along(route)
    # The call that leads to the write from the function that it has in common with the save.
    saving = {(call.path, call.function) for save in saves for call in save.stack}
    common = [n for n, call in enumerate(stack) if (call.path, call.function) in saving]
    callers = [each.span for each in route[common[-1] : -1]] if common else []
    written = hazard.Write(
        span=write.site.span,
        form=write.form,
        operation=write.operation,
        text=write.site.text,
        configured=write.flag.span if write.flag else None,
        callers=tuple(callers[-2:]),
        stack=stack,
    )
    return with_backward(reach, Hazard(kind, written, saves, effects=_effects(reach, write)))


def with_backward(reach: Reach, found: Hazard) -> Hazard:
    route = reach.stack.own
    if found.kind != "saved" or not route or not is_backward(route[-1].node):
        return found
    return replace(found, backward=route[-1].span, backward_stack=calls_along(route))


def save_at(
    reach: Reach, site: Site, frame: Frame | None, operation: str, operand: Site | None
) -> Save:
    """Without an operand, it saves its result."""
    stack = reach.calls_to(site, frame)
    return Save(
        site.span, operation, "input" if operand else "output", (operand or site).span, stack
    )


def _is_a_layers(value: Value) -> bool:
    """The layers of a model give one dtype, unless an autocast is in use."""
    return value.owner is not None and value.owner.kind != "external"


def _variable(write: Write) -> str | None:
    """That which holds the tensor itself, and not a list or an object with it."""
    node = write.target.node if write.target else None
    if isinstance(node, ast.Subscript) and write.form != "index":
        node = node.value if write.is_partial or is_slicing(node) else None
    return node.id if isinstance(node, ast.Name) else None


def _effects(reach: Reach, write: Write) -> Effects:
    """The worst that the syntax allows, since no reading has said what a fix must keep."""
    node, target = write.site.node, write.target
    operands = [node.value] if isinstance(node, ast.AugAssign) else getattr(node, "args", [])
    mixes = write.form not in _KEEP_THE_DTYPE and not all(
        isinstance(each, ast.Constant) for each in operands
    )
    given = (v for each in operands for v in reach.slicer.values(write.site.at(each), write.frame))
    is_off = without_gradients(write.site) is not None
    return Effects(
        target=target.span if target else None,
        name=_variable(write),
        without_grad=is_off,
        cuts_graph=is_off,
        may_change_dtype=mixes and not all(map(_is_a_layers, given)),
        mixes_tensors=mixes,
        strided=any(each.view or each.kind != "result" for each in write.values),
        whole=not write.is_partial,
        own_flag=write.flag is not None
        and isinstance(write.flag.node, ast.Constant)
        and not write.operation.islower(),
    )


def suspect(reach: Reach, weight: float, found: Hazard) -> Suspect | None:
    """A package's write is reported where the user's code calls the package."""
    owns, write = reach.index.project.owns, found.write
    if owns(write.span.path) or (write.configured and owns(write.configured.path)):
        return Suspect(weight, found)
    if (call := _users_call(reach, write.stack)) is None:
        return None
    inner = write.configured or write.span
    text = f"{write.operation}(inplace=True)" if write.configured else write.text
    outer = replace(write, span=call.span, form="call", text=call.text, configured=None, callers=())
    saves = tuple(
        each
        if owns(each.span.path)
        else replace(each, span=(_users_call(reach, each.stack) or call).span, operand=None)
        for each in found.saves
    )
    packaged = PackageWrite(inner, text, is_layer=write.configured is not None)
    return Suspect(
        weight,
        replace(found, write=outer, saves=saves, packaged=packaged, origin=None, effects=Effects()),
        found,
    )


def _users_call(reach: Reach, stack: tuple[hazard.Call, ...]) -> Site | None:
    own = next((each for each in reversed(stack) if reach.index.project.owns(each.path)), None)
    if own is None or (file := reach.index.file(own.path)) is None:
        return None
    sites = (Site(file, each) for each in file.calls if each.lineno == own.line)
    return next((each for each in sites if each.callee.text == own.callee), None)
