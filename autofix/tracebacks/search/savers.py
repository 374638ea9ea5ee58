"""The operations that may have saved a written tensor as their input."""

import ast
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import NamedTuple

from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.ownership.arguments import parameters as parameters_of
from autofix.tracebacks.slicing import calls, containers, parameters
from autofix.tracebacks.slicing.operations import OPERATORS, Traits, bare_name, traits
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import (
    class_of,
    loops_of,
    may_precede,
    nodes_of,
    shared_loop,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Frame, Site, Value
from autofix.tracing.hazards import root_name

MAX_DEPTH = 3
MAX_CALLEES = 4
# An unresolved call saves its argument; a function is called again on what it saved before.
UNRESOLVED, CALLED_AGAIN = 0.3, 0.4
IN_ANOTHER_METHOD, ON_OLD_RELEASES = 0.7, 0.35
Root = ast.AST | str
"""The binding that first gave a function some memory, or the name of the attribute with it."""


class Saver(NamedTuple):
    site: Site
    frame: Frame | None
    operand: Site
    operation: str
    weight: float = 1.0
    is_of_view: bool = False
    is_of_result: bool = False
    """It is in-place, and saves what it wrote."""
    is_carried: bool = False
    """It runs after the write, and the next iteration's or call's write hits it."""


def roots(slicer: Slicer, site: Site) -> set[Root]:
    """Within one function, two expressions may share memory if they share a root."""
    match node := site.node:
        case ast.Name():
            key = "roots", node
            return set(slicer.remembered(key, lambda: _roots_of_variable(slicer, site)))
        case ast.Attribute(ast.Name("self"), name):
            return {name}
        case ast.Attribute(inner, "T" | "mT") | ast.Subscript(inner):
            return roots(slicer, site.at(inner))
        case ast.Attribute(_, name) if name not in ("data", "grad", "shape"):
            return {ast.unparse(node)}
        case ast.Call(ast.Attribute(inner, name)) if _is_view(name):
            return roots(slicer, site.at(inner))
        case ast.IfExp(_, first, second):
            return roots(slicer, site.at(first)) | roots(slicer, site.at(second))
    return set()


def _roots_of_variable(slicer: Slicer, use: Site) -> Iterator[Root]:
    for binding in slicer.bindings(use):
        match binding.parent.node:
            case ast.AugAssign():
                yield from roots(slicer, binding)
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                yield from _shared(slicer, binding, binding.at(value)) or [binding.node]
            case ast.Tuple(parts) if isinstance(binding.parent.parent.node, ast.Assign):
                given = binding.parent.parent.node.value
                pairs = zip(parts, getattr(given, "elts", ()), strict=False)
                value = next((v for part, v in pairs if part is binding.node), given)
                is_own = value is not given or isinstance(value, ast.Call)
                shared = _shared(slicer, binding, binding.at(value)) if is_own else ()
                yield from shared or [binding.node]
            case ast.For(iter=whole) | ast.comprehension(iter=whole):
                yield from roots(slicer, binding.at(whole)) or [binding.node]
            case _:
                yield binding.node


def _shared(slicer: Slicer, binding: Site, value: Site) -> set[Root]:
    """The roots of what is assigned. A function may return its argument, or a view of it."""
    if (own := roots(slicer, value)) or not isinstance(value.node, ast.Call):
        return own
    makers = {each.site for each in slicer.values(binding)}
    given = map(value.at, value.node.args)
    passed = (each for each in given if any(v.site in makers for v in slicer.values(each)))
    is_carried = bool(loops_of(value))  # What the last iteration made is no argument returned.
    return {root for each in passed if not is_carried for root in roots(slicer, each)}


def _is_view(method: str) -> bool:
    facts = traits(f"Tensor.{method}")
    return facts is not None and facts.is_view


def savers_of(
    slicer: Slicer, target: Site, write: Site, frame: Frame | None, depth: int = 0
) -> Iterator[Saver]:
    """Those in the write's function, in its callers and in the other methods of its class."""
    own = roots(slicer, target)
    outlives = any(_outlives_the_call(slicer, write, each) for each in own)
    uses = _uses(slicer, write.scope, own)
    for use in (each for each in uses if not _is_replaced(slicer, each, target)):
        for saver in _saved_by(slicer, use, frame, 0):
            place = saver.site if saver.site.scope is use.scope else use
            if place.node is write.node or (depth and _is_operand(use, write)):
                continue
            if may_precede(place, write) or _is_operand(place, write):
                yield saver
            elif _predates(own & roots(slicer, use), shared_loop(place, write), write):
                yield saver._replace(is_carried=True)
            elif outlives and write.scope.name != "__init__":
                yield saver._replace(weight=saver.weight * CALLED_AGAIN, is_carried=True)
    if depth < MAX_DEPTH:
        yield from _in_callers(slicer, own, write, frame, depth)
    if write.scope.name != "__init__":  # Else no other method has run yet.
        yield from _in_other_methods(slicer, {e for e in own if isinstance(e, str)}, write.scope)


def _in_other_methods(slicer: Slicer, attributes: set[Root], method: Scope) -> Iterator[Saver]:
    kind = class_of(method)
    others = (s for s in method.file.scopes.values() if s.parent is kind and s is not method)
    for use in (each for other in others if kind for each in _uses(slicer, other, attributes)):
        for saver in _saved_by(slicer, use, None, 0):
            yield saver._replace(weight=saver.weight * IN_ANOTHER_METHOD)


def _is_replaced(slicer: Slicer, use: Site, target: Site) -> bool:
    """After `x = f(x)`, a write to `x` is to the result, though another path skips that line."""
    match use.statement.node:
        case ast.Assign([ast.Name(name)], value) if use.statement != target.statement:
            is_same = name == last_name(use.node) == root_name(target.node)
            return is_same and not roots(slicer, use.at(value))
    return False


def _is_operand(place: Site, write: Site) -> bool:
    return write.node in place.file.ancestors(place.node)


def _outlives_the_call(slicer: Slicer, site: Site, root: Root) -> bool:
    """It is an argument or an attribute, or a part of one, as in `keys, values = state`."""
    statement = site.at(root).statement.node if isinstance(root, ast.Name) else None
    given = roots(slicer, site.at(statement.value)) if isinstance(statement, ast.Assign) else ()
    return any(isinstance(each, str | ast.arg) for each in (root, *given))


def _predates(shared: set[Root], loop: ast.AST | None, site: Site) -> bool:
    if loop is None:
        return False
    return any(isinstance(each, str) or loop not in site.file.ancestors(each) for each in shared)


def _in_callers(
    slicer: Slicer, own: set[Root], write: Site, frame: Frame | None, depth: int
) -> Iterator[Saver]:
    for parameter in (write.at(each) for each in own if isinstance(each, ast.arg)):
        function = parameter.parent.parent
        is_given = frame is not None and frame.call is not None and frame.function == function
        for each in [frame] if frame and is_given else parameters.callers(slicer, function):
            if each.call and (given := parameters.passed(parameter, each)):
                yield from savers_of(slicer, given, each.call, each.outer, depth + 1)


def _uses(slicer: Slicer, scope: Scope, wanted: set[Root]) -> Iterator[Site]:
    for node in nodes_of(scope) if wanted else ():
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            if not wanted.isdisjoint(roots(slicer, Site(scope.file, node))):
                yield Site(scope.file, node)


def _saved_by(slicer: Slicer, use: Site, frame: Frame | None, depth: int) -> Iterator[Saver]:
    """By the operation that takes it, or a view of it."""
    user = use.parent
    if without_gradients(use):
        return
    match user.node:
        case ast.Subscript(whole, _, ast.Load()) if whole is use.node:
            if not slicer.selects(user, frame):
                yield from _through_view(slicer, user, frame, depth)
        case ast.Attribute(_, "T" | "mT"):
            yield from _through_view(slicer, user, frame, depth)
        case ast.Subscript(_, index) if index is use.node:
            yield Saver(user, frame, use, "__getitem__", UNRESOLVED)
        case ast.BinOp(left, op, right) | ast.AugAssign(left, op, right):
            other = user.at(right if left is use.node else left)
            is_product = isinstance(op, ast.Mult | ast.Div | ast.MatMult)
            saves = is_product and not slicer.is_plain(other, frame)
            if saves or isinstance(op, ast.Pow) or (isinstance(op, ast.Div) and right is use.node):
                yield Saver(user, frame, use, f"__{OPERATORS[type(op)]}__")
        case ast.Attribute() | ast.keyword() if isinstance(user.parent.node, ast.Call):
            yield from _by_call(slicer, user.parent, use, frame, depth)
        case ast.Call(callee) if callee is not use.node:
            yield from _by_call(slicer, user, use, frame, depth)


def _through_view(slicer: Slicer, view: Site, frame: Frame | None, depth: int) -> Iterator[Saver]:
    return (each._replace(is_of_view=True) for each in _saved_by(slicer, view, frame, depth))


def _by_call(
    slicer: Slicer, call: Site, use: Site, frame: Frame | None, depth: int
) -> Iterator[Saver]:
    assert isinstance(call.node, ast.Call)
    is_receiver = use.parent.node is call.node.func
    if isinstance(use.parent.node, ast.Attribute) and not is_receiver:
        return
    callees = calls.callees(slicer, call, frame)[:MAX_CALLEES]
    for callee in (_first_layer(slicer, each) for each in callees):
        name = calls.operation_of(callee)
        if facts := traits(name):
            is_first = calls.first_operand(call, callee) == use
            is_in_place = facts.writes or calls.flag_of(slicer, callee)
            if is_first and is_in_place and facts.may_save_result:
                yield Saver(call, frame, use, bare_name(name), is_of_result=True)
            elif is_first and facts.is_view:
                follow = _saved_by if facts.keeps_shape else _through_view
                yield from follow(slicer, call, frame, depth)
            elif _saves(facts, is_first):
                yield Saver(call, frame, use, bare_name(name))
            elif _saves(traits(name, slicer.oldest_release), is_first):
                yield Saver(call, frame, use, bare_name(name), ON_OLD_RELEASES)
        elif not is_receiver and _may_save(callee):
            inner = [each for each in calls.entered(slicer, call, frame) if each.call][:MAX_CALLEES]
            for each in inner if depth < MAX_DEPTH else ():
                key = "savers", each, use.node
                yield from slicer.remembered(key, partial(_in_callee, slicer, each, use, depth))
            if not inner or depth >= MAX_DEPTH:
                yield Saver(call, frame, use, call.callee.text, UNRESOLVED)


def _saves(facts: Traits | None, is_first: bool) -> bool:
    """Whether it may save its first operand, or one of the others."""
    others = {"mask", "index", "key", "indices"} if is_first else {"input"}
    return facts is not None and not facts.saved_inputs <= others


def _first_layer(slicer: Slicer, callee: Value) -> Value:
    layers = containers.members(slicer, callee) if calls.is_sequential(callee) else ()
    return layers[0].values[0] if layers and layers[0].values else callee


def _may_save(callee: Value) -> bool:
    if callee.kind != "external":
        return callee.kind not in ("plain", "class")
    name = bare_name(callee.name)
    is_builtin = callee.owner is None and "." not in callee.name
    is_foreign = callee.name.partition(".")[0] in (*calls.NO_TENSORS, "torch", "copy")
    return not is_builtin and not is_foreign and name not in containers.ADDS


def _in_callee(slicer: Slicer, frame: Frame, given: Site, depth: int) -> Iterator[Saver]:
    function = frame.function
    assert isinstance(function.node, FunctionNode)
    own = map(function.at, parameters_of(function.node.args))
    taken: set[Root] = {each.node for each in own if parameters.passed(each, frame) == given}
    uses = _uses(slicer, function.file.scopes[function.node], taken)
    found = (each for use in uses for each in _saved_by(slicer, use, frame, depth + 1))
    return islice(found, MAX_CALLEES)
