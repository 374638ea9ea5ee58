"""The writes that autograd refuses. The traceback ends at one, if it has frames at all."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from autofix.hazard import BACKWARD_HOOK, Hazard
from autofix.index.facts import Facts
from autofix.index.scopes import last_name
from autofix.tracebacks import nodes
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.suspect import hazard_at
from autofix.tracebacks.search.writes import Write, writes_at
from autofix.tracebacks.slicing.operations import OPERATORS
from autofix.tracebacks.slicing.syntax import qualified_name, without_gradients
from autofix.tracebacks.slicing.values import Site

AT_THE_FRAME = 4.0
_EXPANDS = ("expand", "expand_as", "broadcast_to")


def at_the_last_frame(reach: Reach, failure: Failure) -> Iterator[tuple[float, Write]]:
    """Failing a write of its own, the line calls code that writes."""
    site, frame = reach.stack.running[-1]
    line = next((e.number for e in reversed(reach.program.stack) if e.path == site.file.path), 0)
    statement = site.statement
    whole = site if hasattr(statement.node, "body") else statement
    sites = (site.at(n) for n in ast.walk(whole.node) if isinstance(n, ast.Call | ast.stmt))
    running = [each for each in sites if each.span.line <= line <= each.span.end_line]
    found = [write for each in running for write in writes_at(reach.slicer, each, frame)]
    if failure.kind == "inference-save" or not (found or isinstance(whole.node, ast.AugAssign)):
        yield 1.0, Write(site, frame, "call", last_name(site.callee.node), None, ())
    elif not found and isinstance(node := whole.node, ast.AugAssign):
        operation = f"__i{OPERATORS[type(node.op)]}__"
        yield 1.0, Write(whole, frame, "augmented", operation, site.at(node.target), ())
    else:
        yield from ((AT_THE_FRAME * max(fit(failure, each), 0.2), each) for each in found)


def fit(failure: Failure, write: Write) -> float:
    """To go by what may have made its tensor."""
    is_open = any(each.kind in ("unresolved", "argument") for each in write.values)
    if failure.kind == "leaf":
        is_seen = any(each.kind == "weight" for each in write.values)
        return 0.0 if without_gradients(write.site) else 1.0 if is_seen else 0.02 * is_open
    if failure.kind in ("multi-view", "stale-view"):
        pieces = (each.site.node for each in write.values if each.view == "piece")
        return 1.0 if any(isinstance(each, ast.Call) for each in pieces) else 0.02 * is_open
    return 0.0


def hazard_of(reach: Reach, failure: Failure, write: Write) -> Hazard:
    found = hazard_at(reach, failure.kind, write)
    is_hook = nodes.key(failure.node or "") == nodes.BACKWARD_HOOK
    maker = BACKWARD_HOOK if is_hook else nodes.operation_of(failure.node or "")
    origin, operation = _origin(reach, failure, write)
    if failure.kind == "inference-write":
        origin = next(filter(None, (without_gradients(each.site) for each in write.values)), None)
    return replace(
        found,
        origin=origin.span if origin else None,
        origin_operation=operation or maker or (last_name(origin.callee.node) if origin else ""),
        effects=replace(found.effects, setup=failure.kind == "leaf" and _is_setup(write.site)),
    )


def _origin(reach: Reach, failure: Failure, write: Write) -> tuple[Site | None, str]:
    """The `expand` or the iteration that the written variable is assigned from, and its name."""
    target = write.target
    while target is not None and isinstance(target.node, ast.Subscript):
        target = target.at(target.node.value)
    bindings = reach.slicer.bindings(target) if target and isinstance(target.node, ast.Name) else []
    for binding in bindings if len(bindings) == 1 else ():
        match binding.statement.node:
            case ast.Assign(_, ast.Call(callee) as call) if failure.kind == "expanded":
                if last_name(callee) in _EXPANDS:
                    return binding.at(call), last_name(callee)
            case ast.For(binding.node, ast.Name() as whole) if failure.kind == "multi-view":
                values = reach.slicer.values(binding.at(whole), write.frame)
                is_a_list = any(each.kind == "container" or each.view == "piece" for each in values)
                if nodes.key(failure.node or "") in ("unbind", "select") and not is_a_list:
                    return binding.at(whole), "iteration"
    return None, ""


def _is_setup(write: Site) -> bool:
    """An initialisation or an update, as far as the code around it shows."""
    function = qualified_name(write.scope).rpartition(".")[2]
    uses_a_gradient = "grad" in Facts([write.node]).attributes
    return function == "__init__" or (function != "forward" and uses_a_gradient)
