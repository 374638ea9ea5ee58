"""Making tensors, and finding those that a value holds."""

import ast
from collections.abc import Iterator
from itertools import islice

from autofix.analysis import guesses
from autofix.analysis.domain.graph import ARRAY, MAYBE, TENSOR, History, Node, Storage
from autofix.analysis.domain.torch_values import Pieces, Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    ASSUMED,
    FRESH,
    NO,
    NONE,
    STATE,
    TRUE,
    YES,
    Choice,
    Const,
    Dict,
    Instance,
    Partial,
    PathCondition,
    Perhaps,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.limits import MAX_STATE_DEPTH
from autofix.index.scopes import last_name

Conditional = list[tuple[PathCondition, Tensor]]
OF_TORCH, NAMED_LIKE_A_PARAMETER = "torch", "named like a parameter"
DISCRETE = frozenset({"bool", "uint8", "int8", "int16", "int32", "int64"})


def new_tensor(
    vm: Machine,
    dtype: str | None = None,
    grad: int = NO,
    node: Node | None = None,
    kind: int = TENSOR,
) -> Tensor:
    origin = STATE if vm.frame.in_constructor else FRESH
    storage = Storage(kind, origin, vm.site, vm.loop.running)
    storage.graphless = not vm.mode.grad_enabled
    return Tensor(storage, History(grad, node), dtype)


def make_leaf(tensor: Tensor, needs_gradient: bool) -> Tensor:
    history = tensor.history
    if not needs_gradient:
        history.grad, history.leaf, history.likely_leaf = NO, False, False
    elif history.grad == NO or history.leaf:
        history.grad, history.leaf, history.node = YES, True, Node([], history)
    else:
        history.grad = YES
    tensor.storage.trained = history.leaf
    return tensor


def promote(vm: Machine, value: Unknown, kind: int) -> Tensor:
    """The tensor that an unknown value turns out to be."""
    tensor = value.tensor
    if tensor is None:
        node = Node(list(value.nodes)) if value.grad else None
        storage = Storage(kind, value.origin, vm.site, ())
        storage.pending, storage.unknown = value.pending, True
        storage.graphless, storage.inference = value.graphless, value.inference
        tensor = value.tensor = Tensor(storage, History(value.grad, node))
        tensor.history.unsure = not value.graphless
        tensor.own_dtype = value.is_data
        if value.derived and NAMED_LIKE_A_PARAMETER in value.derived:
            tensor.history.likely_leaf = True
    elif tensor.storage.kind < kind:
        tensor.storage.kind = kind
    return tensor


def tensors_of(vm: Machine, value: Value, kind: int = MAYBE) -> Conditional:
    """The tensors that an argument may be, or may list. Unknown values count as `kind`."""
    if type(value) is Tensor:
        if value.storage.kind < kind:
            value.storage.kind = kind
        return [(ALWAYS, value)]
    if type(value) is Unknown:
        return [] if value.plain else [(ALWAYS, promote(vm, value, kind))]
    if type(value) is Choice:
        return [
            (path_condition | inner, tensor)
            for path_condition, each in vm.paths.live(value)
            for inner, tensor in tensors_of(vm, each, kind)
        ]
    if type(value) is Seq:
        items = (each.value if type(each) is Perhaps else each for each in value.slots)
        return [found for each in items for found in tensors_of(vm, _without_lists(each), kind)]
    return value.template if type(value) is Pieces else []


def _without_lists(item: Value) -> Value:
    """No operation takes a list of lists, and going through them can take exponential time."""
    if type(item) is Choice:
        return Choice([pair for pair in item.alternatives if type(pair[1]) is not Seq])
    return NONE if type(item) is Seq else item


def sureness(value: Value) -> int:
    """-1 for what cannot be a tensor, else how sure it is to be one."""
    if type(value) is Tensor:
        return value.storage.kind
    if type(value) is Unknown:
        return -1 if value.plain else value.tensor.storage.kind if value.tensor else MAYBE
    if type(value) is Choice:
        return max(sureness(each) for _, each in value.alternatives)
    return -1


def needs_gradient(tensor: Tensor) -> int:
    return tensor.history.grad if tensor.storage.kind >= ARRAY else NO


def held(
    value: Value, depth: int = 4, objects: bool = True
) -> Iterator[tuple[PathCondition, Value]]:
    """Every tensor or unknown value within containers and objects."""
    if type(value) is Tensor or type(value) is Unknown:
        yield ALWAYS, (value.tensor or value) if type(value) is Unknown else value
    elif type(value) is Choice:
        for path_condition, each in value.alternatives:
            for inner, found in held(each, depth, objects):
                yield path_condition | inner, found
    elif type(value) is Perhaps:
        yield from held(value.value, depth, objects)
    elif type(value) is Pieces:
        yield from value.template
    elif depth:
        if type(value) is Seq:
            children = value.slots
        elif type(value) is Dict or (objects and type(value) is Instance):
            children = list(value.slots.values())
        else:
            children = value.args if type(value) is Partial and objects else []
        for child in children:
            yield from held(child, depth - 1, objects)


