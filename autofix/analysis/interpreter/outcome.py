"""Turn what one entry point's run left in the machine into plain data."""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.graph import (
    ARRAY,
    TENSOR,
    Conflict,
    SaveEvent,
    WriteEvent,
    shares_storage,
)
from autofix.analysis.domain.values import ASSUMED, YES, Const, Instance, PathCondition, Site
from autofix.analysis.execution.machine import Machine
from autofix.analysis.interpreter import conditions
from autofix.analysis.interpreter.passages import Passage, passages_of
from autofix.analysis.limits import MAX_SAVES
from autofix.analysis.pytorch.basics.platforms import is_older_only
from autofix.analysis.pytorch.basics.weights import is_module
from autofix.analysis.pytorch.models.hooks import is_users_hook, package_write
from autofix.analysis.pytorch.models.sizes import agreed, sizes_of
from autofix.hazard import Call, Effects, Hazard, Save, Span, Write
from autofix.optable.releases import MEASURED, TABLE_RELEASE


@dataclass(slots=True)
class Visit:
    """One write, as an entry point reached it."""

    span: Span
    configured: Span | None
    effects: Effects
    callers: list[str]
    """The functions on the way that had a caller, as `path:name`."""
    differentiable: bool
    passages: list[Passage] = field(default_factory=list)
    entry: str = ""
    """The outermost function, in the same form."""
    is_blind: bool = False
    """The written tensor came from a call past the limits, so its saves were not seen."""
    frozen: bool = False
    """The caller switched the gradients of a model's weights off."""
    invalidates: bool = False
    """It overwrote a save, whether or not a backward pass came to read that."""


@dataclass(slots=True)
class Suspicion:
    hazard: Hazard
    entry: str
    """The function, as `path:name`, if the analysis called it on made-up arguments."""
    assumed: bool


@dataclass(slots=True)
class Outcome:
    path: str
    entry_point: str
    suspicions: list[Suspicion] = field(default_factory=list)
    visits: list[Visit] = field(default_factory=list)
    trains: bool = False
    needs_callers: bool = False
    cut_short: bool = False
    skipped_calls: bool = False
    callees: list[str] = field(default_factory=list)
    ran: bool = True
    """False if its text alone showed that it could be left."""
    open_functions: list[str] = field(default_factory=list)
    """Functions and methods that only their callers can judge, where the entry point needs none."""
    calls: int = 0
    """How many it followed, which is a measure of its cost."""


def outcome_of(vm: Machine, path: str, entry_point: str) -> Outcome:
    groups: dict[object, list[Conflict]] = defaultdict(list)
    for conflict in vm.graph.conflicts:
        write = conflict.write
        if conflict.backward is None and conflict.grad == ASSUMED and _binarises(write):
            continue
        if _is_of_a_tensor(conflict) and not conditions.is_far_fetched(vm.paths, conflict):
            groups[write.site[1], write.configured, conflict.kind, conflict.entry].append(conflict)
    suspicions = [found for group in groups.values() if (found := _suspicion(vm, group))]
    return Outcome(
        path,
        entry_point,
        suspicions,
        _visits(vm),
        bool(vm.graph.backward_calls),
        False,
        vm.work.cut_short,
        vm.demand.skipped_calls,
        calls=len(vm.work.calls),
    )


def _is_of_a_tensor(conflict: Conflict) -> bool:
    """What arrays can do too is done to a tensor in a model, or where the code allows for one."""
    storage = conflict.write.tensor.storage
    if storage.kind != ARRAY:
        return storage.kind == TENSOR
    if storage.tested:
        return -storage.tested not in conflict.path_condition
    frame = conflict.write.frame
    return frame.in_forward and frame.receiver is not None and is_module(frame.receiver)


