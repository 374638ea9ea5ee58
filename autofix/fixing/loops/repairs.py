"""Repair a training loop move by move, and keep only the moves that can be shown to be sound.

All hazards of one loop get one patch, since moving a statement for one moves it for the others.
"""

import ast
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

from autofix.analysis.driver.engine import Analysis, reanalyse
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.outcome import Outcome
from autofix.analysis.selection.definitions import SCRIPT, Definitions
from autofix.analysis.training import gradients
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.observed import ObservedLoop, observed_loop_of
from autofix.analysis.training.trace import AbstractTrace, Label
from autofix.fixing.candidate import Candidate, Withheld
from autofix.fixing.loops import (
    confinement,
    detach_state,
    preconditions,
    recompute,
    reorder,
    retained,
    second_pass,
)
from autofix.fixing.loops.deployment import Deployment, Deployments
from autofix.fixing.loops.draft import Draft
from autofix.fixing.loops.move import LayoutOf, Move, Obstacle, Proposals, first_line, listed
from autofix.hazard import Hazard
from autofix.index.project import ParsedFiles
from autofix.rule import LOOP_STRATEGIES, Strategy, quoted
from autofix.source.edits import overlap
from autofix.source.file import SourceError
from autofix.source.project import Project

MAX_MOVES = 8
MAX_ENTRY_POINTS = 3
# A loop may have several faults, of which the repair that is asked for reaches only some.
# To retain a freed graph turns it into a clash with a step, which the others can repair.
_HELPERS: dict[Strategy, tuple[Strategy, ...]] = {
    "detach-input": ("detach-state",),
    "one-pass": ("detach-state",),
    "reorder": ("detach-state", "detach-input", "retain-graph"),
    "detach-state": ("retain-graph",),
    "retain-graph": ("detach-state",),
    "recompute": ("detach-state", "reorder", "retain-graph"),
}
_MOVES: dict[Strategy, Callable[[Clash, LayoutOf], Proposals]] = {
    "detach-input": second_pass.detached_input,
    "one-pass": second_pass.one_pass,
    "reorder": reorder.moves,
    "detach-state": detach_state.moves,
    "retain-graph": second_pass.retained_graph,
}


@dataclass(frozen=True, slots=True)
class _Step:
    move: Move
    after: Draft
    assumed: frozenset[str]
    unfit: Obstacle | None = None
    """Why it may only prepare another move."""


@dataclass(slots=True)
class _Found:
    """The repairs of one loop, as one entry point sees it."""

    proved: list[Candidate] = field(default_factory=list)
    assuming: list[Candidate] = field(default_factory=list)
    withheld: list[Withheld] = field(default_factory=list)
    fails_elsewhere: bool = False
    """Some repair holds for this entry point and not for the others."""


