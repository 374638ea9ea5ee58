"""Repair a training loop move by move, and keep only the moves that can be shown to be sound.

All hazards of one loop get one patch, since moving a statement for one moves it for the others.
"""

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache

from autofix.analysis.engine import Analysis, reanalyse
from autofix.analysis.modules import Modules
from autofix.analysis.outcome import Outcome
from autofix.analysis.survey import SCRIPT, survey
from autofix.analysis.training import gradients
from autofix.analysis.training.clashes import Clash, is_of
from autofix.analysis.training.journal import Journal, Label
from autofix.analysis.training.sighted import Sighting, sighting_of
from autofix.fixing.candidate import Candidate
from autofix.fixing.loops import confinement, detach_state, recompute, reorder, retained
from autofix.fixing.loops.draft import Draft
from autofix.fixing.loops.move import LayoutOf, Move
from autofix.hazard import Hazard
from autofix.index.project import ParsedFiles
from autofix.rule import Strategy, quoted
from autofix.source.edits import overlap
from autofix.source.file import SourceError
from autofix.source.project import Project

MAX_MOVES = 8
MAX_ROOTS = 3
_MOVES: dict[Strategy, Callable[[Clash, LayoutOf], Iterator[Move]]] = {
    "reorder": reorder.moves,
    "detach-state": detach_state.moves,
    "recompute": recompute.moves,
}
# A loop may have several faults, of which the repair that is asked for reaches only some.
_HELPERS: dict[Strategy, tuple[Strategy, ...]] = {
    "reorder": ("detach-state",),
    "detach-state": (),
    "recompute": ("detach-state", "reorder"),
}


class LoopRepairs:
    def __init__(self, project: Project, analysis: Analysis, parsed: ParsedFiles) -> None:
        self.project, self.analysis, self.parsed = project, analysis, parsed
        self._drafts: dict[tuple[str, str, tuple[Sighting, ...]], Draft] = {}
        self._found: dict[tuple[Draft, frozenset[Label]], list[Candidate | None]] = {}

    def candidates(self, hazard: Hazard) -> list[Candidate]:
        """At most one for each strategy, the one that changes training least first."""
        roots = self._roots_of(hazard)
        return self._from(roots, (), hazard, roots)

    def for_traced(self, hazard: Hazard, traced: list[Hazard]) -> list[Candidate]:
        """For one of the hazards that only a run showed. Another run has to confirm the cure."""
        modules = Modules(self.project, self.parsed)
        sightings = tuple(
            sighting_of(each, modules) for each in traced if each.write.updates_weights
        )
        calls = (each for each in hazard.write.stack if self.project.owns(each.path))
        units = dict.fromkeys(
            (each.path, each.function.partition(".")[0] or SCRIPT) for each in calls
        )
        roots = [
            Outcome(path, unit)
            for path, unit in units
            if (module := modules.try_load(path)) and unit in survey(module).names()
        ]
        return self._from(roots[:MAX_ROOTS], sightings, hazard, [])

    def _from(
        self,
        starts: list[Outcome],
        sightings: tuple[Sighting, ...],
        hazard: Hazard,
        roots: list[Outcome],
    ) -> list[Candidate]:
        for root in starts:
            name = root.path, root.unit, sightings
            if name not in self._drafts:
                self._drafts[name] = Draft(self.project, root, self.parsed, sightings)
            draft = self._drafts[name]
            own = [c for c in draft.clashes if any(is_of(each, hazard) for each in c.updates)]
            if own:
                key = draft, _of_one_loop(own, draft.clashes)
                if key not in self._found:
                    self._found[key] = list(self._repairs(*key, roots))
                found = self._found[key]
                # A root that was not cured sees more of the loop, and may lead to a repair.
                if any(found) or not found:
                    return list(filter(None, found))
        return []

    def _roots_of(self, hazard: Hazard) -> list[Outcome]:
        """A script knows the real models and optimizers, so it comes first."""
        ranked = [
            ((bool(each.hazard.condition), bool(each.entry), outcome.cut_short), outcome)
            for outcome in self.analysis.outcomes
            for each in outcome.suspicions
            if each.hazard.key == hazard.key
        ]
        unique = {id(outcome): outcome for _, outcome in sorted(ranked, key=lambda row: row[0])}
        return list(unique.values())[:MAX_ROOTS]

    def _repairs(
        self, original: Draft, passes: frozenset[Label], roots: list[Outcome]
    ) -> Iterator[Candidate | None]:
        """None for a repair that holds for this root and not for the others."""
        next_move = cache(_next_move)
        for strategy in _MOVES:
            draft, made = original, list[Move]()
            while (left := _left(draft, passes)) and len(made) < MAX_MOVES:
                tried = (next_move(draft, left[0], s) for s in (strategy, *_HELPERS[strategy]))
                found = next(filter(None, tried), None)
                if found is None:
                    break
                draft = found[1]
                made.append(found[0])
            own = [each for each in made if each.strategy == strategy]
            if left or not own:
                continue
            involved, journal = _involved(original, passes), draft.journal
            if drops := retained.removals(involved, journal, draft.layout_of):
                draft = draft.after(drops)
            if self._cures(original, draft, passes, roots):
                title = ", then ".join(dict.fromkeys(each.title for each in made))
                training = "; ".join(dict.fromkeys(each.training for each in [*own, *made]))
                training += _old_leak(journal, involved)
                yield Candidate(strategy, title, draft.edits(), safe=False, training=training)
            else:
                yield None

    def _cures(
        self, original: Draft, draft: Draft, passes: frozenset[Label], roots: list[Outcome]
    ) -> bool:
        """Other callers may take other branches, so every root that saw the hazard has a say."""
        updates = [each for clash in _left(original, passes) for each in clash.updates]
        known = [each.hazard for root in roots for each in root.suspicions]
        others = [h for h in known if not any(is_of(each, h) for each in updates)]
        remaining = reanalyse(self.project.with_texts(draft.texts), roots, self.parsed)
        return not Counter(map(_identity, remaining)) - Counter(map(_identity, others))


