"""`reorder`: each loss gets its gradient at the weights that computed it."""

import ast
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import groupby

from autofix.analysis.domain.graph import Storage, ancestors
from autofix.analysis.training.clashes import Clash, optimizer_name
from autofix.analysis.training.gradients import Accounts, accounts
from autofix.analysis.training.trace import AbstractTrace, Event, Kind, Unresolved, Weight
from autofix.fixing.loops import confinement
from autofix.fixing.loops.dataflow import (
    commute,
    depends,
    facts_of,
    flow_of,
    leaves_block,
    onlookers,
    used_weights,
)
from autofix.fixing.loops.layout import Layout
from autofix.fixing.loops.move import LayoutOf, Move, Obstacle, Proposals, first_line, listed
from autofix.fixing.loops.preconditions import changes_gradients
from autofix.portable.syntax.paths import overlap
from autofix.source.edits import TextEdit

_TRAINING = (
    "each loss gets its gradient at the weights that computed it, and every forward value stays"
)
_PREPARING: set[Kind] = {"clear", "toggle"}
_FINISHING: set[Kind] = {"touch", "step", "schedule", "rescale", "clear", "toggle"}
_REPEATABLE_CALLS = ("zip", "enumerate", "range", "len", "items", "values", "keys", "reversed")


def moves(clash: Clash, layout_of: LayoutOf) -> Proposals:
    """The least intrusive first."""
    update, backward = clash.parting
    layout = layout_of(update.module.path)
    if update.frame is not backward.frame or update is backward or clash.is_freed:
        return
    if clash.loop is not None:
        yield from _split_loop(clash, layout, layout_of)
        return
    block = layout.block_of(update.statement)
    if backward.statement in block and all(map(layout.stands_alone, block)):
        stage = _Stage(clash, layout, block)
        yield from stage.merged()
        yield from stage.swapped()
        yield from stage.delayed(layout_of)


