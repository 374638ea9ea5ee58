"""Models and optimizers that are built out of sight, paired by name: `netD` with `optimizer_D`."""

import ast

from autofix.analysis.machine import Machine
from autofix.analysis.pytorch import autograd
from autofix.analysis.pytorch.graph import Node, SaveEvent
from autofix.analysis.pytorch.roles import role_of_model, role_of_optimizer, words_of
from autofix.analysis.pytorch.tensors import make_leaf, new_tensor, nodes_of
from autofix.analysis.values import ALWAYS, YES, Instance, Optimizer, Tensor, Unknown, Value


def note_call(vm: Machine, call: ast.Call, callee: Value, result: Value) -> None:
    """The call of an unknown model saves its weights, and its optimizer's step writes them."""
    if isinstance(call.func, ast.Attribute) and call.func.attr == "step":
        # A gradient scaler takes the optimizer as its argument.
        for node, owner in vm.operands[:2]:
            role = role_of_optimizer(node)
            weight = None if role is None else vm.built.unseen_weights.get(role)
            if weight is not None and not _has_weights(owner):
                _forget_other_rounds(vm, weight)
                autograd.step(vm, Optimizer([weight]))
    elif (
        type(callee) is Unknown and type(result) is Unknown and result.grad and vm.mode.grad_enabled
    ):
        if not callee.pending and words_of(call.func):
            _save_weights(vm, call, role_of_model(call.func), result)


def _has_weights(optimizer: Value) -> bool:
    known = optimizer.base if type(optimizer) is Instance else optimizer
    return type(known) is Optimizer and bool(known.weights)


def _save_weights(vm: Machine, call: ast.Call, role: frozenset[str], result: Unknown) -> None:
    if role not in vm.built.unseen_weights:
        vm.built.unseen_weights[role] = make_leaf(new_tensor(vm), True)
    weight, name = vm.built.unseen_weights[role], ast.unparse(call.func)
    _forget_other_rounds(vm, weight)
    node = Node([*result.nodes, *nodes_of(weight)])
    result.nodes = (node,)
    event = SaveEvent(
        weight, vm.paths.guard, YES, name, "weight", vm.site, vm.frame, [], vm.loop.running
    )
    event.doubt = f"that optimizer holds the weights of `{name}`"
    vm.graph.save(node, event)


def _forget_other_rounds(vm: Machine, weight: Tensor) -> None:
    """What is kept for another round of a loop has often been detached, also out of sight."""
    for save in weight.memory.saves:
        if save.loops != vm.loop.running:
            save.released = [ALWAYS]
