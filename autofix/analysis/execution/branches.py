"""Decide a test, or run both of its outcomes and merge what they did."""

import ast
from collections.abc import Callable

from autofix.analysis.domain.paths import Paths, Slot
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import (
    FALSE,
    TRUE,
    Choice,
    Const,
    Dict,
    PathCondition,
    Perhaps,
    Range,
    Seq,
    Unknown,
    Value,
    plain,
    usual,
)
from autofix.analysis.execution.machine import NEXT, RAISE, Machine
from autofix.analysis.limits import MAX_UNUSUAL

Branch = Callable[[], int]
# How a branch ended, its own path condition, the whole one at its end, and what it stored.
_End = tuple[int, PathCondition, PathCondition, dict[Slot, Value]]


def decide(vm: Machine, value: Value, test: ast.expr | None = None) -> int:
    """True, False, or the literal that holds when the value is true."""
    if type(value) is Const:
        return bool(value.value)
    if type(value) is Unknown:
        if not value.literal:
            default = usual(value)
            truth = None if type(default) is Unknown else _known_truth(default)
            value.literal = _condition(vm, test, value.option, truth)
        return vm.paths.settle(value.literal)
    if type(value) is Choice:
        return _decide_choice(vm, value, test)
    known = _known_truth(value)
    return _condition(vm, test, None, None) if known is None else known


def as_value(outcome: int) -> Value:
    if outcome is True or outcome is False:
        return TRUE if outcome else FALSE
    value = plain()
    value.literal = outcome
    return value


def negation(outcome: int) -> int:
    return not outcome if type(outcome) is bool else -outcome


def _known_truth(value: Value) -> bool | None:
    if type(value) is Const:
        return bool(value.value)
    if type(value) is Seq:
        certain = any(type(each) is not Perhaps for each in value.slots)
        return True if certain else None if value.slots or value.open else False
    if type(value) is Dict:
        return bool(value.slots) or (None if value.open else False)
    return None if isinstance(value, (Tensor, Range)) else True


def _condition(vm: Machine, test: ast.expr | None, option: str | None, default: bool | None) -> int:
    return vm.paths.condition((vm.frame.scope.module, test or vm.node), option, default)


def _decide_choice(vm: Machine, choice: Choice, test: ast.expr | None) -> int:
    paths = vm.paths
    outer, sides = paths.path_condition, []
    for path_condition, each in paths.live(choice):
        paths.path_condition = outer | path_condition
        outcome = decide(vm, each, test)
        if type(outcome) is bool:
            sides.append((outcome, path_condition))
        else:
            sides.append((True, path_condition | paths.path_condition_of(outcome)))
            sides.append((False, path_condition | paths.path_condition_of(-outcome)))
    paths.path_condition = outer
    if len({truth for truth, _ in sides}) < 2:
        return bool(sides) and sides[0][0]
    return _combine(vm, sides, test)


def _combine(vm: Machine, sides: list[tuple[bool, PathCondition]], test: ast.expr | None) -> int:
    """A condition that holds on some of the given paths, and fails on the others."""
    paths = vm.paths
    shared = {
        truth: frozenset.intersection(
            *(path_condition for t, path_condition in sides if t == truth)
        )
        - paths.path_condition
        for truth in (True, False)
    }
    if len(shared[True]) == 1 and shared[False] == {-min(shared[True])}:
        return min(shared[True])
    likely = {truth for truth, path_condition in sides if not path_condition & paths.unusual}
    options = (
        paths.conditions[abs(n)].option
        for _, path_condition in sides
        for n in sorted(path_condition)
    )
    default = likely.pop() if len(likely) == 1 else None
    literal = _condition(vm, test, next(filter(None, options), None), default)
    for truth, signed in ((True, literal), (False, -literal)):
        if sum(t == truth for t, _ in sides) == 1:
            paths.spell_out(signed, shared[truth])
        elif shared[truth]:
            paths.implied[signed] = shared[truth] | {signed}
    return literal