class LoopRepairs:
    def __init__(self, project: Project, analysis: Analysis, parsed: ParsedFiles) -> None:
        self.project, self.analysis, self.parsed = project, analysis, parsed
        self._drafts: dict[tuple[str, str, tuple[ObservedLoop, ...]], Draft] = {}
        self._found: dict[tuple[Draft, frozenset[Label]], _Found] = {}
        self._deployments = Deployments(Modules(project, parsed))
        self.withheld: dict[object, list[Withheld]] = {}
        """By the key of each hazard that was asked about and has no repair."""

    def candidates(self, hazard: Hazard) -> list[Candidate]:
        """At most one for each strategy, the one that changes training least first."""
        entry_points = self._entry_points_of(hazard)
        return self._from(entry_points, (), hazard, entry_points)

    def for_traced(self, hazard: Hazard, traced: list[Hazard]) -> list[Candidate]:
        """For one of the hazards that only a run showed. Another run has to confirm the cure."""
        modules = Modules(self.project, self.parsed)
        observed_loops = tuple(
            observed_loop_of(each, modules) for each in traced if each.is_of_a_loop
        )
        calls = (each for each in hazard.write.stack if self.project.owns(each.path))
        places = dict.fromkeys(
            (each.path, each.function.partition(".")[0] or SCRIPT) for each in calls
        )
        entry_points = [
            Outcome(path, entry_point)
            for path, entry_point in places
            if (module := modules.try_load(path)) and entry_point in Definitions(module).names()
        ]
        return self._from(entry_points[:MAX_ENTRY_POINTS], observed_loops, hazard, [])

    def _from(
        self,
        starts: list[Outcome],
        observed_loops: tuple[ObservedLoop, ...],
        hazard: Hazard,
        entry_points: list[Outcome],
    ) -> list[Candidate]:
        for start in starts:
            name = start.path, start.entry_point, observed_loops
            if name not in self._drafts:
                self._drafts[name] = Draft(self.project, start, self.parsed, observed_loops)
            draft = self._drafts[name]
            own = [each for each in draft.clashes if each.blamed(hazard)]
            if own:
                key = draft, _of_one_loop(own, draft.clashes)
                if key not in self._found:
                    self._found[key] = self._repairs(*key, entry_points)
                found = self._found[key]
                if offered := found.proved or found.assuming:
                    self.withheld.pop(hazard.key, None)
                    return offered
                self.withheld[hazard.key] = found.withheld
                # An entry point that was not cured sees more of the loop, and may lead to a repair.
                if not found.fails_elsewhere:
                    break
        return []

    def _entry_points_of(self, hazard: Hazard) -> list[Outcome]:
        """A script knows the real models and optimizers, so it comes first."""
        ranked = [
            ((bool(each.hazard.condition), bool(each.entry), outcome.cut_short), outcome)
            for outcome in self.analysis.outcomes
            for each in outcome.suspicions
            if each.hazard.key == hazard.key
        ]
        unique = {id(outcome): outcome for _, outcome in sorted(ranked, key=lambda row: row[0])}
        return list(unique.values())[:MAX_ENTRY_POINTS]

    def _repairs(
        self, original: Draft, passes: frozenset[Label], entry_points: list[Outcome]
    ) -> _Found:
        homes = {each.parting[0].module.path for each in _left(original, passes)}
        start = original.start
        is_script = start.entry_point == SCRIPT and homes == {start.path}
        deployment = self._deployments.of(original.trace, start.path if is_script else None)
        next_step, found = cache(partial(_next_step, deployment)), _Found()
        for strategy in LOOP_STRATEGIES:
            draft, steps = original, list[_Step]()
            while (left := _left(draft, passes)) and len(steps) < MAX_MOVES:
                tried = (next_step(draft, left[0], s) for s in (strategy, *_HELPERS[strategy]))
                step = next((each for each in tried if isinstance(each, _Step)), None)
                is_own = step and step.move.strategy == strategy
                if step is None or (is_own and step.unfit):
                    obstacle = step.unfit if step else next_step(draft, left[0], strategy)
                    if isinstance(obstacle, Obstacle):
                        line = draft.original_line(obstacle.path, obstacle.node.lineno)
                        found.withheld.append(
                            Withheld(strategy, obstacle.path, line, obstacle.reason)
                        )
                    break
                draft = step.after
                steps.append(step)
            if left or all(each.move.strategy != strategy for each in steps):
                continue
            involved = _involved(original, passes)
            remarks = _old_leak(draft.trace, involved) + _old_drift(
                draft.trace, involved, deployment
            )
            if drops := retained.removals(involved, draft.trace, draft.layout_of):
                draft = draft.after(drops)
            if self._cures(original, draft, passes, entry_points):
                kind = found.assuming if any(each.assumed for each in steps) else found.proved
                kind.append(_candidate(strategy, steps, draft, remarks))
            else:
                at = _left(original, passes)[0].backward.at
                reason = "it would still raise for another caller, or with other options"
                found.withheld.append(
                    Withheld(strategy, at.module.path, at.statement.lineno, reason)
                )
                found.fails_elsewhere = True
        return found

    def _cures(
        self, original: Draft, draft: Draft, passes: frozenset[Label], entry_points: list[Outcome]
    ) -> bool:
        """Other callers may take other branches, so each entry point with the hazard counts."""
        clashes = _left(original, passes)
        known = [each.hazard for start in entry_points for each in start.suspicions]
        others = [h for h in known if not any(each.blamed(h) for each in clashes)]
        remaining = reanalyse(self.project.with_texts(draft.texts), entry_points, self.parsed)
        related = (each for each in remaining if not _is_apart(each, draft))
        return not Counter(map(_identity, related)) - Counter(map(_identity, others))


def _candidate(strategy: Strategy, steps: list[_Step], draft: Draft, remarks: str) -> Candidate:
    made = [each.move for each in steps if not each.unfit]
    own = [each for each in made if each.strategy == strategy]
    title = ", then ".join(dict.fromkeys(each.title for each in made))
    training = "; ".join(dict.fromkeys(each.training for each in [*own, *made])) + remarks
    if names := sorted(name for each in steps for name in each.assumed):
        training += f"; it assumes that no other network's weights are used by {listed(names)}"
    return Candidate(strategy, title, draft.edits(), safe=False, training=training)


