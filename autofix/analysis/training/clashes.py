"""Backward passes that need updated weights or a freed graph, and the tensors that lead there."""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

from autofix.analysis.domain.graph import Conflict, Node, ancestors, leading_to
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter import conditions
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.limits import MAX_STALE
from autofix.analysis.selection.definitions import Definitions
from autofix.analysis.training.trace import UPDATES, AbstractTrace, Event, Execution, Label
from autofix.analysis.training.tracing import TracingInterpreter, record
from autofix.analysis.training.variables import Variable
from autofix.hazard import Hazard, Span, Stale
from autofix.portable.syntax.paths import uses_of

Cause = Literal["shared", "outside", "carried"]


@dataclass(frozen=True, eq=False)
class Clash:
    trace: AbstractTrace
    backward: Event
    updates: list[Event]
    """In the order in which they ran. For a freed graph, the one pass that freed it."""
    conflicts: list[Conflict]
    renewed: frozenset[Node] = frozenset()
    """More of the old graph that has to be computed again, although no update invalidates it."""
    inner: tuple[Execution, Execution] | None = None
    """In place of `parting`: the update within a callee, and the next use of its graph there."""

    @property
    def is_freed(self) -> bool:
        return self.conflicts[0].kind == "freed"

    @cached_property
    def lost(self) -> set[Node]:
        """The nodes whose saves are lost."""
        saves = {each.save for each in self.conflicts}
        return {
            node for node in ancestors(self.backward.starts) if not saves.isdisjoint(node.saves)
        }

    def blamed(self, hazard: Hazard) -> Event | None:
        """The event of this clash that the hazard is about."""
        events = [self.backward] if self.is_freed else self.updates
        is_alike = self.is_freed == (hazard.kind == "freed")
        return next((each for each in events if is_alike and _is_of(each, hazard)), None)

    @cached_property
    def parting(self) -> tuple[Execution, Execution]:
        """The outermost statement that runs only the first update, and the same for backward."""
        return self.parting_from(self.updates[0])

    def in_callees(self) -> Iterator["Clash"]:
        """As each function sees it that makes the updates and goes on with the old graph."""
        chain = self.updates[-1].at.chain()
        for update in chain[chain.index(self.parting_from(self.updates[-1])[0]) + 1 :]:
            later = (
                each
                for each in self.trace.executions
                if (each.parent, each.loops) == (update.parent, update.loops)
                if each.begin > update.end and not self.tainted.isdisjoint(each.made)
            )
            if update.module.owned and (user := next(later, None)):
                yield replace(self, inner=(update, user))

    def parting_from(self, update: Event) -> tuple[Execution, Execution]:
        if self.inner is not None:
            return self.inner
        pairs = zip(update.at.chain(), self.backward.at.chain(), strict=False)
        return next((pair for pair in pairs if pair[0] is not pair[1]), (update.at, update.at))

    @property
    def loop(self) -> Execution | None:
        """The loop that goes round between the update and the backward pass."""
        first, second = self.parting
        return first.parent if first.loops != second.loops and first.frame is second.frame else None

    @property
    def pairs(self) -> set[tuple[Label, Label]]:
        return {(update.label, self.backward.label) for update in self.updates}

    @cached_property
    def tainted(self) -> set[Node]:
        """The nodes on a way from the loss to a use of the weights as they were before.

        A first layer does not save its weights, so it raises nothing, and is stale all the same.
        """
        reached = ancestors(self.backward.starts)
        pending = [*self.lost, *self.renewed]
        for update in self.updates:
            held = (v.nodes.values() for v in self.parting_from(update)[0].variables)
            old = reached & ancestors(node for each in held for nodes in each for node in nodes)
            leaves = {self.trace.leaves.get(each) for each in update.weights or ()} - {None}
            pending += (n for n in old if any(parent.leaf in leaves for parent in n.parents))
        return leading_to(pending, reached)

    @cached_property
    def users(self) -> list[Execution]:
        """The statements, from the update on, through which the loss comes to depend on those."""
        first, last, leading = self.parting[0].end, self.backward.at.end, self.backward.at.chain()
        return [
            each
            for each in self.trace.executions
            if each.begin > first
            and (each in leading or (each.end <= last and not self.tainted.isdisjoint(each.made)))
        ]

    @cached_property
    def stale(self) -> list[Variable]:
        return self.stale_after(self.parting[0])

    def stale_after(self, update: Execution) -> list[Variable]:
        """What holds the old graph after that statement, and is read on the way to the loss."""
        reads = [
            (each, *read) for each in self.users if each.begin > update.end for read in each.reads
        ]
        read = {tensor for _, _, tensor in reads}
        holders = defaultdict(list)
        for variable in update.variables:
            for node in (n for t, nodes in variable.nodes.items() if t in read for n in nodes):
                holders[node].append(variable)
        roots = {(root, tensor) for each, root, tensor in reads if each.frame is update.frame}
        found: set[Variable] = set()
        pending = [node for node in self.backward.starts if node in self.tainted]
        seen = set(pending)
        while pending:
            node = pending.pop()
            named = [v for v in holders[node] if any((v.root, t) in roots for t in v.nodes)]
            found.update(named or holders[node])
            if not holders[node]:
                fresh = self.tainted.intersection(node.parents) - seen
                seen |= fresh
                pending += fresh
        return [each for each in update.variables if each in found]

    @cached_property
    def joints(self) -> list[Variable]:
        """The variables at which the later pass enters the graph of the one that freed it."""
        shared = self.tainted & ancestors(self.updates[0].starts)
        apart = self.tainted - shared
        entries = shared.intersection(
            [*self.backward.starts, *(p for n in apart for p in n.parents)]
        )
        holders = [each for each in self.parting[0].variables if entries & self.nodes_in(each)]
        return [each for each in self.stale if each in holders] or holders

    def nodes_in(self, variable: Variable) -> set[Node]:
        return self.tainted.intersection(n for nodes in variable.nodes.values() for n in nodes)

    def origin(self, variable: Variable) -> Execution | None:
        """The statement that computed it: in the frame that holds it, unless it is an attribute."""
        nodes, update = self.nodes_in(variable), self.parting[0]
        earlier = takewhile(lambda each: each.end <= update.end, self.trace.executions)
        making = [each for each in earlier if each.module.owned and not nodes.isdisjoint(each.made)]
        last = variable.text.rpartition(".")[2].partition("[")[0]
        naming = [e for e in making if any(last in path for path in uses_of(e.statement).writes)]
        near = [each for each in naming if each.frame is update.frame or variable.owner]
        return next(iter(near or naming or making), None)

    def cause(self, variable: Variable) -> Cause:
        origin, loop = self.origin(variable), self.loop
        if loop is None:
            first, second = self.parting
            return (
                "carried"
                if self.backward.label in self._earlier_passes(first, second)
                else "shared"
            )
        return "carried" if origin is not None and origin.begin > loop.begin else "outside"

    def _earlier_passes(self, first: Execution, second: Execution) -> set[Label]:
        """A script that calls its training step twice carries state without a loop."""
        passes = self.trace.of_kind("backward")
        twice = first is not second and ast.dump(first.statement) == ast.dump(second.statement)
        twice &= second is not self.backward.at
        return {each.label for each in passes if twice and first in each.at.chain()}


