"""Control flow: `if`, loops, `with`, `try` and `match`."""

import ast
import copy
from functools import partial

from autofix.analysis.domain.torch_values import Mode
from autofix.analysis.domain.values import NONE, Choice, Perhaps, Unknown, Value, plain, usual
from autofix.analysis.execution.branches import decide, fork, only_side, under
from autofix.analysis.execution.machine import BREAK, CONTINUE, NEXT, RAISE, RETURN, Machine
from autofix.analysis.limits import MAX_ROUNDS, SAMPLE
from autofix.analysis.python import last_round, repeated_tests, special_methods
from autofix.analysis.pytorch.ops.iteration import bounded, items_of


def run_if(vm: Machine, node: ast.If) -> int:
    outcome = decide(vm, vm.eval(node.test), node.test)
    if type(outcome) is not bool and vm.frame.scope.module.steps_an_optimizer(node):
        outcome = repeated_tests.agreed(vm, node.test, outcome)
    if type(outcome) is bool:
        return vm.run(node.body if outcome else node.orelse)
    match node.test:
        case ast.Compare(ast.Name(name), _, [ast.Constant(int()) | ast.UnaryOp()]):
            # `if parent < 0:` would raise for a list or for several elements.
            tested = vm.frame.scope.slots.get(name)
            for _, each in tested.alternatives if type(tested) is Choice else [(None, tested)]:
                if type(each) is Unknown:
                    each.single = True
    vm.paths.tests.append(((vm.frame.scope.module, node), outcome))
    if (side := only_side(vm, outcome)) is not None:
        return vm.run(node.body if side else node.orelse)
    return fork(vm, outcome, lambda: vm.run(node.body), lambda: vm.run(node.orelse))


def run_for(vm: Machine, node: ast.For | ast.AsyncFor) -> int:
    source = vm.eval(node.iter)
    vm.node, vm.operands = node.iter, [(node.iter, source)]
    items, is_open = items_of(vm, source)
    return _loop(vm, node, bounded(items, MAX_ROUNDS), is_open)


def run_while(vm: Machine, node: ast.While) -> int:
    return _loop(vm, node, [NONE] * SAMPLE, True)


def _loop(
    vm: Machine, node: ast.For | ast.AsyncFor | ast.While, items: list[Value], is_open: bool
) -> int:
    paths, identity = vm.paths, object()
    loops, sampling, path_condition = vm.loop.running, vm.loop.sampling, paths.path_condition
    if is_open:
        paths.clock += 1
        vm.loop.sampling = paths.clock
    function = vm.frame.function and vm.frame.function.node
    tests = last_round.tests_of(node, function) if is_open and type(node) is ast.For else {}
    items = [*items, *items[-1:]] if tests else list(items)

    def one_round(item: Value) -> int:
        if not isinstance(node, ast.While):
            vm.assign(node.target, item)
        elif decide(vm, vm.eval(node.test), node.test) is False:
            return BREAK
        return vm.run(node.body)

    flow = NEXT
    for number, item in enumerate(items):
        vm.loop.running = (*loops, (identity, number, vm.frame.depth))
        for test, in_the_last in tests.items():
            vm.loop.settled[test] = in_the_last == (number == len(items) - 1)
        if type(item) is Perhaps:
            flow = under(vm, item.path_condition, lambda each=item.value: one_round(each))  # type: ignore[misc]
        else:
            flow = one_round(item)
        paths.path_condition = path_condition
        if flow not in (NEXT, CONTINUE):
            break
        if is_open and number == len(items) - 1 == SAMPLE - 1 and _may_carry_a_graph(vm, identity):
            items.append(item)
    vm.loop.running, vm.loop.sampling = loops, sampling
    for test in tests:
        vm.loop.settled.pop(test, None)
    if is_open:
        _forget_counters(vm, node)
    return flow if flow in (RETURN, RAISE) else NEXT if flow == BREAK else vm.run(node.orelse)


def _may_carry_a_graph(vm: Machine, loop: object) -> bool:
    """A first state needs no gradient, so it may take a third iteration to reach a stale weight."""
    if not vm.graph.backward_calls or vm.frame.in_forward:
        return False
    rounds = {n for each in vm.graph.freeing for own, n, _ in each.event.loops[-1:] if own is loop}
    if rounds == {SAMPLE - 1}:  # As under `if step % 8 == 7`, there has been no second pass yet.
        return True
    step = next((each for each in reversed(vm.graph.writes) if each.tensor.storage.trained), None)
    if step is None or not any(each[0] is loop for each in step.loops[-2:]):
        return False
    return step.site[0].retains_a_graph(step.site[1])


def _forget_counters(vm: Machine, loop: ast.For | ast.AsyncFor | ast.While) -> None:
    """After a sample of the rounds, a running count is not the real one."""
    scope = vm.frame.scope
    for statement in loop.body:
        if isinstance(statement, ast.AugAssign) and isinstance(statement.target, ast.Name):
            value = scope.slots.get(statement.target.id)
            if isinstance(getattr(value, "value", None), (int, float)):
                vm.paths.store(scope, statement.target.id, plain())


def run_with(vm: Machine, node: ast.With | ast.AsyncWith) -> int:
    modes = copy.copy(vm.mode)
    for item in node.items:
        manager = special_methods.mode_of(vm, usual(vm.eval(item.context_expr)))
        if type(manager) is Mode:
            enter(vm, manager)
        if item.optional_vars is not None:
            vm.assign(item.optional_vars, Unknown())
    flow = vm.run(node.body)
    vm.mode = modes
    return flow


def enter(vm: Machine, mode: Mode) -> None:
    vm.mode.grad_enabled = vm.mode.grad_enabled if mode.grad is None else mode.grad
    vm.mode.autocast = vm.mode.autocast if mode.autocast is None else mode.autocast
    if mode.inference:
        vm.mode.inference = None if mode.grad else mode.inference
    vm.mode.copies_saves |= mode.copies_saves


def run_try(vm: Machine, node: ast.Try | ast.TryStar) -> int:
    """Handlers run only if the body is seen to raise."""
    flow = vm.run(node.body)
    if flow == RAISE and node.handlers:
        flow = vm.run(node.handlers[0].body)
    elif flow == NEXT:
        flow = vm.run(node.orelse)
    return vm.run(node.finalbody) or flow


def run_match(vm: Machine, node: ast.Match, position: int = 0) -> int:
    if position == len(node.cases):
        return NEXT
    case = node.cases[position]
    if isinstance(case.pattern, ast.MatchValue) and case.guard is None:
        test = ast.copy_location(
            ast.Compare(node.subject, [ast.Eq()], [case.pattern.value]), case.pattern
        )
        outcome = decide(vm, vm.eval(test), test)
    else:
        catches_all = isinstance(case.pattern, ast.MatchAs) and not case.pattern.pattern
        outcome = (catches_all and case.guard is None) or decide(vm, plain(), node.subject)
    then, otherwise = partial(vm.run, case.body), partial(run_match, vm, node, position + 1)
    if type(outcome) is bool or (side := only_side(vm, outcome)) is None:
        return fork(vm, outcome, then, otherwise)
    return then() if side else otherwise()