def _old_drift(trace: AbstractTrace, passes: set[Label], deployment: Deployment) -> str:
    for each in gradients.unaveraged(trace) if deployment.ranks else ():
        if each.backward.label in passes:
            return (
                f"; as before, on many ranks {first_line(each.backward.node)} is not averaged, "
                f"since {first_line(each.earlier.node)} reaches its weights first"
            )
    return ""


def _old_leak(trace: AbstractTrace, passes: set[Label]) -> str:
    """A repair keeps what each optimizer is handed, even a gradient that was meant for another."""
    for step, feeding in gradients.sources(trace).items():
        for backward in feeding:
            own = backward.label in passes and confinement.weights_for(backward, trace)
            if own and step.optimizer and own.isdisjoint(step.weights or ()):
                call, optimizer = (quoted(ast.unparse(n)) for n in (backward.node, step.optimizer))
                return (
                    f"; as before, {call} also leaves a gradient for {optimizer}, which a "
                    "`zero_grad()` just before that optimizer's own `backward()` would clear"
                )
    return ""


def _is_apart(hazard: Hazard, draft: Draft) -> bool:
    """A bug within one call of a layer in another file, which was not followed before."""
    write = hazard.write
    is_within = all(each.stack[:-1] == write.stack[:-1] for each in hazard.saves)
    return is_within and not write.updates_weights and write.span.path not in draft.texts


def _identity(hazard: Hazard) -> object:
    """Statements have moved, so their places say nothing."""
    return hazard.write.span.path, hazard.write.text.split("(")[0]


def _left(draft: Draft, passes: frozenset[Label]) -> list[Clash]:
    return [each for each in draft.clashes if each.backward.label in passes]


def _of_one_loop(own: list[Clash], clashes: list[Clash]) -> frozenset[Label]:
    """The backward passes that share a function, a script's loop or an update with these."""

    def marks(clash: Clash) -> set[object]:
        update = clash.parting[0]
        outermost = update.chain()[0].statement
        script = outermost if isinstance(outermost, (ast.For, ast.While)) else update.module
        home = update.frame.function.node if update.frame.function else script
        return {home, clash.backward.label, *(each.node for each in clash.updates)}

    found = set().union(*map(marks, own))
    while more := set().union(*(m for m in map(marks, clashes) if m & found)) - found:
        found |= more
    return frozenset(each.backward.label for each in clashes if marks(each) & found)


def _involved(draft: Draft, passes: frozenset[Label]) -> set[Label]:
    """Those passes, and the ones that their updates apply."""
    frames = {clash.parting[0].frame for clash in _left(draft, passes)}
    events = draft.trace.of_kind("backward")
    return {each.label for each in events if any(e.frame in frames for e in each.at.chain())}


def _next_step(
    deployment: Deployment, draft: Draft, clash: Clash, strategy: Strategy
) -> _Step | Obstacle | None:
    """The first move that assumes nothing, or else the first that may be made at all."""
    if strategy in ("recompute", "detach-state") and (
        restores := preconditions.adapts_on_purpose(clash)
    ):
        return restores
    label = clash.backward.label
    assuming, unbuilt, rejected, seen = None, None, None, set()
    for move in _proposals(strategy, clash, draft, deployment):
        if isinstance(move, Obstacle):
            unbuilt = unbuilt or move
        elif move not in seen and (after := _applied(draft, move)):
            seen.add(move)
            if obstacle := preconditions.obstacle_to(move, clash, draft, after, deployment):
                rejected = obstacle
                continue
            unfit = second_pass.unfit_to_retain(clash) if strategy == "retain-graph" else None
            if unfit and all(each.is_freed for each in _left(after, frozenset([label]))):
                return unfit
            assumed = () if unfit else preconditions.assumed(move, clash, draft, after)
            step = _Step(move, after, frozenset(assumed), unfit)
            if not step.assumed:
                return step
            assuming = assuming or step
    return assuming or rejected or unbuilt


def _proposals(strategy: Strategy, clash: Clash, draft: Draft, deployment: Deployment) -> Proposals:
    if strategy == "recompute":
        return recompute.moves(clash, draft.layout_of, deployment, bool(draft.observed_loops))
    return _MOVES[strategy](clash, draft.layout_of)


def _applied(draft: Draft, move: Move) -> Draft | None:
    if overlap(move.edits):
        return None
    try:
        after = draft.after(move.edits)
        if move.strategy == "one-pass":
            return after
        known = retained.unretained(draft.trace)
        freeing = [e for pair, e in retained.unretained(after.trace).items() if pair not in known]
        flags = retained.additions(freeing, after.trace, after.layout_of)
        return None if flags is None else after.after(flags) if flags else after
    except SourceError:
        return None
