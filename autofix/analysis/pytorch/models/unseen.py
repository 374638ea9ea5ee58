"""Models and optimizers that unresolved code builds. One made-up weight stands for each model.

A layer of a known model belongs to that model's optimizer. Others are paired by name: `netD` with
`optimizer_D`. Where no name fits, the last backward pass shows what a step must have changed.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Operands
from autofix.analysis.domain.graph import Node, SaveEvent
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Optimizer, Tensor
from autofix.analysis.domain.values import YES, Instance, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.basics.roles import Role, role_of_model, role_of_optimizer, words_of
from autofix.analysis.pytorch.basics.tensors import make_leaf, new_tensor, nodes_of
from autofix.analysis.pytorch.tracking import autograd


def note_call(vm: Machine, call: ast.Call, callee: Value, result: Value) -> None:
    """The call of an unknown model saves its weights, and its optimizer's step writes them."""
    if isinstance(call.func, ast.Attribute) and call.func.attr == "step":
        # A gradient scaler takes the optimizer as its argument.
        for node, owner in vm.operands[:2]:
            role, known = role_of_optimizer(node), _weights_of(owner)
            if role is not None and not any(each.history.has_gradient for each in known):
                weight = None if known else vm.built.unseen_weights.get(role)
                if weight := weight or _behind_the_last_loss(vm, bool(known)):
                    autograd.step(vm, Optimizer([weight]))
    elif (
        type(callee) is Unknown and type(result) is Unknown and result.grad and vm.mode.grad_enabled
    ):
        if vm.frame.in_constructor and not callee.pending and call.args:
            _weight_for(vm, callee)  # Its model's optimizer is still to be built.
        if (weight := vm.built.unseen_weights.get(callee)) is not None:
            doubt = f"`{unparsed(call.func)}` keeps its weights for backward"
            if weight.history.grad:
                _save_weights(vm, call, weight, result, doubt)
        elif not callee.pending and words_of(call.func):
            doubt = f"that optimizer holds the weights of `{unparsed(call.func)}`"
            _save_weights(vm, call, _weight_for(vm, role_of_model(call.func)), result, doubt)


def _behind_the_last_loss(vm: Machine, is_resolved: bool) -> Tensor | None:
    """A step that is not seen to change any weight changes something behind the last loss.

    If that is one model, and the optimizer is unresolved, those are its weights. Otherwise that
    loss, at least, is spent.
    """
    last, vm.graph.last_retained = vm.graph.last_retained, None
    if last is None or last.event.loops != vm.loop.running:
        return None
    made_up = {each.history for each in vm.built.unseen_weights.values()}
    if is_resolved and not any(each.is_unresolved or each.leaf in made_up for each in last.nodes):
        return None
    saves = (save for node in last.nodes for save in node.saves if save.role == "weight")
    models = {each.tensor: each.operation for each in saves if _is_of_a_model(each)}
    if len(models) == 1 and all(node.leaf in made_up for node in last.nodes if node.leaf):
        weight, name = models.popitem()
        # Style transfer trains an image, through `vgg`.
        if guesses.names_a_model(name) and not is_resolved:
            return weight
    weight, event = _weight_for(vm, Unknown()), last.event
    weight.history.has_gradient = True
    for loss in (node for each in last.start.parents for node in each.parents):
        place = event.site, event.frame, Operands(), event.loops
        save = SaveEvent(weight, event.path_condition, YES, "the model", "weight", *place)
        save.doubt = "that optimizer holds weights that this loss depends on"
        vm.graph.save(loss, save)
    return weight


def _is_of_a_model(save: SaveEvent) -> bool:
    """As opposed to a criterion, or a method of what a model returned."""
    is_called_directly = "." not in save.operation.removeprefix("self.")
    return is_called_directly and not guesses.CRITERION_NAME.search(save.operation)


def parameters_of(vm: Machine, model: Value) -> Value | None:
    """`Adam(model.parameters())` ties that optimizer to an unresolved model, whatever its name."""
    statement = vm.frame.statement
    if type(model) is not Unknown or model.plain or model.pending or statement is None:
        return None
    if not vm.frame.scope.module.facts.of(statement).has(guesses.BUILDS_AN_OPTIMIZER):
        return None
    weight = _weight_for(vm, model)
    weight.storage.parameter = True
    return vm.seq("list", [weight], True)


def _weights_of(optimizer: Value) -> list[Tensor]:
    known = optimizer.base if type(optimizer) is Instance else optimizer
    return known.weights if type(known) is Optimizer else []


def note_layers(vm: Machine, module: Value) -> None:
    """Parts of a model that other packages build, such as a backbone, go into its optimizer too."""
    statement = vm.frame.statement
    if statement and vm.frame.scope.module.facts.of(statement).has(guesses.BUILDS_AN_OPTIMIZER):
        for each in (m for part in weights.descendants(module) for m in weights.members(part)):
            if type(each) is Unknown and not (each.plain or each.option or each.pending):
                _weight_for(vm, each).storage.parameter = True


def _weight_for(vm: Machine, key: Role | Value) -> Tensor:
    if key not in vm.built.unseen_weights:
        vm.built.unseen_weights[key] = make_leaf(new_tensor(vm), True)
        vm.built.unseen_weights[key].storage.made_up = True
    return vm.built.unseen_weights[key]


def _save_weights(vm: Machine, call: ast.Call, weight: Tensor, result: Unknown, doubt: str) -> None:
    for each in result.nodes:
        each.model = weight.storage if each.is_unresolved else None
    node = Node([*result.nodes, *nodes_of(weight)])
    result.nodes = (node,)
    event = vm.save_event(weight, YES, unparsed(call.func), "weight")
    event.operands, event.doubt = [], doubt
    vm.graph.save(node, event)