def _binarises(event: WriteEvent) -> bool:
    """`p[p >= t] = 1` with `p[p < t] = 0` leaves no gradient, so nobody backpropagates that."""
    sides = set()
    for each in event.tensor.storage.writes:
        match each.statement:
            case ast.Assign([ast.Subscript(slice=ast.Compare(ops=[op]))], ast.Constant()):
                sides.add(isinstance(op, (ast.Gt, ast.GtE, ast.Eq)))
    return len(sides) == 2


def span_of(site: Site) -> Span:
    return site[0].source.span(site[1])


def _frames(frame: Frame | None) -> list[Frame]:
    chain = []
    while frame is not None:
        if frame.function is not None or frame.is_script:
            chain.append(frame)
        frame = frame.parent
    return chain[::-1]


def _places(frame: Frame, site: Site) -> list[tuple[Frame, Site]]:
    """Each frame with the place that it is running, outermost first."""
    frames = _frames(frame)
    sites = [each.call or site for each in frames[1:]] + [site]
    return list(zip(frames, sites, strict=False))


def _stack(frame: Frame, site: Site, operation: str = "") -> tuple[Call, ...]:
    calls = []
    for each, (module, node) in _places(frame, site):
        call = Call(module.path, each.function.name if each.function else "", node.lineno)
        if isinstance(node, ast.Call):
            call = replace(call, callee=module.source.excerpt(module.source.span(node.func)))
        receiver = each.receiver
        if type(receiver) is Instance and receiver.kind is not None:
            known = {n: v.value for n, v in receiver.arguments.items() if type(v) is Const}
            known = {n: v for n, v in known.items() if isinstance(v, (int, float, str))}
            owner = receiver.kind.body.module.path, receiver.kind.name
            call = replace(call, owner=owner, constructor=json.dumps(known))
        calls.append(call)
    return (*calls[:-1], *(replace(each, operation=operation) for each in calls[-1:]))


def _users_site(frame: Frame, site: Site) -> Site | None:
    """The innermost place outside installed packages."""
    sites = [each for _, each in _places(frame, site)] or [site]
    return next((each for each in reversed(sites) if each[0].owned), None)


def _write_span(event: WriteEvent) -> Span:
    module, node = event.site
    whole = isinstance(node, ast.Subscript) and event.statement is not None
    return module.source.span(event.statement if whole and event.statement else node)


def _configured(event: WriteEvent) -> Span | None:
    return span_of(event.configured) if event.configured and event.configured[0].owned else None


def _visits(vm: Machine) -> list[Visit]:
    visits: dict[object, Visit] = {}
    invalidating = {event for save in vm.graph.saves for _, event in save.invalidated}
    for event in vm.graph.writes:
        if not event.site[0].owned or event.form == "step":
            continue
        effects, source = replace(event.effects), event.site[0].source
        effects.target = source.span(event.target) if event.target else None
        effects.leaf_needed = event.tensor.storage.gradient_wanted or event.tensor.storage.parameter
        frames = _frames(event.frame)
        callers = [f"{f.scope.module.path}:{f.function.name}" for f in frames[1:] if f.function]
        differentiable = not effects.without_grad and bool(event.tensor.history.grad)
        frozen = vm.built.froze_a_model and not effects.without_grad
        visit = visits.get((event.site[1], event.configured))
        if visit is None:
            visit = Visit(_write_span(event), _configured(event), effects, callers, differentiable)
            visit.frozen = frozen
            visit.is_blind = differentiable and vm.work.exhausted and event.tensor.storage.unknown
            if frames and (outermost := frames[0].function):
                visit.entry = f"{frames[0].scope.module.path}:{outermost.name}"
            visits[event.site[1], event.configured] = visit
        else:
            visit.effects.merge(effects)
            visit.callers += [each for each in callers if each not in visit.callers]
            visit.differentiable |= differentiable
        visit.invalidates |= event in invalidating and event.tensor.storage.kind == TENSOR
        visit.passages += [each for each in passages_of(event) if each not in visit.passages]
    return list(visits.values())


