"""Errors that come of the order of a training loop.

Something ran between a forward pass and the backward pass that failed: an update of the weights,
another backward pass, or a second forward pass under `DistributedDataParallel`.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, permutations
from typing import Literal, NamedTuple

from autofix.hazard import BUFFER_BROADCAST, Call, Hazard, Save, Stale, Write
from autofix.index.facts import Facts, is_constant
from autofix.index.scopes import last_name
from autofix.optable import releases
from autofix.tracebacks.failure import Failure
from autofix.tracebacks.message import weight_fit
from autofix.tracebacks.search import events, names
from autofix.tracebacks.search.events import Event
from autofix.tracebacks.search.reach import Reach
from autofix.tracebacks.search.stack import ON_THE_GRAPH, calls_along
from autofix.tracebacks.search.suspect import Suspect, with_backward
from autofix.tracebacks.slicing import calls
from autofix.tracebacks.slicing.dependencies import Path
from autofix.tracebacks.slicing.slicer import Slicer
from autofix.tracebacks.slicing.syntax import argument, end_of, loops_of, may_precede, shared_loop
from autofix.tracebacks.slicing.values import Site

# The slice of the loss shows no forward pass before an event: it shows none at all; it shows only
# later ones; the event is of an earlier iteration, from which state has many ways to last.
BLIND, FRESH, NOT_CARRIED = 0.12, 0.01, 0.03
RETAINED = 0.4
"""In place of the last, if the pass keeps its graph: that is done for state that lasts."""
OTHER_WEIGHTS = 0.4
"""For an optimizer that is not tied to a stale call, beside one that is."""
MAX_SAVES, MAX_CALLS = 3, 300
_DOUBT = "the failed pass runs through these weights, as the traceback suggests"
Cause = Literal["shared", "outside", "carried"]


class Forward(NamedTuple):
    """A call that ran before an event, and whose graph the failed pass runs through."""

    path: Path
    cause: Cause


def updates(reach: Reach, failure: Failure) -> Iterator[Suspect]:
    if not (fit := weight_fit(failure)):
        return
    found = {e: _before(reach, e) for e in events.events_before(reach.stack, events.is_update)}
    tied = [event for event, stale in found.items() if _holds_weights(reach.slicer, event, stale)]
    for event, stale in found.items():
        weight = fit * event.weight * _staleness(reach, event, stale)
        beside = (e for e in tied if (e.level, e.is_later) == (event.level, event.is_later))
        if event not in tied and any(beside):
            weight *= OTHER_WEIGHTS
        yield Suspect(weight, with_backward(reach, _update(reach, event, stale)))


def _update(reach: Reach, event: Event, stale: list[Forward]) -> Hazard:
    site = event.route[-1]
    is_step = last_name(site.callee.node) == "step"
    write = Write(
        span=site.span,
        form="step" if is_step else "method",
        operation="step",
        text=site.text,
        callers=tuple(each.span for each in event.route[:-1][-2:]),
        stack=_calls_to(reach, event),
        updates_weights=True,
    )
    return Hazard(
        kind="saved",
        write=write,
        saves=_saves(reach, stale),
        condition=_DOUBT,
        carried=stale[0].cause == "carried" if stale else event.is_later,
        stale=_described(stale, site.callee.text.removesuffix(".step") if is_step else ""),
    )


def freed(reach: Reach) -> Iterator[Suspect]:
    """The finding is at the pass that failed, so only the earlier pass is looked for."""
    for event in events.events_before(reach.stack, events.frees):
        stale, failed = _before(reach, event), reach.stack.own[-1]
        stack = calls_along(reach.stack.own)
        found = Hazard(
            kind="freed",
            write=Write(failed.span, "backward", "backward", failed.text, stack=stack),
            saves=_saves(reach, stale),
            backward=event.route[-1].span,
            backward_stack=_calls_to(reach, event),
            carried=event.is_later,
            stale=_described(stale, ""),
        )
        yield Suspect(event.weight * (1.0 if stale else NOT_CARRIED), found)


def broadcasts(reach: Reach, failure: Failure) -> Iterator[Suspect]:
    """Each call of the wrapper overwrites the running statistics that the call before saved."""
    spared = releases.without_buffer_broadcast()
    is_a_buffer = failure.node == "" and len(failure.shape or ()) == 1 and not failure.is_discrete
    if not is_a_buffer or not releases.breaks_from(spared, failure.oldest_release):
        return
    forward = (each for each in _forward_calls(reach) if isinstance(each.site.node, ast.Call))
    models = [each for each in forward if not calls.is_torchs(reach.slicer, each.site, each.frame)]
    pairs = [(each, each) for each in models if not each.loops.issuperset(loops_of(each.site))]
    pairs += (
        (first, second)
        for first, second in permutations(models[:40], 2)
        if first.site.scope is second.site.scope and may_precede(first.site, second.site)
        if ast.dump(first.site.callee.node) == ast.dump(second.site.callee.node)
    )
    if pairs and (wrapper := _wrapper(reach)):
        first, (site, frame, *_) = pairs[0]
        stack = reach.calls_to(site, frame)
        write = Write(site.span, "hidden", BUFFER_BROADCAST, site.text, wrapper.span, stack=stack)
        save = replace(_save(reach, first), operation="BatchNorm", role="input")
        yield Suspect(1.0, with_backward(reach, Hazard("saved", write, (save,))))


def _wrapper(reach: Reach) -> Site | None:
    for path in sorted(reach.usage.imported):
        facts = reach.usage.facts(path)
        for call in (*facts.calls_to(BUFFER_BROADCAST), *facts.calls_to("DDP")):
            is_off = is_constant(argument(call, None, "broadcast_buffers"), False)
            if not is_off and (file := reach.index.file(path)):
                return Site(file, call)
    return None


def _calls_to(reach: Reach, event: Event) -> tuple[Call, ...]:
    return calls_along([*(each.site for each in reach.stack.running[: event.level]), *event.route])


def _forward_calls(reach: Reach) -> tuple[Path, ...]:
    """Those whose graph the failed pass may run through."""

    def search() -> Iterator[Path]:
        uncut = (each for each in reach.stack.graph.sources if not each.path.cuts)
        paths = filter(None, (each.path.user if each.is_leaf else each.path for each in uncut))
        return islice((each for each in paths if not _only_builds(reach.slicer, each)), MAX_CALLS)

    return reach.slicer.remembered("forward calls", search)


def _only_builds(slicer: Slicer, path: Path) -> bool:
    """It gives data or a model, as far as its arguments show, and so starts no graph."""
    call = path.site.node
    if not isinstance(call, ast.Call) or calls.is_torchs(slicer, path.site, path.frame):
        return False
    given = [*call.args, *(each.value for each in call.keywords)]
    return all(slicer.is_plain(path.site.at(each), path.frame) for each in given)


def _before(reach: Reach, event: Event) -> list[Forward]:
    found = (Forward(p, cause) for p in _forward_calls(reach) if (cause := _cause(reach, event, p)))
    return [e for e in found if e.cause != "outside" or _takes_a_tensor(reach.slicer, e.path)]


def _takes_a_tensor(slicer: Slicer, path: Path) -> bool:
    """Most of what runs before a training loop builds models and loaders."""
    if not isinstance(call := path.site.node, ast.Call):
        return True
    values = (v for each in call.args for v in slicer.values(path.site.at(each), path.frame))
    is_given = any(each.kind in ("result", "weight") for each in values)
    return is_given or calls.is_torchs(slicer, path.site, path.frame)


def _cause(reach: Reach, event: Event, path: Path) -> Cause | None:
    """Why the call's graph is older than the event. None if it is not."""
    if path.kept is not None:
        if path.kept.scope.name == "__init__":
            return "outside"
        is_state = isinstance(path.kept.node, ast.Attribute)
        return "shared" if is_state and not event.is_later else "carried"
    start, running = event.route[0], [each.site for each in reach.stack.running]
    here, outer = running[event.level], {each.scope for each in running[: event.level + 1]}
    entries = (each.entry for each in (path.frame.outwards() if path.frame else ()))
    place = next((s for s in (path.site, *entries) if s and s.scope in outer), None)
    if place is None or place == here:  # It is made by the call that failed.
        return None
    if not event.is_later:
        is_earlier = place.scope is not start.scope or end_of(place.node) <= end_of(start.node)
        return "shared" if is_earlier else None
    loop = shared_loop(start, here)
    return "outside" if loop and loop not in place.file.ancestors(place.node) else None