def nodes_of(value: Value) -> tuple[Node, ...]:
    if type(value) is Tensor:
        return (value.history.node,) if value.history.node and value.history.grad else ()
    return value.nodes if type(value) is Unknown else ()


def opaque_result(vm: Machine, inputs: list[Value], may_learn: bool = False) -> Unknown:
    """What unknown code returns. It is not seen to save or write."""
    result = _joined_result(vm, inputs, may_learn)
    callee = vm.node.func if type(vm.node) is ast.Call else None
    name = last_name(callee)
    if result.nodes and not guesses.PASSES_A_GRADIENT.search(name):
        result.nodes = (Node(list(result.nodes), is_unresolved=True),)
    elif result.nodes[1:]:
        result.nodes = (Node(list(result.nodes)),)
    if may_learn and not vm.loading:
        result.inference = vm.mode.inference
    if vm.graph.freeing and callee and not name.endswith("state_dict"):
        while isinstance(callee, ast.Attribute):
            callee = callee.value
        if getattr(callee, "id", "") not in guesses.ONLY_LOOKS:
            _may_reset(inputs)
    return result


def _may_reset(given: list[Value]) -> None:
    """Unknown code that is handed a model may detach its state, as `reset_net(model)` does."""
    for each in given:
        if type(each) is Instance or (type(each) is Seq and each.kind not in ("list", "tuple")):
            for node in (n for _, state in held(each, MAX_STATE_DEPTH) for n in nodes_of(state)):
                node.is_unresolved = node.leaf is None


def _joined_result(vm: Machine, inputs: list[Value], may_learn: bool) -> Unknown:
    grad, any_input = NO, False
    nodes: list[Node] = []
    for value in inputs:
        if type(value) is Const or (type(value) is Unknown and value.plain):
            continue
        for _, found in held(value, 2, False):
            if type(found) is Tensor:
                grad, any_input = max(grad, found.history.grad), True
            elif type(found) is Unknown and not found.plain:
                grad, any_input = max(grad, found.grad), True
            nodes += nodes_of(found)
    if not vm.mode.grad_enabled:
        return Unknown()
    # Unknown code may detach, and it may hold weights of its own.
    grad = ASSUMED if grad or (may_learn and any_input) else NO
    return Unknown(False, grad, tuple(nodes))


def some_of_torch() -> Unknown:
    """A layer or function of torch's that is chosen by a computed name. None keeps its input."""
    unknown = Unknown()
    unknown.derived = {OF_TORCH: TRUE}
    return unknown


def new_or_same(vm: Machine, inputs: list[Value]) -> Unknown:
    """The result of code that keeps nothing: new memory, or its first tensor again."""
    result = opaque_result(vm, inputs, may_learn=True)
    result.origin, result.graphless = FRESH, not vm.mode.grad_enabled
    found = (t for each in inputs if type(each) is not Seq for _, t in held(each, 0))
    for source in islice((t for t in found if type(t) is Tensor or not _is_graphless(t)), 1):
        if type(source) is Tensor:
            promote(vm, result, MAYBE).storage.perhaps_of = source
    return result


def derived_result(vm: Machine, inputs: list[Value]) -> Unknown:
    """The same for an operation that is sure to pass a gradient on."""
    result = _joined_result(vm, inputs, False)
    result.nodes = (Node(list(result.nodes)),) if result.nodes[1:] else result.nodes
    result.origin = FRESH
    result.is_data = any(
        type(each) is Unknown and each.is_data and not each.plain for each in inputs
    )
    result.graphless = not vm.mode.grad_enabled or all(
        _is_graphless(each) for value in inputs for _, each in held(value, 2)
    )
    for _, found in (each for value in inputs if result.grad for each in held(value, 2, False)):
        if getattr(found.history if type(found) is Tensor else found, "grad", NO) == YES:
            result.grad = YES
    return result


def _is_graphless(value: Value) -> bool:
    if type(value) is Tensor:
        return not value.history.grad and not value.history.unsure
    return type(value) is Unknown and (value.plain or value.graphless)


def piece(vm: Machine, pieces: Pieces, position: int) -> Value:
    if position not in pieces.made:
        views = []
        for path_condition, template in pieces.template:
            view = template.alias()
            view.piece, view.shape = (pieces, position), object()
            views.append((path_condition, view))
        pieces.made[position] = vm.paths.join(views) or Unknown()
    return pieces.made[position]


def device_named(value: Value | None) -> str | None:
    """The kind of device that a string or a `torch.device` names, whatever the options are."""
    if type(value) is Const and isinstance(value.value, str):
        return kind if (kind := value.value.partition(":")[0]) in ("cpu", "cuda") else None
    return value.device if type(value) is Unknown else None