class _Stage:
    """A block in which one statement updates weights, and a later one backpropagates."""

    def __init__(self, clash: Clash, layout: Layout, block: list[ast.stmt]) -> None:
        self.clash, self.trace, self.layout, self.block = clash, clash.trace, layout, block
        self.first, self.backward = (block.index(each.statement) for each in clash.parting)
        statements = {clash.parting_from(each)[0].statement for each in clash.updates}
        self.updates = [n for n in range(self.first, self.backward) if block[n] in statements]
        kinds = (facts_of(each, self.trace).kinds for each in block)
        # A hand-written optimizer's step is made of writes.
        self.kinds = [each - {"write"} if "step" in each else each for each in kinds]

    def swapped(self) -> Proposals:
        """The later update, whole, goes before the first."""
        block = self.block
        begins = {self._back_over(self.backward, _PREPARING, self.updates[-1]), self.backward}
        for begin in sorted(begins):
            # A loop clears gradients either before each backward pass or after each step.
            trailing = begin == self.backward and not self.kinds[begin] & {"clear"}
            end = self._forward_over(self.backward, _FINISHING - (set() if trailing else {"clear"}))
            place = self._start_of_update(self.first, trailing)
            moved = self._with_inputs(list(range(begin, end + 1)), place)
            crossed = [n for n in range(place, end) if n not in moved]
            if obstacle := self._in_the_way(moved, crossed, upwards=True):
                yield obstacle
            elif self._is_promising(moved, place - 0.5):
                statements = [block[n] for n in moved]
                text = self.layout.joined(statements)
                if self.layout.is_set_off(statements[0]):
                    text += self.layout.line_ending(statements[0].lineno)
                edits = (self.layout.above(block[place], text), *self.layout.removals(statements))
                title = f"backpropagate {self._loss()} before {self._updating()}"
                yield Move(
                    "reorder", title, _TRAINING, edits, self._onlookers(moved, crossed, True)
                )

    def merged(self) -> Proposals:
        """One loss that is backpropagated twice needs one pass, before all steps."""
        event, block = self.clash.backward, self.block
        twins = [
            each.at.statement
            for each in self.trace.of_kind("backward")
            if each.label == event.label and each.starts == event.starts
        ]
        twin = next((each for each in block[: self.first] if each in twins), None)
        if twin is None or event.at.statement is not block[self.backward]:
            return
        begin = self._back_over(self.backward, {"clear"}, self.updates[-1])
        clears = block[begin : self.backward]
        edits = self.layout.removals(block[begin : self.backward + 1])
        if clears:
            edits.append(self.layout.above(twin, self.layout.joined(clears)))
        title = f"backpropagate {self._loss()} once, before the steps"
        moved, crossed = range(begin, self.backward + 1), range(block.index(twin) + 1, begin)
        assumed = self._onlookers(moved, crossed, upwards=True)
        yield Move("reorder", title, _TRAINING, tuple(edits), assumed)

    def delayed(self, layout_of: LayoutOf) -> Proposals:
        """The steps wait, and the later backward pass keeps out of their gradients."""
        block, layout = self.block, self.layout
        confining = confinement.edits([self.clash.backward], self.trace, layout_of)
        own = f"keep the gradient of {self._loss()} to its own optimizer"
        if confining and self._needs_no_old_weights():
            yield Move("reorder", own, _TRAINING, confining)
        passes = _passes_in(block[self.first + 1 : self.backward + 1], self.trace)
        confining = confinement.edits(passes, self.trace, layout_of)
        for following in (_FINISHING - {"clear", "toggle"}, _FINISHING - {"toggle"}):
            ranges = (range(n, self._forward_over(n, following) + 1) for n in self.updates)
            moved = sorted({n for each in ranges for n in each if self._finishes(n)})
            crossed = [n for n in range(self.first, self.backward + 1) if n not in moved]
            if obstacle := self._in_the_way(moved, crossed, upwards=False):
                yield obstacle
                continue
            assumed = self._onlookers(moved, crossed, upwards=False)
            statements = [block[n] for n in moved]
            text = layout.joined(statements)
            edits = (*layout.removals(statements), layout.below(block[self.backward], text))
            title = f"delay {self._updating()} until {self._loss()} is backpropagated"
            if self._is_promising(moved, self.backward + 0.5):
                yield Move("reorder", title, _TRAINING, edits, assumed)
            elif confining and self._is_promising(moved, self.backward + 0.5, passes):
                yield Move(
                    "reorder", f"{title}, and {own}", _TRAINING, (*edits, *confining), assumed
                )
            else:
                yield changes_gradients(self.clash)

    def _is_promising(self, moved: list[int], place: float, confined: Sequence[Event] = ()) -> bool:
        """Try the new order on the trace, which is much quicker than analysing the new code."""
        ranks = {each: place if n in moved else n for n, each in enumerate(self.block)}
        within = {
            event: next((each for each in event.at.chain() if each.statement in ranks), None)
            for event in self.trace.events
        }
        events: list[Event] = []
        for _, run in groupby(within, lambda e: (own := within[e]) and (own.frame, own.loops)):
            events += sorted(run, key=lambda e: ranks[own.statement] if (own := within[e]) else 0)
        for each in confined:
            weights = each.weights or confinement.weights_for(each, self.trace)
            events[events.index(each)] = replace(each, weights=weights)
        return accounts(replace(self.trace, events=events)) == self._accounts

    @cached_property
    def _accounts(self) -> Accounts:
        return accounts(self.trace)

    def _needs_no_old_weights(self) -> bool:
        """The later loss runs through the updated network only on its way past its own weights."""
        own = [
            self.trace.leaves.get(each) for each in self._stepped_next() if type(each) is Storage
        ]
        behind = ancestors(self.clash.lost)
        is_known = 0 < len(own) == len(self._stepped_next())
        return is_known and all(node.leaf not in own for node in behind if node.leaf)

    def _finishes(self, position: int) -> bool:
        """It belongs to the updates that clash, and does not prepare the next one."""
        if position in self.updates or self.kinds[position] != {"clear"}:
            return True
        events = (e for e in self.trace.of_kind("clear") if e.at.statement is self.block[position])
        return all((each.weights or set()).isdisjoint(self._stepped_next()) for each in events)

    def _stepped_next(self) -> frozenset[Weight]:
        return confinement.weights_for(self.clash.backward, self.trace)

    def _back_over(self, position: int, kinds: set[Kind], floor: int) -> int:
        """Over statements of those kinds, and the ones among them that compute the loss."""
        begin = position
        for n in range(position - 1, floor, -1):
            if self.kinds[n] and self.kinds[n] <= kinds and not self._ends_an_update(n):
                begin = n
            elif self.kinds[n]:
                break
        return begin

    def _ends_an_update(self, position: int) -> bool:
        """It clears, or unfreezes, what the step just before it has used."""
        before = facts_of(self.block[position - 1], self.trace).updated if position else set()
        events = (each for each in self.trace.events if each.at.statement is self.block[position])
        return any(
            "untoggle" in ast.unparse(each.node) or (each.weights and each.weights <= before)
            for each in events
        )

    def _forward_over(self, position: int, kinds: set[Kind]) -> int:
        end = position
        for n in range(position + 1, len(self.block)):
            opens = "toggle" in self.kinds[n] and not self._ends_an_update(n)
            if opens or not self.kinds[n] <= kinds:
                break
            end = n if self.kinds[n] - {"touch"} else end
        return end

    def _start_of_update(self, step: int, trailing: bool) -> int:
        """Before its backward pass, and before what prepares that."""
        start = step
        while "backward" not in self.kinds[start]:
            earlier = [n for n in range(start) if self.kinds[n]]
            if not earlier or not self.kinds[earlier[-1]] <= {"backward", "touch", "step"}:
                return step
            start = earlier[-1]
        while start and self.kinds[start - 1] == {"backward"}:
            start -= 1
        begin = start if trailing else self._back_over(start, _PREPARING, -1)
        # A forward pass in between may be one that the moved update needs.
        ready = [n for n in range(begin, start) if not self.kinds[n]]
        tainting = (
            each.statement for each in self.trace.executions if each.made & self.clash.tainted
        )
        return start if set(tainting).intersection(self.block[n] for n in ready) else begin

    def _with_inputs(self, moved: list[int], place: int) -> list[int]:
        """Without bystanders such as logging, and with the statements that it depends on."""
        chosen = [n for n in moved if self.kinds[n]]
        for n in range(moved[-1], place - 1, -1):
            later = (self.block[m] for m in chosen if m > n)
            if not self.kinds[n] and any(depends(m, self.block[n], self.trace) for m in later):
                chosen.append(n)
        return sorted(chosen)

    def _crossings(
        self, moved: Sequence[int], crossed: Sequence[int], upwards: bool
    ) -> list[tuple[ast.stmt, ast.stmt]]:
        pairs = ((one, other) for one in moved for other in crossed if (other < one) == upwards)
        return [(self.block[one], self.block[other]) for one, other in pairs]

    def _in_the_way(self, moved: list[int], crossed: list[int], upwards: bool) -> Obstacle | None:
        path, statements = self.layout.source.path, [self.block[n] for n in moved]
        if self.layout.empties_a_block(statements):
            return Obstacle(path, statements[0], "moving it would leave its block empty")
        for one, other in self._crossings(moved, crossed, upwards):
            if not commute(one, other, self.trace):
                reason = f"{first_line(one)} cannot change places with {first_line(other)}"
                return Obstacle(path, other, reason)
        return None

    def _onlookers(
        self, moved: Sequence[int], crossed: Sequence[int], upwards: bool
    ) -> frozenset[Unresolved]:
        pairs = self._crossings(moved, crossed, upwards)
        return frozenset().union(*(onlookers(*pair, self.trace) for pair in pairs))

    def _loss(self) -> str:
        return loss_name(self.clash)

    def _updating(self) -> str:
        return update_name(self.clash)


