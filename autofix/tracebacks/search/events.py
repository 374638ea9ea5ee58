"""The updates of weights and the backward passes that ran before the pass that failed."""

import ast
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from autofix.index.facts import is_constant
from autofix.index.scopes import Scope, last_name
from autofix.tracebacks.search import names
from autofix.tracebacks.search.stack import Stack, is_backward
from autofix.tracebacks.search.writes import writes_at
from autofix.tracebacks.slicing import calls, members
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import (
    argument,
    end_of,
    loops_of,
    may_precede,
    method_at,
    nodes_of,
    shared_loop,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Definition, Frame, Site

MAX_DEPTH, MAX_NAMESAKES, MAX_ROUTES = 4, 3, 12
FARTHER = 0.5
"""What an event loses to each backward pass after it, and for being in an earlier iteration."""
SETUP = 0.1
"""For an event before the training loop, such as loading a checkpoint."""
Test = Callable[[Slicer, Site, Frame | None], bool]
_Route = tuple[tuple[Site, ...], Frame | None]


class Event(NamedTuple):
    route: tuple[Site, ...]
    """From the call in a running function down to the event itself."""
    frame: Frame | None
    level: int
    """Which frame of the traceback that function is."""
    is_later: bool
    """It follows the failed pass in its loop, so it ran in an earlier iteration."""
    weight: float


def events_before(stack: Stack, test: Test) -> Iterator[Event]:
    """The nearest to the failure first."""
    start = 1.0
    for level, (here, frame) in reversed(list(enumerate(stack.running))):
        if here not in stack.own:
            continue
        before, after = _around(stack, level)
        weight = start
        for site in reversed(before):
            factor = SETUP if _is_setup(stack, level, site) else 1.0
            for route, inner in _routes(stack.slicer, site, frame, test, 0):
                yield Event(route, inner, level, False, weight * factor)
            if _routes(stack.slicer, site, frame, _is_a_pass, 0):
                weight *= FARTHER
        for site in after:
            for route, inner in _routes(stack.slicer, site, frame, test, 0):
                yield Event(route, inner, level, True, start * FARTHER)
        start = weight if weight == start else weight * FARTHER


def _is_setup(stack: Stack, level: int, site: Site) -> bool:
    in_a_loop = [bool(loops_of(each.site)) for each in stack.running]
    return not loops_of(site) and not any(in_a_loop[:level]) and any(in_a_loop[level:])


def _around(stack: Stack, level: int) -> tuple[list[Site], list[Site]]:
    """What a running function had done in this iteration, and what else in the one before."""
    here = stack.running[level].site
    sites = [each for each in _acts_of(here.scope) if each != here or here == stack.own[-1]]
    before = [s for s in sites if end_of(s.node) < end_of(here.node) and may_precede(s, here)]
    is_repeated = any(loops_of(each.site) for each in stack.running[:level])
    is_repeated |= not level and here.scope.is_function
    return before, [s for s in sites if s not in before and (is_repeated or shared_loop(s, here))]


def _acts_of(scope: Scope) -> list[Site]:
    kinds = ast.Call | ast.AugAssign | ast.Assign
    return [Site(scope.file, each) for each in nodes_of(scope) if isinstance(each, kinds)]


def _routes(
    slicer: Slicer, site: Site, frame: Frame | None, test: Test, depth: int
) -> tuple[_Route, ...]:
    """To each event that a call is, or leads to."""

    def search() -> Iterator[_Route]:
        if test(slicer, site, frame):
            yield (site,), frame
        elif isinstance(site.node, ast.Call) and depth < MAX_DEPTH:
            for inner in calls.entered(slicer, site, frame) or _namesakes(slicer, site, frame):
                scope = inner.function.file.scopes[inner.function.node]
                for each in _acts_of(scope) if _may_train(slicer, scope) else ():
                    found = _routes(slicer, each, inner, test, depth + 1)
                    yield from (((site, *route), last) for route, last in found)

    return slicer.remembered((test, site.node, frame), lambda: islice(search(), MAX_ROUTES))


def _may_train(slicer: Slicer, function: Scope) -> bool:
    """A layer seldom does, but a loss may train a discriminator of its own."""
    file = function.file
    is_a_layer = function.name == "forward"
    is_a_layer &= "backward" not in file.words_of[file.top_level(function.node)]
    return slicer.index.project.owns(file.path) and function.name != "__init__" and not is_a_layer


def _namesakes(slicer: Slicer, call: Site, frame: Frame | None) -> list[Frame]:
    """For an unresolved method whose result is not used, the few functions of that name."""
    callee = call.callee.node
    if not isinstance(callee, ast.Attribute) or not isinstance(call.parent.node, ast.Expr):
        return []
    if not names.TRAINS.search(callee.attr) and not names.OPTIMIZER.search(callee.attr):
        return []
    if callee.attr == "train" and argument(call.node, 0) is None:  # A module's.
        return []
    owners = slicer.values(call.at(callee.value), frame)
    if not any(each.kind in ("unresolved", "argument", "instance") for each in owners):
        return []
    found = [
        slicer.frame(method_at(Site(file, node)), call, frame)
        for file in members.files_with(slicer, callee.attr, call.file)
        for node in file.scopes
        if isinstance(node, Definition) and node.name.lstrip("_") == callee.attr.lstrip("_")
        if file.parents[node] is not file.tree
    ]
    return found if len(found) <= MAX_NAMESAKES else []


def is_update(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    match site.node:
        case ast.Call(ast.Attribute(receiver, "step")):
            return _is_an_optimizers(slicer, site, site.at(receiver), frame)
        case ast.Call(ast.Attribute(_, "load_state_dict")):
            return True
    is_allowed = without_gradients(site) or last_name(site.callee.node).endswith("_")
    found = writes_at(slicer, site, frame, has_flags=False) if is_allowed else ()
    return any(value.kind == "weight" for write in found for value in write.values)


def _is_an_optimizers(slicer: Slicer, step: Site, receiver: Site, frame: Frame | None) -> bool:
    """Schedulers, environments and agents have a `step` too."""
    built = [each.owner.name for each in slicer.values(receiver, frame) if each.owner]
    if any(each.startswith("torch.optim.") for each in built):
        return not any("lr_scheduler" in each for each in built)
    if not isinstance(step.parent.node, ast.Expr):
        return False
    if names.OPTIMIZER.search(spelled := ast.unparse(receiver.node)):
        return "sched" not in spelled.lower()
    is_bare = argument(step.node, 0) is None and not names.SCHEDULER_NAME.search(spelled)
    return is_bare and not calls.entered(slicer, step, frame)


def _is_a_pass(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    return is_backward(site.node) and not calls.entered(slicer, site, frame)


def frees(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    return _is_a_pass(slicer, site, frame) and not retains(site)


def retains(call: Site) -> bool:
    flags = (argument(call.node, None, each) for each in ("retain_graph", "create_graph"))
    return any(each is not None and not is_constant(each, False) for each in flags)
