"""Which weights an expression stands for: an optimizer's or a model's, resolved or not."""

import ast
from collections.abc import Iterator

from autofix.analysis.domain.graph import ancestors
from autofix.analysis.domain.torch_values import Optimizer, Tensor
from autofix.analysis.domain.values import Instance, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import roles, weights
from autofix.analysis.pytorch.basics.tensors import held
from autofix.analysis.training.trace import AbstractTrace, Weight
from autofix.analysis.training.variables import alternatives

_LISTINGS = ("parameters", "named_parameters", "param_groups")


class Owners:
    def __init__(self, vm: Machine, trace: AbstractTrace, values: dict[ast.AST, Value]) -> None:
        self.vm, self.trace, self.values = vm, trace, values
        self.hidden: dict[Value, Weight] = {}
        """Optimizers whose weights are not known, each with what stands for them."""
        self._models: dict[Value, frozenset[Weight]] = {}

    def of(self, node: ast.expr | None) -> list[Value]:
        """What the expression was when it was last evaluated."""
        return alternatives(self.values.get(node)) if node else []

    def note_name(self, node: ast.expr) -> None:
        """An optimizer keeps the role of its first name, whatever a helper calls it later."""
        role = roles.role_of_optimizer(node)
        for value in filter(_is_hidden, self.of(node)) if role is not None else ():
            if value not in self.hidden:
                self.hidden[value] = value if role in self.hidden.values() else role

    def weights_of(self, node: ast.expr) -> frozenset[Weight] | None:
        """Those of what the expression is, or else of what it mentions."""
        parts = list(_mentioned(node))
        values = [value for part in parts for value in self.of(part)]
        found = {self.hidden[each] for each in values if each in self.hidden}
        if found := found.union(*map(self.known, values)):
            return frozenset(found)
        models = (each for each in parts if isinstance(each, (ast.Name, ast.Attribute)))
        named = (
            roles.role_of_model(each) for each in models if Unknown in map(type, self.of(each))
        )
        return frozenset(named) or None

    def known(self, value: Value) -> frozenset[Weight]:
        optimizer = value.base if type(value) is Instance else value
        if type(optimizer) is Optimizer:
            return self._registered(optimizer.weights)
        if value in self.vm.built.unseen_weights:
            return self._registered([self.vm.built.unseen_weights[value]])
        if weights.is_module(value):
            if value not in self._models or self.vm.frame.in_constructor:
                self._models[value] = self._registered(weights.parameters(self.vm, value))
            return self._models[value]
        tensors = (each for _, each in held(value, 1, False) if type(each) is Tensor)
        return self._registered([each for each in tensors if is_weight(each)])

    def may_be_weights(self, node: ast.expr) -> bool:
        """As opposed to an input or an activation."""
        return any(
            each.storage.parameter or each.storage in self.trace.leaves
            if type(each) is Tensor
            else not getattr(each, "grad", False)
            for each in self.of(node)
        )

    def _registered(self, tensors: list[Tensor]) -> frozenset[Weight]:
        leaves = (each for each in tensors if each.history.leaf)
        self.trace.leaves.update((each.storage, each.history) for each in leaves)
        return frozenset(each.storage for each in tensors)


def is_weight(tensor: Tensor) -> bool:
    return tensor.storage.trained or tensor.storage.parameter


def is_computed(value: Unknown) -> bool:
    """As opposed to an object that was merely handed weights, as an optimizer is."""
    return any(node.saves for node in ancestors(value.nodes))


def _is_hidden(value: Value) -> bool:
    if type(value) is Optimizer:
        return not value.weights
    return type(value) is Unknown and not value.plain and not is_computed(value)


def _mentioned(node: ast.AST) -> Iterator[ast.expr]:
    """Of `self.net.parameters()`, that is `self.net` and not `self`."""
    if isinstance(node, ast.expr):
        yield node
    is_member = isinstance(node, ast.Attribute) and node.attr not in _LISTINGS
    if not is_member and not isinstance(node, ast.Subscript):
        for child in ast.iter_child_nodes(node):
            yield from _mentioned(child)