def _staleness(reach: Reach, event: Event, stale: list[Forward]) -> float:
    if not event.is_later:
        return ON_THE_GRAPH if stale else FRESH if _forward_calls(reach) else BLIND
    # Without a retained graph, the second iteration fails with another error.
    is_retained = any(events.retains(each.site) for each in reach.stack.running)
    if is_retained:
        return 1.0 if stale else RETAINED
    return 0.2 * (1.0 if stale else NOT_CARRIED)


def _holds_weights(slicer: Slicer, event: Event, stale: list[Forward]) -> bool:
    """Whether the optimizer is built on, or named like, something that a stale call calls."""
    step, own = event.route[-1], [each.node for each in event.route]
    if isinstance(callee := step.callee.node, ast.Attribute):
        made = (each.site.node for each in slicer.values(step.at(callee.value), event.frame))
        own += (each for each in made if isinstance(each, ast.Call))
    facts, callees = Facts(own), [each.path.site.callee.node for each in stale]
    called = {last_name(n) for each in callees for n in (each, getattr(each, "value", None))}
    if not (facts.names | facts.attributes).isdisjoint(called - {"self", ""}):
        return True
    spelled = {word for each in event.route for word in names.words_of(ast.unparse(each.node))}
    return any(words and words <= spelled for words in map(names.words_of, called))


def _saves(reach: Reach, stale: list[Forward]) -> tuple[Save, ...]:
    paths = {each.path.site: each.path for each in stale}
    return tuple(_save(reach, each) for each in list(paths.values())[:MAX_SAVES])


def _save(reach: Reach, path: Path) -> Save:
    site = path.site
    return Save(site.span, site.callee.text, "weight", stack=reach.calls_to(site, path.frame))


def _described(stale: list[Forward], optimizer: str) -> tuple[Stale, ...]:
    """The one nearest to the loss."""
    for path, cause in stale:
        if (holder := path.kept or path.holder) is not None:
            return (Stale(holder.text, holder.statement.span, cause, optimizer),)
    return ()