def clashes_of(vm: TracingInterpreter) -> list[Clash]:
    trace, found = vm.trace, list[Clash]()
    for event in trace.of_kind("backward", "differentiate"):
        by_cause: dict[Event, list[Conflict]] = defaultdict(list)
        for each in event.conflicts:
            cause = trace.updates.get(each.freed_by or each.write)
            if cause and not conditions.is_far_fetched(vm.paths, each):
                by_cause[cause].append(each)
        causes = [each for each in trace.events if each in by_cause]
        updates = [each for each in causes if each.kind in UPDATES]
        found += (Clash(trace, event, [e], by_cause[e]) for e in causes if e not in updates)
        if updates:
            found.append(Clash(trace, event, updates, [c for e in updates for c in by_cause[e]]))
    return found


def span_of(execution: Execution) -> Span:
    return execution.module.source.span(execution.statement)


def _is_of(update: Event, hazard: Hazard) -> bool:
    """Whether that is the hazard's write, or lies in a package that the write calls."""
    write = hazard.write.span
    places = (span_of(each) for each in update.at.chain() if not hasattr(each.statement, "body"))
    return any(s.path == write.path and s[1:3] <= write[1:3] <= s[3:] for s in places)


def with_stale_tensors(
    modules: Modules, hazards: list[Hazard], outcomes: list[Outcome]
) -> list[Hazard]:
    """Each loop's hazard is described from a trace of the entry point that it was taken from."""
    described = list(hazards)
    loops = {id(each.write): n for n, each in enumerate(hazards) if each.is_of_a_loop}
    for root in outcomes:
        if own := [loops[key] for s in root.suspicions if (key := id(s.hazard.write)) in loops]:
            definitions = Definitions(modules.load(root.path))
            clashes = clashes_of(
                record(modules, definitions, root.entry_point, frozenset(root.callees))
            )
            for position in own:
                described[position] = _with_stale(hazards[position], clashes)
    return described


def _with_stale(hazard: Hazard, clashes: list[Clash]) -> Hazard:
    for clash in clashes:
        if (update := clash.blamed(hazard)) is not None:
            return replace(hazard, stale=_described(clash, update))
    return hazard


def optimizer_name(clash: Clash, update: Event) -> str:
    """As the loop spells it, which may be in the call of a helper."""
    if update.optimizer is None:
        return ""
    name, outer = update.optimizer, update.at
    while isinstance(name, ast.Name) and outer.frame is not clash.parting[0].frame:
        function, call = outer.frame.function, outer.frame.call and outer.frame.call[1]
        if function is None or not isinstance(call, ast.Call):
            break
        parameters = [each.arg for each in function.node.args.args][bool(outer.frame.receiver) :]
        given = dict(zip(parameters, call.args, strict=False))
        given |= {each.arg: each.value for each in call.keywords if each.arg}
        if name.id not in given or ast.Starred in map(type, call.args):
            break
        name = given[name.id]
        outer = next(each for each in reversed(outer.chain()) if each.frame is outer.frame.parent)
    is_local = isinstance(name, ast.Name) and outer.frame is not clash.parting[0].frame
    return "" if is_local and ast.unparse(name) in outer.frame.scope.slots else ast.unparse(name)


def _described(clash: Clash, update: Event) -> tuple[Stale, ...]:
    optimizer = optimizer_name(clash, update)
    is_shared = clash.is_freed and clash.loop is None
    return tuple(
        Stale(each.text, span_of(origin), clash.cause(each), optimizer)
        for each in (clash.joints if is_shared else clash.stale)[:MAX_STALE]
        if (origin := clash.origin(each)) is not None
    )
