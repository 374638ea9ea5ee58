"""When a loop may be rewritten. Each condition has what goes wrong without it.

The codemods propose moves. Those conditions that name no function here are checked as the edits
are built, by the function in brackets. The rest are checked on the trace of the rewritten loop.

Every move:
1. The clash is gone or smaller, and no other pass has come to clash (`_still_clashes`).
2. Each step is handed the same passes, clipped and unscaled alike, even if every loss reaches
   every weight (`_trains_otherwise`). Else the generator's loss would train the discriminator.
3. On many ranks, the repaired pass is averaged, and so is each that was (`_ranks_drift`).
   `DistributedDataParallel` averages only the first backward pass after a forward pass.
4. No unresolved code in the graph that outlives a step may use that step's weights (`assumed`).
   Two unresolved networks may share a trunk, and the error would only move.

`reorder`:
5. No statement passes one that shares a variable with it, uses weights that it updates or
   freezes, or may leave the block [`dataflow.commute`].
6. No update passes unresolved code that may see its weights or gradients [`dataflow.onlookers`].
   A callback that copies the critic would get the old one.
7. No hook runs at a step or as a gradient arrives (`_has_hooks`), since it may read any weight.

`backward(inputs=...)`, as part of a `reorder` (`_cannot_confine`):
8. The oldest torch is 1.8 or later.
9. There is no sign of many ranks. FSDP's weights would get no gradient, and Lightning's averaging
   would wait for those that are left out.
10. The weights and the whole graph are resolved, with no checkpoint. A reentrant one raises.
11. Only weights that need a gradient are listed [`confinement.edits`], and not all may be frozen.
12. No other leaf is left out whose gradient may be read, as an adversarial input's is.

`recompute` and `detach-state`:
13. The loop does not restore its weights (`adapts_on_purpose`), as a meta-learner does.

`recompute` [`slices.slice_edits`, and `methods.call_edits` for a whole method]:
14. A repeated statement reads the values that it read before, with its weights in the same mode.
15. It draws no data, trains nothing, changes nothing that outlives it, and enters no context that
    counts its uses.
16. It is not a value that the loss compares with [`recompute.moves`], such as PPO's old policy.

`detach-state`:
17. The tensor is computed from its own last value, or is compared with [`detach_state._is_state`].
18. Each step still has a gradient for the same weights (`_same_learners`).

For a freed graph [`second_pass`]:
19. `detach-input` cuts off only weights of known optimizers that this pass does not feed.
20. `one-pass` moves a pass over nothing that clears, reads or applies a gradient.
21. `retain-graph` spans no step of the shared weights, and keeps no graph that grows.

Where 4 or 6 fails only for a model's forward pass or a logger, the move states that as its
assumption. Such a repair is offered only to a loop that has no other.
"""

from autofix.analysis import guesses
from autofix.analysis.domain.graph import Storage, ancestors
from autofix.analysis.domain.paths import compatible
from autofix.analysis.training import gradients
from autofix.analysis.training.clashes import Clash
from autofix.analysis.training.trace import AbstractTrace, Event, Unresolved
from autofix.fixing.loops.deployment import Deployment, Sign
from autofix.fixing.loops.draft import Draft
from autofix.fixing.loops.move import Move, Obstacle, first_line
from autofix.hazard import release_name
from autofix.rule import quoted

# The first release of torch that has `backward(inputs=...)`.
HAS_INPUTS = (1, 8)


def obstacle_to(
    move: Move, clash: Clash, before: Draft, after: Draft, deployment: Deployment
) -> Obstacle | None:
    return (
        _has_hooks(move, deployment)
        or _cannot_confine(before, after, deployment)
        or _still_clashes(before, after, clash, move)
        or _trains_otherwise(before, after, clash, move)
        or _ranks_drift(before, after, clash, move, deployment)
        or _assumes_too_much(move)
    )


