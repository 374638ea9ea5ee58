"""Errors that come of the order of a training loop: an update of weights, or a backward pass,
between a forward pass and the backward pass that failed."""

import ast
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

from autofix import hazard
from autofix.hazard import Hazard, Save, Stale
from autofix.index.facts import Facts, is_constant
from autofix.index.scopes import Scope, last_name
from autofix.tracebacks import nodes
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.search import names
from autofix.tracebacks.search.reach import ON_THE_GRAPH, Reach, is_backward, stack_of
from autofix.tracebacks.search.suspect import Suspect, with_backward
from autofix.tracebacks.search.writes import writes_at
from autofix.tracebacks.slicing import calls, members
from autofix.tracebacks.slicing.dependencies import Path
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import (
    argument,
    class_of,
    end_of,
    may_precede,
    nodes_of,
    shared_loop,
    without_gradients,
)
from autofix.tracebacks.slicing.values import Definition, Frame, Site, Value

MAX_DEPTH = 4
MAX_NAMESAKES = 3
# An event loses this much to each backward pass, and to each frame, that is nearer to the failure.
FARTHER = 0.5
# The slice shows no forward pass before the event: it is blind, or it shows only later ones.
UNSEEN, FRESH = 0.12, 0.01
Cause = Literal["shared", "outside", "carried"]
Test = Callable[[Slicer, Site, Frame | None], bool]


class Event(NamedTuple):
    route: tuple[Site, ...]
    """From the call in a running function down to the event itself."""
    frame: Frame | None
    level: int
    """Which frame of the traceback that function is."""
    is_later: bool
    """It follows the failed pass in its loop, so it ran in an earlier iteration."""
    weight: float


def updates(reach: Reach, failure: Failure) -> Iterator[Suspect]:
    if not (fit := weight_fit(failure)):
        return
    forward = _forward_calls(reach)
    events = [(each, _stale(reach, each, forward)) for each in _events(reach, _is_update)]
    tied = {event for event, stale in events if _holds_weights(reach.slicer, event, stale)}
    for event, stale in events:
        weight = fit * event.weight * _staleness(reach, event, stale, forward)
        weight *= (
            0.4
            if event not in tied
            and any(each.level == event.level and each.is_later == event.is_later for each in tied)
            else 1.0
        )
        site, route = event.route[-1], [*_outer(reach, event), *event.route]
        is_step = last_name(site.callee.node) == "step"
        write = hazard.Write(
            site.span, "step" if is_step else "method", "step", site.text,
            callers=tuple(each.span for each in event.route[:-1][-2:]), stack=stack_of(route),
            updates_weights=True,
        )  # fmt: skip
        saves = tuple(dict.fromkeys(_save(reach, path) for path, _ in stale[:3]))
        optimizer = site.callee.text.removesuffix(".step") if is_step else ""
        doubt = "the failed pass runs through these weights, as the traceback suggests"
        found = Hazard(
            "saved", write, saves, condition=doubt, stale=_described(stale, optimizer),
            carried=bool(stale) and stale[0][1] == "carried" if stale else event.is_later,
        )  # fmt: skip
        yield Suspect(weight, with_backward(reach, found))


def freed(reach: Reach) -> Iterator[Suspect]:
    """The finding is at the pass that failed, so only the earlier pass is looked for."""
    own = [each.site for each in reach.running if reach.index.project.owns(each.site.file.path)]
    forward = _forward_calls(reach)
    for event in _events(reach, _frees):
        stale = _stale(reach, event, forward)
        write = hazard.Write(
            own[-1].span, "backward", "backward", own[-1].text, stack=stack_of(own)
        )
        found = Hazard(
            "freed", write, tuple(dict.fromkeys(_save(reach, path) for path, _ in stale[:3])),
            backward=event.route[-1].span,
            backward_stack=stack_of([*_outer(reach, event), *event.route]),
            carried=event.is_later, stale=_described(stale, ""),
        )  # fmt: skip
        yield Suspect(event.weight * (1.0 if stale else FRESH * 3), found)


def weight_fit(failure: Failure) -> float:
    """A weight has no node. A linear layer saves its transpose, and initialising it is a write."""
    if failure.node is None:
        return 0.7
    node = nodes.key(failure.node)
    if failure.is_discrete or (node and node not in nodes.VIEWS):
        return 0.0
    is_matrix = not node or failure.shape is None or len(failure.shape) == 2
    return (1.0 if is_matrix else 0.1) * (0.15 if failure.expected_version == 0 else 1.0)


def _outer(reach: Reach, event: Event) -> list[Site]:
    return [each.site for each in reach.running[: event.level]]