def _passes_in(statements: list[ast.stmt], trace: AbstractTrace) -> list[Event]:
    passes = trace.of_kind("backward")
    return [each for each in passes if any(e.statement in statements for e in each.at.chain())]


def loss_name(clash: Clash) -> str:
    match clash.backward.node:
        case ast.Call(ast.Attribute(ast.Name() | ast.Subscript() | ast.Attribute() as loss), []):
            if clash.backward.at.frame is clash.parting[0].frame:
                return listed([ast.unparse(loss)])
    return listed([each.text for each in clash.stale]) or "the later loss"


def update_name(clash: Clash) -> str:
    optimizers = [name for each in clash.updates if (name := optimizer_name(clash, each))]
    if optimizers:
        return f"the step{'s' * (len(set(optimizers)) > 1)} of {listed(optimizers)}"
    return first_line(clash.parting[0].statement)


def _split_loop(clash: Clash, layout: Layout, layout_of: LayoutOf) -> Proposals:
    """A loop over losses and their optimizers leaves the steps to a second loop."""
    loop, trace = clash.loop and clash.loop.statement, clash.trace
    if not isinstance(loop, ast.For) or loop.orelse or any(map(leaves_block, loop.body)):
        return
    position = loop.body.index(clash.parting[0].statement)
    head, tail = loop.body[:position], loop.body[position:]
    calls = (each.func for each in ast.walk(loop.iter) if isinstance(each, ast.Call))
    names = (getattr(each, "attr", None) or getattr(each, "id", "") for each in calls)
    written = {path for each in loop.body for path in flow_of(each, trace).writes}
    if (
        not head
        or not all(map(layout.stands_alone, [loop, *loop.body]))
        or not all(name in _REPEATABLE_CALLS for name in names)
        or not _steps_each_once(trace.of_kind("step"), clash)
        or any(overlap(flow_of(each, trace).reads, written) for each in [loop.iter, *tail])
        or any(not facts_of(each, trace).kinds <= _FINISHING for each in tail)
        or _reads_stepped_weights(clash, head)
    ):
        return
    header = layout.source.text[layout.start(loop, False) : layout.start(head[0])].rstrip()
    second: TextEdit = layout.above(tail[0], header + layout.line_ending(loop.lineno))
    title = f"delay {update_name(clash)} until every loss is backpropagated"
    assumed = frozenset().union(*(onlookers(a, b, trace) for a in head for b in tail))
    yield Move("reorder", title, _TRAINING, (second,), assumed)
    title += ", and keep each gradient to its own optimizer"
    for passes in ([clash.backward], _passes_in(head, trace)):
        if confining := confinement.edits(passes, trace, layout_of):
            yield Move("reorder", title, _TRAINING, (second, *confining), assumed)


def _steps_each_once(steps: list[Event], clash: Clash) -> bool:
    """As opposed to a loop over batches, which steps the same weights in every round."""
    own = [each.weights or frozenset() for each in steps if clash.loop in each.at.chain()]
    return sum(map(len, own)) == len(frozenset().union(*own))


def _reads_stepped_weights(clash: Clash, head: list[ast.stmt]) -> bool:
    """A forward pass in a later round sees the steps of the earlier ones."""
    stepped: set[object] = set()
    for each in (e for e in clash.trace.executions if e.parent is clash.loop):
        if each.statement in head and stepped & used_weights(each.facts):
            return True
        stepped |= set() if each.statement in head else each.facts.updated
    return False
