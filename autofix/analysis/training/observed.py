"""What a real run saw of a loop whose models reading cannot see into.

The run names the statements that save weights and the one that updates them. A made-up weight
joins the two. Statements go by their syntax, so that they are still known once they have moved.
"""

import ast
from dataclasses import dataclass

from autofix.analysis.domain.graph import Node
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import ALWAYS, YES, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.execution.modules import Modules
from autofix.analysis.pytorch.basics.tensors import make_leaf, new_tensor, nodes_of
from autofix.analysis.pytorch.tracking.writes import write
from autofix.hazard import Hazard


@dataclass(frozen=True, slots=True)
class ObservedLoop:
    saving: frozenset[str]
    updating: frozenset[str]


def observed_loop_of(hazard: Hazard, modules: Modules) -> ObservedLoop:
    saving = {(call.path, call.line) for save in hazard.saves for call in save.stack}
    saving.update(save.span[:2] for save in hazard.saves)
    updating = {(call.path, call.line) for call in hazard.write.stack}
    # A helper that takes every step says nothing of whose step this is, so the caller has to.
    apart = [(c.path, c.line) for c in hazard.write.stack if c not in hazard.backward_stack]
    own = [] if hazard.kind == "freed" else apart[:1] or [hazard.write.span[:2]]
    return ObservedLoop(_statements(saving - updating, modules), _statements(set(own), modules))


def _statements(places: set[tuple[str, int]], modules: Modules) -> frozenset[str]:
    return frozenset(
        ast.dump(node)
        for path, line in places
        if modules.project.owns(path) and (module := modules.try_load(path))
        for node in ast.walk(module.tree)
        if isinstance(node, ast.stmt) and not hasattr(node, "body")
        if node.lineno <= line <= (node.end_lineno or 0)
    )


class ObservedWeights:
    def __init__(self, vm: Machine, observed_loops: tuple[ObservedLoop, ...]) -> None:
        self.vm, self.observed_loops = vm, observed_loops
        self._weights: dict[ObservedLoop, Tensor] = {}

    def note_unknown_call(self, statement: ast.stmt, result: Value) -> None:
        vm = self.vm
        if type(result) is Unknown and not result.plain and vm.mode.grad_enabled:
            for each in (s for s in self.observed_loops if ast.dump(statement) in s.saving):
                weight = self._weight(each)
                node = Node([*result.nodes, *nodes_of(weight)])
                result.grad, result.nodes = YES, (node,)
                event = vm.save_event(weight, YES, "forward", "weight")
                event.operands = []
                vm.graph.save(node, event)

    def note_statement(self, statement: ast.stmt) -> None:
        for each in (s for s in self.observed_loops if ast.dump(statement) in s.updating):
            write(self.vm, self._weight(each), ALWAYS, "step", "step")

    def _weight(self, observed: ObservedLoop) -> Tensor:
        if observed not in self._weights:
            self._weights[observed] = make_leaf(new_tensor(self.vm), True)
        return self._weights[observed]