def _forward_calls(reach: Reach) -> list[Path]:
    """Those whose graph the failed pass may run through."""
    uncut = (each for each in reach.graph.sources if not each.path.cuts)
    return list(filter(None, (each.path.user if each.is_leaf else each.path for each in uncut)))


def _events(reach: Reach, test: Test) -> Iterator[Event]:
    """The nearest to the failure first."""
    outer = 1.0
    for level, (here, frame) in reversed(list(enumerate(reach.running))):
        if not reach.index.project.owns(here.file.path):
            continue
        sites = [
            here.at(each)
            for each in nodes_of(here.scope)
            if isinstance(each, ast.Call | ast.AugAssign)
        ]
        before = [
            each
            for each in sites
            if may_precede(each, here.statement) and each.statement != here.statement
        ]
        repeats = any(map(_is_in_a_loop, reach.running[:level])) or (
            not level and here.scope.is_function
        )
        after = [s for s in sites if s not in before and (shared_loop(s, here) or repeats)]
        weight = start = outer
        for site in (*reversed(before), *after):
            if site in after[:1]:
                weight = start * FARTHER
            if (
                site == here
                and level + 1 < len(reach.running)
                and reach.index.project.owns(reach.running[level + 1].site.file.path)
            ):
                continue
            routes = list(_routes(reach.slicer, site, frame, test, 0))
            yield from (
                Event(route, inner, level, site in after, weight) for route, inner in routes
            )
            if site in before and next(_routes(reach.slicer, site, frame, _is_a_pass, 0), None):
                weight *= FARTHER
                outer = min(outer, weight * FARTHER)


def _is_in_a_loop(running: tuple[Site, Frame | None]) -> bool:
    return shared_loop(running[0], running[0]) is not None


def _routes(
    slicer: Slicer, site: Site, frame: Frame | None, test: Test, depth: int
) -> Iterator[tuple[tuple[Site, ...], Frame | None]]:
    """To each event that a call is, or leads to."""

    def search() -> Iterator[tuple[tuple[Site, ...], Frame | None]]:
        if test(slicer, site, frame):
            yield (site,), frame
        elif isinstance(site.node, ast.Call) and depth < MAX_DEPTH:
            for inner in calls.entered(slicer, site, frame) or _namesakes(slicer, site, frame):
                scope = inner.function.file.scopes[inner.function.node]
                if slicer.index.project.owns(scope.file.path) and _may_train(scope):
                    for node in nodes_of(scope):
                        if isinstance(node, ast.Call | ast.AugAssign):
                            found = _routes(slicer, Site(scope.file, node), inner, test, depth + 1)
                            yield from (((site, *route), last) for route, last in found)

    return iter(slicer.remembered((test, site.node, frame), search))


def _may_train(function: Scope) -> bool:
    """A layer seldom does, but a loss may train a discriminator of its own."""
    words = function.file.words_of[function.file.top_level(function.node)]
    return function.name != "__init__" and (function.name != "forward" or "backward" in words)


def _namesakes(slicer: Slicer, call: Site, frame: Frame | None) -> list[Frame]:
    """For an unresolved method whose result is not used, the few functions of that name."""
    callee = getattr(call.node, "func", None)
    if not isinstance(callee, ast.Attribute) or not isinstance(call.parent.node, ast.Expr):
        return []
    if not names.TRAINS.search(callee.attr) and not names.OPTIMIZER.search(callee.attr):
        return []
    owners = slicer.values(call.at(callee.value), frame)
    if not any(each.kind in ("unresolved", "argument", "instance") for each in owners):
        return []
    found = [
        _method(scope)
        for file in members.files_with(slicer, callee.attr, call.file)
        for scope in file.scopes.values()
        if isinstance(scope.node, Definition) and scope.name.lstrip("_") == callee.attr.lstrip("_")
    ]
    return (
        [slicer.frame(each, call, frame) for each in found] if len(found) <= MAX_NAMESAKES else []
    )


def _method(scope: Scope) -> Value:
    site, kind = Site(scope.file, scope.node), class_of(scope)
    return Value("function", site, owner=Value("instance", site.at(kind.node)) if kind else None)