def _suspicion(vm: Machine, group: list[Conflict]) -> Suspicion | None:
    group = [each for each in group if _concerns_the_user(each)]
    if not group:
        return None
    ranked = [
        (conditions.clauses(vm.paths, each, each.path_condition), each.path_condition, each)
        for each in group
    ]
    ranked.sort(key=lambda row: (len(row[2].save.spared if row[2].save else ()), len(row[0])))
    said, path_condition, best = ranked[0]
    if said and len(group) > 1:
        path_conditions = conditions.simplified([each.path_condition for each in group])
        narrower = [
            conditions.clauses(vm.paths, best, g) for g in path_conditions if g <= path_condition
        ]
        said = min([said, *narrower], key=len)
    event = best.write
    ranked = ranked[:1] if best.kind == "freed" else ranked
    saves = [save for _, _, each in ranked if each.save for save in _saves(each, each.save)]
    saves = [each for each in saves if not is_older_only(vm, each.spared)] or saves
    hazard = Hazard(
        kind=best.kind,
        write=_write(best),
        saves=distinct(agreed(vm, saves)),
        origin=span_of(best.origin[0]) if best.origin and best.origin[0][0].owned else None,
        origin_operation=best.origin[1] if best.origin else "",
        aliases=_aliases(best),
        condition=" and ".join(said) or None,
        silent=best.kind == "saved"
        and (event.tensor.through_data or bool(best.save and best.save.unchecked)),
        reused=_is_reused(best),
        carried=_is_carried(best),
        branches=_branches(vm, path_condition),
        uncalled=best.uncalled,
        packaged=package_write(best),
    )
    if best.backward is not None and (site := _users_site(best.backward[1], best.backward[0])):
        stack = _stack(best.backward[1], best.backward[0])
        hazard = replace(hazard, backward=span_of(site), backward_stack=stack)
    if is_older_only(vm, hazard.spared) and not hazard.reused:
        return None
    entry = f"{best.entry.scope.module.path}:{best.entry.name}" if best.entry else ""
    return Suspicion(hazard, entry, best.grad == ASSUMED)


def distinct(saves: Iterable[Save]) -> tuple[Save, ...]:
    """The first of each, whatever stack it was reached by."""
    found: dict[object, Save] = {}
    for save in saves:
        found.setdefault((save.span, save.operand, save.passed, save.spared), save)
    return tuple(found.values())[:MAX_SAVES]


def _common_frame(conflict: Conflict) -> Frame | None:
    others = _frames(conflict.save.frame if conflict.save else conflict.write.frame)
    return next((f for f in reversed(_frames(conflict.write.frame)) if f in others), None)


def _concerns_the_user(conflict: Conflict) -> bool:
    """What lies wholly inside an installed package is for its authors."""
    write = conflict.write
    if write.site[0].owned or (write.configured is not None and write.configured[0].owned):
        return _users_site(write.frame, write.site) is not None
    common = _common_frame(conflict)
    return is_users_hook(conflict) or (common is not None and common.scope.module.owned)


def _write(conflict: Conflict) -> Write:
    event = conflict.write
    site = _users_site(event.frame, event.site) or event.site
    inside = site[1] is not event.site[1]
    span = span_of(site) if inside else _write_span(event)
    places = _places(event.frame, event.site)
    common = _common_frame(conflict)
    below = next((n for n, (frame, _) in enumerate(places) if frame is common), len(places))
    callers = [span_of(s) for _, s in places[below:-1] if s[0].owned and s[1] is not site[1]]
    node = site[1]
    if isinstance(node, ast.Call) and (last := node.func.end_lineno or 0) > node.lineno:
        callers.append(span_of((site[0], node.func))._replace(line=last, column=1))
    is_weight = event.tensor.storage.trained or bool(
        conflict.save and conflict.save.role == "weight"
    )
    return Write(
        span=span,
        form="call" if inside else event.form,
        operation=event.operation,
        text=site[0].source.excerpt(span),
        configured=_configured(event),
        callers=tuple(callers[-2:]),
        stack=_stack(event.frame, event.site),
        through_data=event.tensor.through_data and conflict.kind == "saved",
        updates_weights=event.form == "step"
        or (event.form != "hidden" and conflict.kind == "saved" and is_weight),
    )


