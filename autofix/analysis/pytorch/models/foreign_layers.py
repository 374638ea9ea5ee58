"""Layers without source: not installed, picked by a computed name, or set by unresolved code.

Three guesses can give a warning. One that a caller passes in, or whose name says that it has
weights, saves its input. One that may end in an activation saves its result. In code that trains, a
criterion saves all that it is given.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args, Kwargs
from autofix.analysis.domain.graph import MAYBE, TENSOR, Node, Role
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Layer, Tensor
from autofix.analysis.domain.values import (
    FRESH,
    NONE,
    YES,
    Const,
    Dict,
    External,
    PathCondition,
    Seq,
    Unknown,
    Value,
    usual,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics.tensors import promote, some_of_torch, tensors_of
from autofix.index.scopes import last_name

_HAS_WEIGHTS, MAY_ACTIVATE = "has weights", "may end in an activation"


def note_call(
    vm: Machine, node: ast.Call, callee: Value, args: Args, kwargs: Kwargs, result: Unknown
) -> None:
    if type(callee) is External:
        if vm.frame.in_constructor and guesses.makes_a_layer(callee.name):
            result.derive(_HAS_WEIGHTS, lambda: NONE)
        if vm.frame.in_constructor and _is_given_an_activation(kwargs):
            if not callee.name.startswith("torch."):
                result.derive(MAY_ACTIVATE, lambda: NONE)
    elif type(callee) is Unknown and not callee.pending:
        if args and vm.frame.in_forward and result.grad:
            _note_saves(vm, node.func, callee, args, result)
        elif vm.demand.explores and result.grad and not vm.frame.in_constructor:
            _note_training_call(vm, node.func, [*args, *kwargs.values()], result)
        elif not args and MAY_ACTIVATE in (callee.derived or ()) and result.derived:
            result.derived[MAY_ACTIVATE] = NONE  # A class, and one of its layers.


def _is_given_an_activation(kwargs: Kwargs) -> bool:
    """As by `act_cfg=dict(type="ReLU")`, `activation="tanh"` or `act_layer=nn.ReLU`."""
    given = (usual(kwargs[name]) for name in kwargs if guesses.ACTIVATION_NAME.search(name))
    return any(guesses.KEEPS_ITS_RESULT.search(_kind_of(each)) for each in given)


def _kind_of(value: Value) -> str:
    if type(value) is Dict:
        kinds = (value.slots[key] for key in guesses.KIND_KEYS if key in value.slots)
        return _kind_of(usual(next(kinds, NONE)))
    if type(value) is Layer:
        return value.operation.name
    return str(value.value) if type(value) is Const else getattr(value, "name", "")


def _note_saves(vm: Machine, callee: ast.expr, layer: Unknown, args: Args, result: Unknown) -> None:
    marks = layer.derived or {}
    is_absent = "absent" in marks and guesses.names_a_layer(getattr(callee, "attr", ""))
    if (is_absent or _HAS_WEIGHTS in marks or _is_a_block(layer)) and type(args[0]) is not Seq:
        node = _on_top_of(result, Node(list(result.nodes)))
        kind = TENSOR if type(args[0]) is Unknown and args[0].is_input else MAYBE
        for path_condition, tensor in tensors_of(vm, args[0], kind):
            doubt = "keeps its input, as most layers with weights do"
            _save(vm, node, callee, tensor, path_condition, "input", doubt)
    if MAY_ACTIVATE in marks and not args[1:]:
        result.origin = FRESH
        tensor = promote(vm, result, TENSOR)
        if (node_of_result := tensor.history.node) is not None:
            doubt = "keeps its result, as `relu`, `sigmoid` and `tanh` do"
            _save(vm, node_of_result, callee, tensor, frozenset(), "output", doubt)


def _note_training_call(vm: Machine, callee: ast.expr, given: Args, result: Unknown) -> None:
    name = last_name(callee)
    is_criterion = guesses.CRITERION_NAME.search(name)
    if is_criterion or guesses.names_a_model(name):
        node = Node([])
        if not result.nodes or not result.nodes[0].is_unresolved:
            result.nodes += (Node([], is_unresolved=True),)
        result.nodes[-1].parents.append(node)
        if result.tensor is not None:
            _on_top_of(result, Node(list(result.nodes)))
        for value in given if is_criterion else given[:1]:
            for path_condition, tensor in tensors_of(vm, value) if type(value) is not Seq else ():
                _save(
                    vm,
                    node,
                    callee,
                    tensor,
                    path_condition,
                    "input",
                    "keeps its input for backward",
                )


def some_activation() -> Unknown:
    """One of torch's, which a setting picks."""
    picked = some_of_torch()
    picked.derive(MAY_ACTIVATE, lambda: NONE)
    return picked


def holds_an_activation(table: Dict) -> bool:
    """One that keeps its result."""
    code = (each for each in table.slots.values() if type(each) in (Layer, External))
    return any(guesses.KEEPS_ITS_RESULT.search(_kind_of(each)) for each in code)


def _on_top_of(result: Unknown, node: Node) -> Node:
    result.nodes = (node,)
    if result.tensor is not None:  # It was taken for a possible `nn.Identity` first.
        result.tensor.history.node = node
    return node


def _is_a_block(layer: Unknown) -> bool:
    """A constructor's argument, as the `fn` of `x += self.fn(x)`."""
    if layer.option is None or "." in layer.option or layer.default not in (None, NONE):
        return False
    return not guesses.KEEPS_NO_INPUT.search(layer.option)


def _save(
    vm: Machine,
    node: Node,
    callee: ast.expr,
    tensor: Tensor,
    path_condition: PathCondition,
    role: Role,
    doubt: str,
) -> None:
    event = vm.save_event(tensor, YES, unparsed(callee), role, path_condition)
    event.doubt, event.guessed = f"`{event.operation}` {doubt}", True
    vm.graph.save(node, event)
