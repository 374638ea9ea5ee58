"""Where interpretation starts: a script's top level, a class, or a function."""

import ast
from collections import Counter
from functools import partial

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Frame
from autofix.analysis.domain.graph import TENSOR, WriteEvent
from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.values import (
    ALWAYS,
    ARGUMENT,
    FRESH,
    NONE,
    STATE,
    YES,
    Class,
    Const,
    Dict,
    Function,
    Instance,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine, OutOfWork
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter import recurrence, sequentials
from autofix.analysis.interpreter.arguments import rests_on_names, unknown_arguments
from autofix.analysis.interpreter.wiring import Interpreter
from autofix.analysis.limits import BUDGET, BUDGET_PER_STATEMENT, MAX_UNCALLED_MODELS
from autofix.analysis.python import factories, names
from autofix.analysis.python.calls import instantiate
from autofix.analysis.python.definitions import class_member
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.tensors import held, nodes_of, tensors_of
from autofix.analysis.pytorch.tracking import autograd
from autofix.analysis.selection.definitions import SCRIPT, Definitions
from autofix.analysis.selection.entries import entries_of
from autofix.index.facts import Facts
from autofix.source.discovery import is_config


def run_entry_point(
    modules: Modules,
    definitions: Definitions,
    entry_point: str,
    callees: frozenset[str],
    demanded: set[ast.AST] | None,
    machine: type[Interpreter] = Interpreter,
    budget: int | None = None,
) -> Machine:
    """`callees` are the definitions whose writes it may reach. demand.py explains `demanded`."""
    module = definitions.module
    budget = budget or BUDGET + BUDGET_PER_STATEMENT * definitions.facts_of(entry_point).size

    def run(summarises: bool) -> Machine:
        vm = machine(modules, module, budget)
        vm.work.summarises = summarises
        _run_entry_point(vm, definitions, entry_point, callees, demanded)
        return vm

    first = run(modules.skips_work)
    if not first.graph.unconfirmed():
        return first
    second = run(False)
    first.work.cut_short = True  # It has seen a hazard that it cannot describe.
    return first if second.work.cut_short else second


def _run_entry_point(
    vm: Machine,
    definitions: Definitions,
    entry_point: str,
    callees: frozenset[str],
    demanded: set[ast.AST] | None,
) -> None:
    module = definitions.module
    demand = vm.demand
    demand.enabled, demand.demanded = demanded is not None, demanded or set()
    demand.callees = callees
    demand.steps_an_optimizer = module.steps_an_optimizer(definitions.parts(entry_point)[0])
    vm.graph.asks_to_retain = module.retains_a_graph(definitions.parts(entry_point)[0])
    demand.followed = callees | {name.partition(".")[0] for name in callees}
    demand.explores = entry_point == SCRIPT or any(
        map(definitions.trains, definitions.parts(entry_point))
    )
    try:
        if is_config(module.path):
            _build_configured(vm, factories.contents(vm, module.path) or Unknown())
        elif entry_point == SCRIPT:
            _run_script(vm, definitions)
        else:
            vm.node = definitions.by_name[entry_point]
            value = names.member(vm, module.scope, entry_point)
            if type(value) is Function:
                _run_function(vm, definitions, value)
            elif type(value) is Class and autograd.is_function_class(value):
                _run_custom_function(vm, value)
            elif type(value) is Class:
                _run_class(vm, definitions, value)
        sequentials.run_uncalled(vm)
        _run_uncalled_models(vm)
    except (OutOfWork, RecursionError):
        vm.work.cut_short = True


def _run_script(vm: Machine, definitions: Definitions) -> None:
    scope = Scope(definitions.module, definitions.module.scope, vm.paths.clock)
    scope.slots["__name__"] = Const("__main__")
    vm.frame = Frame(scope)
    vm.frame.is_script = True
    vm.run(definitions.module.tree.body)
    vm.paths.path_condition = ALWAYS
    vm.frame = Frame(definitions.module.scope)
    if not vm.built.instances:
        _build_configured(vm, vm.seq("list", list(scope.slots.values())))


def _build_configured(vm: Machine, config: Value) -> None:
    """Build the outermost models that a config describes with a callee among their parts."""
    if not factories.mentions(config, vm.demand.followed):
        return
    if type(config) is Dict:
        kind = factories.described(vm, config)[1]
        if type(kind) is Function or (type(kind) is Class and weights.is_module_class(kind)):
            vm.node = kind.node if isinstance(kind.node, ast.stmt) else vm.node
            home = kind.body.module if isinstance(kind, Class) else kind.scope.module
            with vm.within(home.scope):
                factories.built(vm, config, [], {})
            return
    if type(config) is Dict or type(config) is Seq:
        for each in list(config.slots.values() if type(config) is Dict else config.slots):
            _build_configured(vm, each)


def _run_function(vm: Machine, definitions: Definitions, function: Function) -> None:
    """A closure that is handed out, such as a loss, gets called by whoever takes it."""
    made = _enter(vm, function, None)
    if (
        type(made) is Function
        and made.node not in vm.work.entered
        and made.scope.module is vm.demand.home
    ):
        if isinstance(made.node, ast.FunctionDef) and definitions.may_write(made.node):
            vm.demand.outside_writes = True
            _enter(vm, made, None)


def _run_class(vm: Machine, definitions: Definitions, kind: Class) -> None:
    entries = entries_of(definitions, kind.node, vm.demand.callees, thorough=not vm.demand.enabled)
    constructor = class_member(vm, kind, "__init__")
    given = unknown_arguments(vm, constructor, 1, True) if type(constructor) is Function else {}
    instance = instantiate(vm, kind, [], given)
    if type(instance) is not Instance:
        return
    instance.called = True
    for name in (*_inherited_loops(vm, kind), *entries):
        method = class_member(vm, kind, name)
        if type(method) is Function and method.node not in vm.work.entered:
            _forget_placeholders(definitions, instance, method)
            before, vm.demand.outside_writes = vm.demand.outside_writes, False
            _enter(vm, method, instance)
            if vm.demand.outside_writes and name != "forward" and not name.endswith("__"):
                vm.demand.open_methods.add(f"{kind.name}.{name}")
                vm.demand.outside_writes = False
            vm.demand.outside_writes |= before


def _forget_placeholders(definitions: Definitions, instance: Instance, method: Function) -> None:
    """`self.optimizer = None` stands until another method is called, as it is before training."""
    if instance.kind is not None and guesses.backpropagates(method.facts):
        for name in _stored(definitions.facts(instance.kind.node), 2) - _stored(method.facts, 1):
            if instance.slots.get(name) is NONE:
                del instance.slots[name]


def _stored(code: Facts, times: int) -> set[str]:
    """The attributes that it assigns at least so often."""
    counts = Counter(each.attr for each in code.members if type(each.ctx) is ast.Store)
    return {name for name, count in counts.items() if count >= times}


def _inherited_loops(vm: Machine, kind: Class) -> list[str]:
    """A base class often has the training loop, and leaves the forward pass to its subclasses."""
    bases = (each for each in kind.mro[1:] if each.name in vm.demand.callees)
    return [
        method.name
        for base in bases
        for method in base.node.body
        if isinstance(method, ast.FunctionDef)
        if guesses.backpropagates(code := base.body.module.facts.of(method))
        if not code.methods.isdisjoint(kind.body.bindings or ())
    ]


def _run_custom_function(vm: Machine, kind: Class) -> None:
    """A `backward` that writes what `forward` saved breaks a second pass through the graph."""
    forward = class_member(vm, kind, "forward")
    if type(forward) is not Function or not isinstance(forward.node, ast.FunctionDef):
        return
    arguments = unknown_arguments(vm, forward, not class_member(vm, kind, "setup_context"), False)
    for each in list(arguments.values())[:1]:
        tensors_of(vm, each, TENSOR)
    vm.node = forward.node
    result = autograd.apply_function(vm, kind, list(arguments.values()), {})
    starts = [node for _, found in held(result) for node in nodes_of(found)]
    vm.graph.backward(starts, ALWAYS, True, None)
    vm.graph.conflicts.clear()
    for save in vm.graph.saves:
        save.grad, save.doubt = YES, "backward runs twice on one graph, as with `retain_graph=True`"
    vm.graph.backward(starts, ALWAYS, True, None)


def _run_uncalled_models(vm: Machine) -> None:
    """A model that is built and handed to unknown code, such as a trainer, gets called there."""
    uncalled = [each for each in vm.built.instances if not each.called and weights.is_module(each)]
    inner = (
        {member for each in vm.built.instances for member in weights.descendants(each)[1:]}
        if uncalled
        else ()
    )
    for instance in [each for each in uncalled if each not in inner][-MAX_UNCALLED_MODELS:]:
        for name in guesses.CALLED_BY_A_TRAINER:
            method = instance.kind and class_member(vm, instance.kind, name)
            if type(method) is Function and method.node not in vm.work.entered:
                _enter(vm, method, instance)


def _enter(vm: Machine, function: Function, receiver: Instance | None) -> Value:
    """Call a function on unknown arguments, and backpropagate its result unless it does so."""
    name, graph = function.name.rpartition(".")[2], vm.graph
    first: list[Value] = []
    if receiver is not None and function.binding != "staticmethod":
        first = [receiver.kind or receiver if function.binding == "classmethod" else receiver]
    arguments = unknown_arguments(vm, function, len(first), False)
    saves, writes, conflicts = len(graph.saves), len(graph.writes), len(graph.conflicts)
    backward_calls, had_outside_writes = graph.backward_calls, vm.demand.outside_writes
    vm.paths.path_condition, vm.mode.grad_enabled = ALWAYS, True
    result = vm.call(function, first, arguments)
    code = function.facts
    fills_a_dict = len(graph.writes) == writes and guesses.uses_a_dict(code)
    if receiver is not None and name != "forward" and fills_a_dict:
        vm.demand.outside_writes = had_outside_writes
    if receiver is None and not any(map(_may_bring_a_tensor, arguments.values())):
        vm.demand.outside_writes = had_outside_writes  # No tensor can come from its caller.
    vm.demand.outside_writes |= any(map(_may_reach_a_callers_save, graph.writes[writes:]))
    vm.demand.outside_writes |= rests_on_names(function, arguments) or (
        not graph.backward_calls and guesses.steps_an_optimizer(code)
    )
    if graph.backward_calls == backward_calls:
        if guesses.is_for_inference(name, code):
            left = [each for each in graph.conflicts[conflicts:] if each.kind == "leaf"]
            # Only its name speaks against the others, so its callers decide.
            vm.demand.outside_writes |= len(left) < len(graph.conflicts) - conflicts
            graph.conflicts[conflicts:] = left
        else:
            call = partial(vm.call, function, first, arguments)
            results = [result, *recurrence.later_results(vm, call, receiver, result, writes)]
            kept = receiver.slots.items() if receiver else ()
            results += (each for name, each in kept if guesses.LOSS_NAME.search(name))
            for path_condition, found in (
                e for each in results if graph.any_invalidated for e in held(each)
            ):
                graph.backward(list(nodes_of(found)), path_condition, True, None)
    for conflict in graph.conflicts[conflicts:]:
        conflict.entry = function
    for save in graph.saves[saves:]:
        save.released = [ALWAYS]
    return result


def _may_bring_a_tensor(argument: Value) -> bool:
    return type(argument) is not Unknown or argument.origin == ARGUMENT


def _may_reach_a_callers_save(event: WriteEvent) -> bool:
    """State that one call saves and the next one writes, or the weights of a given model."""
    storage = event.tensor.storage
    if event.frame.in_constructor or storage.origin == FRESH or event.form == "step":
        return False
    if storage.origin == STATE and storage.saves and not storage.unknown:
        return True
    function, write = event.frame.function, event.site[1]
    end = write.end_lineno or 0, write.end_col_offset or 0
    lists = guesses.lists_of_weights(function.facts) if function else []
    return any((each.lineno, each.col_offset) < end for each in lists)