def _saves(conflict: Conflict, event: SaveEvent) -> list[Save]:
    """One for each expression that has to be cloned: `x * x` has two."""
    site = _users_site(event.frame, event.site) or event.site
    is_direct = site[1] is event.site[1] and site[0].owned
    written = event.by_write.target if event.by_write and event.is_result and is_direct else None
    save = Save(
        span=span_of(site),
        operation=event.operation,
        role=event.role,
        stack=_stack(event.frame, event.site, event.operation),
        old_release=TABLE_RELEASE in event.spared and MEASURED[-1] in event.spared,
        spared=event.spared,
        computed=event.tensor.history.grad == YES and not event.tensor.history.leaf,
        sizes=sizes_of(event.tensor),
        configured=_configured(event.by_write) if event.by_write else None,
        passed=_passed(conflict, event),
        written=span_of((site[0], written)) if written else None,
    )
    operands = _operands(event) if is_direct else []
    return [replace(save, operand=span_of((site[0], each))) for each in operands] or [save]


def _passed(conflict: Conflict, event: SaveEvent) -> Span | None:
    """In the innermost function that spans the save and the write."""
    frames, common = _frames(event.frame), _common_frame(conflict)
    below = frames[frames.index(common) + 1 :] if common in frames else []
    if event.role != "input" or not below or not below[0].call or not below[0].call[0].owned:
        return None
    given = (
        node for node, value in below[0].operands if shares_storage(value, event.tensor.storage)
    )
    return next((span_of((below[0].call[0], node)) for node in given), None)


def _operands(event: SaveEvent) -> list[ast.expr]:
    node, storage = event.site[1], event.tensor.storage
    writes = [each for each in storage.writes if each.site[1] is node]
    if event.role == "input":
        given = [p for p in event.operands if all(p[0] is not each.target for each in writes)]
        same = [operand for operand, value in given if value is event.tensor]
        return same or [operand for operand, value in given if shares_storage(value, storage)]
    if event.variable is not None:
        return [event.variable]
    usable = event.role == "output" and event.is_result
    return [node] if usable and isinstance(node, (ast.Call, ast.BinOp)) else []


def _aliases(conflict: Conflict) -> tuple[Span, ...]:
    if conflict.kind == "freed":
        return ()
    saved = conflict.save.tensor.via if conflict.save else ()
    sites = [s for s in (*conflict.write.tensor.via, *saved) if s[0].owned]
    return tuple(dict.fromkeys(map(span_of, sites)))[:2]


def _is_reused(conflict: Conflict) -> bool:
    save, write = conflict.save, conflict.write
    common = _common_frame(conflict)
    if save is None or common is None:
        return False
    inside = {loop for loop, _, depth in write.loops if depth >= common.depth}
    born = {loop for loop, _, _ in write.tensor.storage.loops}
    return any(loop in inside and loop not in born for loop, _, _ in save.loops)


def _is_carried(conflict: Conflict) -> bool:
    if conflict.save is None or conflict.backward is None:
        return False
    loops = conflict.write.loops if conflict.kind == "freed" else conflict.backward[2]
    rounds = {loop: number for loop, number, _ in loops}
    return any(rounds.get(loop, number) != number for loop, number, _ in conflict.save.loops)


def _branches(vm: Machine, path_condition: PathCondition) -> tuple[tuple[str, int, bool], ...]:
    taken = {
        (module.path, node.lineno): literal in path_condition
        for (module, node), literal in vm.paths.tests
        if literal in path_condition or -literal in path_condition
    }
    return tuple((path, line, outcome) for (path, line), outcome in taken.items())