def assumed(move: Move, clash: Clash, before: Draft, after: Draft) -> set[str]:
    """The names of the unresolved code that has to keep off other networks' weights."""
    found = set(move.assumed)
    # What only a run showed is confirmed by another run, and a cut leaves no old graph.
    if not before.observed_loops and move.strategy not in (
        "detach-state",
        "detach-input",
        "one-pass",
    ):
        ran = {(step.label, each.label) for step, each in _steps_before_passes(before.trace)}
        left = {pair for each in after.clashes for pair in each.pairs}
        settled = (ran - clash.pairs) | left
        for step, backward in _steps_before_passes(after.trace):
            if (step.label, backward.label) not in settled:
                found.update(may_be_invalidated(after.trace, step, backward))
    return {each.name for each in found}


def may_be_invalidated(trace: AbstractTrace, update: Event, backward: Event) -> list[Unresolved]:
    """The unresolved passes from before an update that a later backward pass runs through."""
    older = (each for each in trace.unresolved if each.nodes and each.at.end < update.at.begin)
    suspects = [each for each in older if trace.may_use(each, update.weights or ())]
    if not suspects or not backward.starts:  # Where its graph was lost, it may run through any.
        return suspects
    graph = ancestors(backward.starts)
    return [each for each in suspects if not graph.isdisjoint(each.nodes)]


def _steps_before_passes(trace: AbstractTrace) -> list[tuple[Event, Event]]:
    """Within one iteration."""
    return [
        (update, backward)
        for update in trace.of_kind("step", "write")
        for backward in trace.of_kind("backward")
        if update.at.end < backward.at.end
        and compatible(update.path_condition, backward.path_condition)
        if all(
            a == b for a, b in zip(update.at.loops, backward.at.loops, strict=False) if a[0] is b[0]
        )
    ]


def _assumes_too_much(move: Move) -> Obstacle | None:
    for code in sorted(move.assumed, key=lambda each: (each.at.begin, each.name)):
        caller = getattr(code.at.frame.function, "name", "")
        if not code.nodes and not guesses.LOGS.search(f"{code.name} {caller}"):
            reason = f"{quoted(code.name)} may read the weights or their gradients"
            return Obstacle(code.at.module.path, code.node, reason)
    return None


def _has_hooks(move: Move, deployment: Deployment) -> Obstacle | None:
    if move.strategy == "reorder" and deployment.hooks:
        return _from(deployment.hooks, "adds a hook, which may depend on the order of the updates")
    return None


def _cannot_confine(before: Draft, after: Draft, deployment: Deployment) -> Obstacle | None:
    confined = {each.label for each in before.trace.of_kind("backward") if _has_inputs(each)}
    trace, oldest = after.trace, before.project.oldest_torch or HAS_INPUTS
    for event in trace.of_kind("backward"):
        if event.label in confined or not _has_inputs(event):
            continue
        needs = "it needs `backward(inputs=...)`"
        if oldest < HAS_INPUTS:
            return _at(before, event, f"{needs}, which torch {release_name(oldest)} lacks")
        if deployment.ranks:
            return _from(deployment.ranks, f"may spread a model over ranks, and {needs}")
        if deployment.checkpoints:
            return _from(deployment.checkpoints, f"may be reentrant, and {needs}")
        if problem := _unfit_for_inputs(event, trace):
            return _at(before, event, f"{needs}, and {problem}")
    return None


def _has_inputs(event: Event) -> bool:
    return any(each.arg == "inputs" for each in getattr(event.node, "keywords", ()))


def _unfit_for_inputs(event: Event, trace: AbstractTrace) -> str | None:
    graph, own = ancestors(event.starts), event.weights or frozenset()
    for code in trace.unresolved:
        if not code.is_own and not graph.isdisjoint(code.nodes):
            return f"{quoted(code.name)} may be sharded or checkpointed"
    if not graph:
        return "autofix cannot resolve how the loss is computed"
    if not own or any(type(each) is not Storage or each in trace.homes for each in own):
        return "autofix cannot resolve the optimizer's weights"
    if any(each in own for each, what in event.at.modes if what == "frozen"):
        return "the optimizer's weights may be frozen"
    weights = {leaf for each, leaf in trace.leaves.items() if each in own or _is_unread(each)}
    if any(node.leaf and node.leaf not in weights for node in graph):
        return "an input would lose its gradient"
    return None


def _is_unread(leaf: object) -> bool:
    """The gradients of parameters are accounted for."""
    return type(leaf) is not Storage or leaf.parameter or not leaf.gradient_wanted


