"""An interpreter that keeps a trace. It runs only the entry points that have a broken loop."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.scopes import Module
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import Const, Method, Unknown, Value
from autofix.analysis.execution.machine import NEXT
from autofix.analysis.execution.modules import Modules
from autofix.analysis.interpreter.entry_points import run_entry_point
from autofix.analysis.interpreter.wiring import Interpreter
from autofix.analysis.limits import MAX_SNAPSHOTS
from autofix.analysis.selection.definitions import SCRIPT, Definitions
from autofix.analysis.training.calls import CallReader
from autofix.analysis.training.mutations import Mutations
from autofix.analysis.training.observed import ObservedLoop, ObservedWeights
from autofix.analysis.training.owners import is_weight
from autofix.analysis.training.trace import UPDATES, AbstractTrace, Execution, Facts
from autofix.analysis.training.variables import alternatives, graphs_in, resolve, variables_of

_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


def record(
    modules: Modules,
    definitions: Definitions,
    entry_point: str,
    callees: frozenset[str],
    seen: tuple[ObservedLoop, ...] = (),
) -> "TracingInterpreter":
    class Informed(TracingInterpreter):
        observed_loops = seen

    vm = run_entry_point(modules, definitions, entry_point, callees, None, Informed)
    assert isinstance(vm, TracingInterpreter)
    vm.trace.repeats, vm.trace.complete = entry_point != SCRIPT, not vm.work.cut_short
    vm.close_trace()
    return vm


class TracingInterpreter(Interpreter):
    observed_loops: tuple[ObservedLoop, ...] = ()

    def __init__(self, modules: Modules, module: Module, budget: int) -> None:
        super().__init__(modules, module, budget)
        self.trace = AbstractTrace()
        self._values: dict[ast.AST, Value] = {}
        self._calls = CallReader(self, self.trace, self._values)
        self._mutations = Mutations(self, self.trace, self._calls.owners)
        self._observed = ObservedWeights(self, self.observed_loops)
        self.graph.was_observed = bool(self.observed_loops)
        self._running: Execution | None = None
        self._time = 0
        self._written: dict[str, ast.stmt] = {}
        self._snapshots: Counter[ast.stmt] = Counter()

    def close_trace(self) -> None:
        for key, weight in self.built.unseen_weights.items():
            stand_in = key if isinstance(key, frozenset) else weight.storage
            self.trace.leaves[stand_in] = weight.history
        self._calls.unresolved.finish()

    def call(self, callee: Value, args: Args, kwargs: Kwargs) -> Value:
        self._calls.called.setdefault(self.node, callee)
        return super().call(callee, args, kwargs)

    def run(self, body: list[ast.stmt]) -> int:
        if self.loading:
            return super().run(body)
        if self.frame.call is not None:
            self._calls.followed.add(self.frame.call[1])
        for statement in body:
            self._time += 1
            execution = self._running = Execution(
                statement, self.frame, self.frame.scope.module, self._running, self.loop.running,
                self._calls.modes, self._time,
            )  # fmt: skip
            try:
                with self._allowance(statement):
                    flow = super().run([statement])
                self._finish(execution)
            finally:
                self._running = execution.parent
            if flow:
                return flow
        return NEXT

    @contextmanager
    def _allowance(self, statement: ast.stmt) -> Iterator[None]:
        """The first run of a repeated statement is free of the limits, and uses up none of them.

        Otherwise a loop would seem to train differently for having one more forward pass.
        """
        frame, work = self.frame, self.work
        is_new = statement not in self.trace.facts and not hasattr(statement, "body")
        is_new &= not frame.in_forward and not frame.in_constructor
        if not is_new or self._written.setdefault(ast.dump(statement), statement) is statement:
            yield
        else:
            entered, budget = work.entered, work.budget
            work.entered = dict.fromkeys(entered, 0)
            yield
            work.entered, work.budget = work.entered | entered, budget

    def eval(self, node: ast.expr) -> Value:
        execution = self._running
        if execution is None or self.loading:
            return super().eval(node)
        conflicts = len(self.graph.conflicts)
        self._calls.followed.discard(node)
        self._calls.called.pop(node, None)
        value = self._values[node] = super().eval(node)
        self._mutations.note_value(execution, node, value)
        if isinstance(node, ast.Call):
            # A method's receiver is an operand, unless only its size or its value is asked for.
            if isinstance(node.func, ast.Attribute) and not graphs_in(value, False):
                execution.operands.pop(node.func.value, None)
            if self.observed_loops:
                self._note_observed(execution.statement, node, value)
            self._calls.read(execution, node, value, self.graph.conflicts[conflicts:])
        elif isinstance(node, _REFERENCES):
            self._note_read(execution, node, value)
        elif isinstance(node, (ast.List, ast.ListComp)):
            self.trace.lists.add(value)
        return value

    def _note_observed(self, statement: ast.stmt, call: ast.Call, result: Value) -> None:
        if call not in self._calls.followed:
            self._observed.note_unknown_call(statement, result)
        if getattr(statement, "value", None) is call:
            self._observed.note_statement(statement)

    def _note_read(self, execution: Execution, node: ast.expr, value: Value) -> None:
        if not isinstance(value, Method):
            execution.operands.pop(getattr(node, "value", node), None)
        if graphs := graphs_in(value, False):
            execution.reads += [(root_of(node), tensor) for tensor in graphs]
            if all(isinstance(each, (Tensor, Unknown)) for each in alternatives(value)):
                execution.operands[node] = frozenset().union(*graphs.values())
        execution.facts.loads.update(self._slots(node))
        self._calls.owners.note_name(node)
        for each in alternatives(value):
            if type(each) is Tensor and is_weight(each):
                execution.facts.used.add(each.storage)
        if isinstance(node, (ast.Attribute, ast.Subscript)):
            self._calls.unresolved.note_part(node)
        if isinstance(node, ast.Attribute):
            self._calls.read_attribute(execution, node)

    def _slots(self, node: ast.expr) -> list[tuple[Value, object]]:
        if not isinstance(node, (ast.Attribute, ast.Subscript)):
            return []
        index = self._values.get(node.slice) if isinstance(node, ast.Subscript) else None
        key = index.value if type(index) is Const else getattr(node, "attr", None)
        owners = alternatives(self._values.get(node.value))
        return [(each, key) for each in owners] if isinstance(key, str) else []

    def _finish(self, execution: Execution) -> None:
        statement, trace = execution.statement, self.trace
        self._time += 1
        execution.end = self._time
        self._calls.read_writes(execution, statement)
        self._mutations.note_statement(execution)
        if isinstance(statement, (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Return)):
            self._note_assignment(execution, statement)
        if hasattr(statement, "body") or isinstance(statement, ast.Match):
            self._calls.unresolved.note_branches(execution)
        facts = execution.facts
        if (self.graph.any_invalidated or self.graph.freeing) and facts.kinds & {
            *UPDATES,
            "backward",
            "differentiate",
        }:
            self._snapshots[statement] += 1
            if self._snapshots[statement] <= MAX_SNAPSHOTS:
                execution.variables = variables_of(execution.frame.scope)
        trace.executions.append(execution)
        trace.facts.setdefault(statement, Facts()).absorb(facts)
        if execution.parent is not None:
            execution.parent.facts.absorb(facts)
            if not hasattr(statement, "body") or isinstance(statement, ast.With):
                execution.parent.facts.replaced |= facts.replaced
            if facts.stores:
                execution.parent.made |= execution.made

    def _note_assignment(
        self,
        execution: Execution,
        statement: ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return,
    ) -> None:
        values = alternatives(self._values.get(statement.value)) if statement.value else []
        if isinstance(statement, ast.AugAssign):
            values += resolve(execution.frame.scope, statement.target)
            execution.facts.loads.update(self._slots(statement.target))
        for value in values:
            execution.made.update(*graphs_in(value).values())
        own = [statement.target] if isinstance(statement, (ast.AugAssign, ast.AnnAssign)) else []
        for target in (n for each in getattr(statement, "targets", own) for n in ast.walk(each)):
            if isinstance(target, (ast.Attribute, ast.Subscript)) and type(target.ctx) is ast.Store:
                if not execution.frame.in_constructor:
                    execution.facts.stores.update(self._slots(target))
                    execution.facts.replaced.update(self._slots(target))
                if isinstance(target, ast.Attribute):
                    self._calls.read_store(execution, target, values)


def root_of(node: ast.expr) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript)):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