def _old_leak(journal: Journal, passes: set[Label]) -> str:
    """A repair keeps what each optimizer is handed, even a gradient that was meant for another."""
    for step, feeding in gradients.sources(journal).items():
        for backward in feeding:
            own = backward.label in passes and confinement.weights_for(backward, journal)
            if own and step.optimizer and own.isdisjoint(step.weights or ()):
                call, optimizer = (quoted(ast.unparse(n)) for n in (backward.node, step.optimizer))
                return (
                    f"; as before, {call} also leaves a gradient for {optimizer}, which a "
                    "`zero_grad()` just before that optimizer's own `backward()` would clear"
                )
    return ""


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
    events = draft.journal.of_kind("backward")
    return {each.label for each in events if any(e.frame in frames for e in each.at.chain())}


def _next_move(draft: Draft, clash: Clash, strategy: Strategy) -> tuple[Move, Draft] | None:
    if strategy != "reorder" and _adapts_on_purpose(clash):
        return None
    for move in dict.fromkeys(_MOVES[strategy](clash, draft.layout_of)):
        after = _applied(draft, move)
        if after and _helps(draft, after, clash, move) and _trains_alike(draft, after, clash, move):
            return move, after
    return None


def _applied(draft: Draft, move: Move) -> Draft | None:
    if overlap(move.edits):
        return None
    try:
        after = draft.after(move.edits)
        known = retained.unretained(draft.journal)
        freeing = [e for pair, e in retained.unretained(after.journal).items() if pair not in known]
        flags = retained.additions(freeing, after.journal, after.layout_of)
        return None if flags is None else after.after(flags) if flags else after
    except SourceError:
        return None


def _adapts_on_purpose(clash: Clash) -> bool:
    """A meta-learner takes its loss at adapted weights, and then puts the old ones back."""
    stepped = {
        w for each in clash.journal.of_kind("step") if each.at.loops for w in each.weights or ()
    }
    spoiled = {weight for each in clash.updates for weight in each.weights or ()}
    around = clash.parting[0].parent
    restores = (
        each
        for each in clash.journal.of_kind("restore")
        if each.at.loops and (around is None or around in each.at.chain())
    )
    return any(stepped & spoiled & (each.weights or set()) for each in restores)


def _helps(before: Draft, after: Draft, clash: Clash, move: Move) -> bool:
    """The clash is gone or smaller, and no other backward pass has come to clash."""
    label = clash.backward.label
    known = {pair for each in before.clashes for pair in each.pairs}
    pairs = {pair for each in after.clashes for pair in each.pairs}
    if any(backward != label for _, backward in pairs - known):
        return False
    if not after.journal.complete and before.journal.complete:
        return False
    if (clash.updates[0].label, label) not in pairs:
        return True
    again = next(each for each in after.clashes if each.backward.label == label)
    names = {each.text for each in again.stale}
    return move.strategy != "reorder" and bool(names) and names < {v.text for v in clash.stale}


def _trains_alike(before: Draft, after: Draft, clash: Clash, move: Move) -> bool:
    if move.strategy == "reorder" or (move.strategy == "recompute" and clash.loop is None):
        return gradients.agree(before.journal, after.journal)
    old, new = (gradients.accounts(each.journal) for each in (before, after))
    # Across iterations the graph itself changes, so which weights a loss reaches may too.
    return old.at_worst == new.at_worst and _same_learners(before, after, clash)


def _same_learners(before: Draft, after: Draft, clash: Clash) -> bool:
    """Each step still has a gradient for the same weights.

    A layer that only makes the first state loses its gradient after the first step, as is meant.
    """
    old, new = (gradients.learners(each.journal) for each in (before, after))
    looping = clash.loop.facts.used if clash.loop else set()
    for label, runs in old.items():
        others = new.get(label, [])
        if [len(each) for each in runs] != [len(each) for each in others]:
            return False
        for run, other in zip(runs, others, strict=True):
            for position, weight in enumerate(run):
                if weight is not None and other[position] is None:
                    learns_first = position < len(others[0]) and others[0][position] is not None
                    if weight in looping or not learns_first:
                        return False
    return True