def _is_update(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    match site.node:
        case ast.Call(ast.Attribute(receiver, "step")):
            values = slicer.values(site.at(receiver), frame)
            made = " ".join(
                each.owner.name for each in values if each.kind == "unresolved" and each.owner
            )
            spelled = ast.unparse(receiver)
            if "lr_scheduler" in made or (
                names.SCHEDULER_NAME.search(spelled) and not names.OPTIMIZER.search(spelled)
            ):
                return False
            is_own = any(each.kind == "instance" for each in values)
            if (
                is_own
                and calls.entered(slicer, site, frame)
                and not names.OPTIMIZER.search(spelled)
            ):
                return False
            return "optim" in made or (
                isinstance(site.parent.node, ast.Expr)
                and (bool(names.OPTIMIZER.search(spelled)) or not site.node.args)
            )
        case ast.Call(ast.Attribute(_, "load_state_dict")):
            return _is_in_a_loop((site, frame))
    found = writes_at(slicer, site, frame, has_flags=False) if without_gradients(site) else ()
    return any(value.kind == "weight" for write in found for value in write.values)


def _is_a_pass(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    return is_backward(site.node) and not calls.entered(slicer, site, frame)


def _frees(slicer: Slicer, site: Site, frame: Frame | None) -> bool:
    return _is_a_pass(slicer, site, frame) and not _retains(site)


def _retains(call: Site) -> bool:
    flags = (argument(call.node, None, each) for each in ("retain_graph", "create_graph"))
    return any(each is not None and not is_constant(each, False) for each in flags)


def _stale(reach: Reach, event: Event, forward: list[Path]) -> list[tuple[Path, Cause]]:
    """The forward calls that ran before the event."""
    start, found = event.route[0], list[tuple[Path, Cause]]()
    inner = {each.site.scope for each in reach.running[event.level + 1 :]}
    outer = {each.site.scope for each in reach.running[: event.level]}
    for path in forward:
        if path.kept is not None:
            is_once = path.kept.scope.name == "__init__"
            is_state = isinstance(path.kept.node, ast.Attribute) and not event.is_later
            found.append((path, "outside" if is_once else "shared" if is_state else "carried"))
            continue
        sites = [
            path.site,
            *(f.entry for f in (path.frame.outwards() if path.frame else ()) if f.entry),
        ]
        place = next((s for s in sites if s.scope is start.scope or s.scope in outer), None)
        if place is None or (
            place == reach.running[event.level].site
            and not inner.isdisjoint(s.scope for s in sites)
        ):
            continue
        loop = shared_loop(start, reach.running[event.level].site)
        if place.scope is not start.scope:
            if not event.is_later or loop:
                found.append((path, "outside" if event.is_later else "shared"))
        elif not event.is_later and end_of(place.node) <= end_of(start.node):
            found.append((path, "shared"))
        elif event.is_later and loop and loop not in place.file.ancestors(place.node):
            found.append((path, "outside"))
    return [each for each in found if not _builds(reach.slicer, each[0])]


def _builds(slicer: Slicer, path: Path) -> bool:
    """It gives data or a model, as far as its arguments show, and so starts no graph."""
    call = path.site.node
    if not isinstance(call, ast.Call) or any(
        map(calls.operation_of, calls.callees(slicer, path.site, path.frame))
    ):
        return False
    given = [*call.args, *(each.value for each in call.keywords)]
    return all(slicer.is_plain(path.site.at(each), path.frame) for each in given)


def _staleness(
    reach: Reach, event: Event, stale: list[tuple[Path, Cause]], forward: list[Path]
) -> float:
    if not event.is_later:
        return ON_THE_GRAPH if stale else FRESH if forward else UNSEEN
    # Without a retained graph, the second iteration fails with another error.
    retains = any(_retains(each.site) for each in reach.running)
    return (1.0 if stale else FRESH * 3) * (1.0 if retains else 0.2)


def _holds_weights(slicer: Slicer, event: Event, stale: list[tuple[Path, Cause]]) -> bool:
    """Whether the optimizer is built on, or named like, something that a stale call calls."""
    own: list[ast.AST] = [each.node for each in event.route]
    if isinstance(callee := getattr(event.route[-1].node, "func", None), ast.Attribute):
        own += [
            each.site.node
            for each in slicer.values(event.route[-1].at(callee.value), event.frame)
            if isinstance(each.site.node, ast.Call)
        ]
    facts = Facts(own)
    called = {last_name(path.site.callee.node) for path, _ in stale}
    called |= {
        last_name(getattr(getattr(path.site.node, "func", None), "value", None))
        for path, _ in stale
    }
    if not (facts.names | facts.attributes).isdisjoint(called - {"self", ""}):
        return True
    named = {word for each in event.route for word in names.words_of(ast.unparse(each.node))}
    return any(words and words <= named for words in map(names.words_of, called))


def _save(reach: Reach, path: Path) -> Save:
    callee = path.site.callee.text
    return Save(
        path.site.span, callee, "weight", stack=stack_of(reach.route(path.site, path.frame))
    )


def _described(stale: list[tuple[Path, Cause]], optimizer: str) -> tuple[Stale, ...]:
    """The one nearest to the loss."""
    for path, cause in stale:
        if (holder := path.kept or path.holder) is not None:
            return (Stale(holder.text, holder.statement.span, cause, optimizer),)
    return ()
