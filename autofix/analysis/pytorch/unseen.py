"""Models and optimizers that are built out of sight, paired by name: `netD` with `optimizer_D`."""

import ast
import re

from autofix.analysis import guesses
from autofix.analysis.machine import Machine
from autofix.analysis.pytorch import autograd
from autofix.analysis.pytorch.graph import Node, SaveEvent
from autofix.analysis.pytorch.tensors import make_leaf, new_tensor, nodes_of
from autofix.analysis.values import ALWAYS, YES, Optimizer, Tensor, Unknown, Value

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]|\d+")


def note_call(vm: Machine, call: ast.Call, callee: Value, result: Value) -> None:
    """The call of an unknown model saves its weights, and its optimizer's step writes them."""
    if isinstance(call.func, ast.Attribute) and call.func.attr == "step":
        words = _words(call.func.value)
        weight = (
            vm.built.unseen_weights.get(words - guesses.OPTIMIZER_WORDS)
            if words & guesses.OPTIMIZER_WORDS
            else None
        )
        owner = vm.operands[0][1] if vm.operands else None
        if weight is not None and not (type(owner) is Optimizer and owner.weights):
            _forget_other_rounds(vm, weight)
            autograd.step(vm, Optimizer([weight]))
    elif (
        type(callee) is Unknown and type(result) is Unknown and result.grad and vm.mode.grad_enabled
    ):
        if not callee.pending and (words := _words(call.func)):
            _save_weights(vm, call, words - guesses.MODEL_WORDS, result)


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


def _words(node: ast.expr) -> frozenset[str]:
    name = node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
    words = (word.lower() for word in _WORD.findall(name))
    return frozenset(guesses.ROLE_ABBREVIATIONS.get(word, word) for word in words)