def _ranks_drift(
    before: Draft, after: Draft, clash: Clash, move: Move, deployment: Deployment
) -> Obstacle | None:
    if deployment.ranks is None or move.strategy == "detach-state":
        return None
    known = {(e.step.label, e.backward.label) for e in gradients.unaveraged(before.trace)}
    clashing = {each.backward.label for each in after.clashes}
    for step, backward, earlier, _ in gradients.unaveraged(after.trace):
        is_repaired = backward.label == clash.backward.label and backward.label not in clashing
        if is_repaired or (step.label, backward.label) not in known:
            passes = f"{first_line(backward.node)} after {first_line(earlier.node)}"
            reason = f"may spread a model over ranks, which would not average {passes}"
            return _from(deployment.ranks, reason)
    return None


def adapts_on_purpose(clash: Clash) -> Obstacle | None:
    """A meta-learner takes its loss at adapted weights, and then puts the old ones back."""
    stepped = {
        w for each in clash.trace.of_kind("step") if each.at.loops for w in each.weights or ()
    }
    updated = {weight for each in clash.updates for weight in each.weights or ()}
    around = clash.parting[0].parent
    for each in clash.trace.of_kind("restore"):
        is_within = each.at.loops and (around is None or around in each.at.chain())
        if is_within and stepped & updated & (each.weights or set()):
            reason = "the loop restores its weights, so the loss is meant to see the adapted ones"
            return Obstacle(each.at.module.path, each.at.statement, reason)
    return None


def _still_clashes(before: Draft, after: Draft, clash: Clash, move: Move) -> Obstacle | None:
    label = clash.backward.label
    known = {pair for each in before.clashes for pair in each.pairs}
    # A pass that meets a freed graph cannot show what else it will clash with.
    hidden = {each.backward.label for each in before.clashes if each.is_freed}
    for each in after.clashes:
        if each.backward.label not in {label, *hidden} and each.pairs - known:
            return _at(before, each.backward, f"{first_line(each.backward.node)} would then raise")
    if not after.trace.complete and before.trace.complete:
        return _at(before, clash.backward, "the loop is too large to follow to its end")
    if not any((clash.updates[0].label, label) in each.pairs for each in after.clashes):
        return None
    again = next(each for each in after.clashes if (clash.updates[0].label, label) in each.pairs)
    names = {each.text for each in again.stale}
    if (
        move.strategy in ("recompute", "detach-state")
        and names
        and names < {each.text for each in clash.stale}
    ):
        return None
    return _at(before, clash.backward, f"{first_line(clash.backward.node)} would still raise")


def _trains_otherwise(before: Draft, after: Draft, clash: Clash, move: Move) -> Obstacle | None:
    if move.strategy in ("one-pass", "retain-graph"):
        return None
    if move.strategy != "detach-state" and (move.strategy != "recompute" or clash.loop is None):
        is_alike = gradients.agree(before.trace, after.trace)
    else:
        # Across iterations the graph itself changes, so which weights a loss reaches may too.
        old, new = (gradients.accounts(each.trace) for each in (before, after))
        is_alike = old.at_worst == new.at_worst and _same_learners(before, after, clash)
    return None if is_alike else changes_gradients(clash)


def changes_gradients(clash: Clash) -> Obstacle:
    at, reason = (
        clash.backward.at,
        "a step would get the gradients of other losses than it does now",
    )
    return Obstacle(at.module.path, at.statement, reason)


def _same_learners(before: Draft, after: Draft, clash: Clash) -> bool:
    """Each step still has a gradient for the same weights.

    A layer that only makes the first state loses its gradient after the first step, as is meant.
    """
    # The second run of a step is the first to have a carried graph.
    left_out = gradients.past_limits(before.trace, after.trace, kept=2)
    old, new = (gradients.learners(each.trace, left_out) for each in (before, after))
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


def _from(sign: Sign, reason: str) -> Obstacle:
    return Obstacle(sign.path, sign.node, f"{quoted(sign.name.lstrip('.'))} {reason}")


def _at(before: Draft, event: Event, reason: str) -> Obstacle:
    """The event may be of the rewritten loop, where its line is another."""
    at = next((each for each in before.trace.events if each.label == event.label), event).at
    return Obstacle(at.module.path, at.statement, reason)
