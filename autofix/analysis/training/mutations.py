"""Which tensors and containers each statement reads and changes in place, under any name."""

import ast

from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import Dict, Seq, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.training.owners import Owners, is_weight
from autofix.analysis.training.trace import AbstractTrace, Execution
from autofix.analysis.training.variables import alternatives
from autofix.portable.syntax.paths import CHANGING_METHODS


class Mutations:
    def __init__(self, vm: Machine, trace: AbstractTrace, owners: Owners) -> None:
        self.vm, self.trace, self.owners = vm, trace, owners
        self._writes = 0

    def note_value(self, at: Execution, node: ast.expr, value: Value) -> None:
        for each in alternatives(value):
            if isinstance(each, (Tensor, Unknown, Seq, Dict)):
                at.facts.read.add(each)
                self.trace.first_seen.setdefault(storage_of(each), at)
        match node:
            case ast.Call(ast.Attribute(owner, name)) if name in CHANGING_METHODS:
                self._change(at, owner)

    def note_statement(self, at: Execution) -> None:
        writes, self._writes = self.vm.graph.writes[self._writes :], len(self.vm.graph.writes)
        plain = (each.tensor for each in writes if each.form != "hidden")
        at.facts.changed.update(each.storage for each in plain if not is_weight(each))
        match at.statement:
            case ast.AugAssign(ast.Subscript(container)):
                self._change(at, container)
            case ast.AugAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
                if name in (*at.frame.global_names, *(at.frame.scope.outer_names or ())):
                    at.facts.changed.add((at.module, name))

    def _change(self, at: Execution, container: ast.expr) -> None:
        at.facts.changed.update(v for v in self.owners.of(container) if isinstance(v, (Seq, Dict)))


def storage_of(value: Value) -> object:
    """What a write through any of its aliases changes."""
    tensor = value.tensor if type(value) is Unknown else value
    return tensor.storage if type(tensor) is Tensor else value