def only_side(vm: Machine, outcome: int) -> bool | None:
    """The side to take if the other is impossible, or sets an option that is not explored."""
    if type(outcome) is bool:
        return outcome
    paths, outer = vm.paths, vm.paths.path_condition
    # Another file's options are explored from that file's own entry points.
    is_elsewhere = not vm.demand.explores and _is_elsewhere(vm)
    if is_elsewhere or (outer and len(outer & paths.unusual) >= MAX_UNUSUAL):
        for literal in (outcome, -outcome):
            if (paths.path_condition_of(literal) - outer) & paths.unusual:
                return literal != outcome
    return None


def fork(vm: Machine, outcome: int, then: Branch, otherwise: Branch) -> int:
    """Run the branch that `outcome` picks, or both. Returns how the whole ended."""
    if (side := only_side(vm, outcome)) is not None:
        return then() if side else otherwise()
    paths = vm.paths
    outer, began = paths.path_condition, paths.fork_began
    path_conditions = paths.path_condition_of(outcome), paths.path_condition_of(-outcome)
    paths.clock += 1
    paths.fork_began = paths.clock
    mark, scope, ends = len(paths.trail), vm.frame.scope, []
    for path_condition, branch in ((path_conditions[0], then), (path_conditions[1], otherwise)):
        paths.path_condition = outer | path_condition
        flow = branch()
        ends.append((flow, path_condition, paths.path_condition, paths.undo(mark)))
    paths.fork_began, paths.path_condition = began, outer
    first, second = ends
    if first[3] or second[3]:
        _merge(paths, scope, ends)
    if (first[0] == NEXT) != (second[0] == NEXT) and RAISE not in (first[0], second[0]):
        paths.path_condition = paths.shortened(first[2] if first[0] == NEXT else second[2])
    return min(first[0], second[0])


def _merge(paths: Paths, scope: Scope, ends: list[_End]) -> None:
    """A branch that returns leaves its mark on objects, but its variables go with it."""
    going_on = [end for end in ends if end[0] == NEXT] or ends
    lasting = [end for end in ends if end[0] != RAISE] or ends
    for slot in ends[0][3] | ends[1][3]:
        owner, key = slot
        kept = going_on if owner is scope else lasting
        old = owner.slots[key] if type(owner) is Seq else owner.slots.get(key)
        merged = kept[0][3].get(slot, old)
        if len(kept) == 2:
            sides = (kept[0][1], merged), (kept[1][1], kept[1][3].get(slot, old))
            merged = paths.join(
                [(path_condition, value) for path_condition, value in sides if value is not None]
            )
        if merged is not None:
            paths.store(owner, key, merged)


def _is_elsewhere(vm: Machine) -> bool:
    function = vm.frame.function
    if vm.frame.scope.module is vm.demand.home:
        return False
    return function is None or function.name.partition(".")[0] not in vm.demand.followed


def choose(
    vm: Machine, outcome: int, then: Callable[[], Value], otherwise: Callable[[], Value]
) -> Value:
    """Like `fork`, for expressions."""
    if type(outcome) is bool:
        return then() if outcome else otherwise()
    paths, results = vm.paths, []
    outer, node, operands = paths.path_condition, vm.node, vm.operands

    def side(is_then: bool) -> int:
        path_condition = paths.path_condition - outer
        vm.node, vm.operands = node, operands
        results.append((path_condition, then() if is_then else otherwise()))
        return NEXT

    fork(vm, outcome, lambda: side(True), lambda: side(False))
    return paths.join(results) or Unknown()


def under(vm: Machine, path_condition: PathCondition, action: Branch) -> int:
    """Run `action` on just the paths where the path condition holds."""
    paths = vm.paths
    missing = path_condition - paths.path_condition
    if not missing:
        return action()
    literal = max(missing, key=abs)
    return fork(vm, paths.settle(literal), lambda: under(vm, missing - {literal}, action), skip)


def skip() -> int:
    return NEXT
