"""Assignment, plain and augmented."""

import ast

from autofix.analysis.domain.graph import MAYBE, shares_storage
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import Const, Value, constant, plain
from autofix.analysis.execution.machine import NEXT, Machine
from autofix.analysis.python import attributes, containers, names, operators, reflection
from autofix.analysis.python.expressions import index_operands
from autofix.analysis.pytorch.basics.tensors import opaque_result, sureness
from autofix.analysis.pytorch.ops.iteration import by_position, counter, items_of
from autofix.analysis.pytorch.tracking.writes import follow_names


def run_assign(vm: Machine, node: ast.Assign) -> int:
    target = node.targets[0]
    if isinstance(target, (ast.Tuple, ast.List)):
        # `q, k, v = (f(t) for t in x.chunk(3))` tells how many pieces there are.
        vm.unpacking = len(target.elts)
    value = vm.eval(node.value)
    vm.unpacking = 0
    for target in node.targets:
        assign(vm, target, value, node.value)
    return NEXT


def run_annotated(vm: Machine, node: ast.AnnAssign) -> int:
    if node.value is not None:
        assign(vm, node.target, vm.eval(node.value), node.value)
    return NEXT


def assign(vm: Machine, target: ast.expr, value: Value, source: ast.expr | None = None) -> None:
    if type(target) is ast.Name:
        names.bind(vm, target.id, value)
    elif type(target) is ast.Attribute:
        attributes.set_attribute(vm, vm.eval(target.value), target.attr, value)
    elif type(target) is ast.Subscript and (namespace := reflection.namespace_of(vm, target.value)):
        reflection.call_setattr(vm, [namespace, vm.eval(target.slice), value], {})
    elif type(target) is ast.Subscript:
        owner, index = vm.eval(target.value), vm.eval(target.slice)
        vm.node = target
        vm.operands = operands = index_operands(target, owner, index)
        since = len(vm.graph.writes)
        containers.set_item(vm, owner, index, value)
        vm.operands = operands
        follow_names(vm, since, target)
        _note_same_mask(vm, since, target, source, value)
    elif isinstance(target, (ast.Tuple, ast.List)):
        _unpack(vm, target.elts, value)


def _note_same_mask(
    vm: Machine, since: int, target: ast.Subscript, source: ast.expr | None, value: Value
) -> None:
    """`x[mask] = y[mask]`, where `y` has the shape and dtype of `x`."""
    if not isinstance(source, ast.Subscript) or not isinstance(source.value, ast.Name):
        return
    if ast.dump(source.slice) != ast.dump(target.slice):
        return
    other = vm.eval(source.value)
    for event in vm.graph.writes[since:]:
        alike = type(other) is Tensor and other.shape is event.tensor.shape
        if alike and type(other) is Tensor and other.dtype == event.tensor.dtype:
            event.effects.value = "same-mask"


def _unpack(vm: Machine, targets: list[ast.expr], value: Value) -> None:
    items, is_open = items_of(vm, value, len(targets))
    items = by_position(vm, items)
    star = next((n for n, each in enumerate(targets) if type(each) is ast.Starred), None)
    if star is None and len(items) != len(targets):
        numbers = bool(items) and all(sureness(each) < MAYBE for each in items)
        items = [plain() if numbers else opaque_result(vm, [value]) for _ in targets]
    elif star is not None:
        after = len(targets) - star - 1
        items += [opaque_result(vm, [value]) for _ in range(len(targets) - 1 - len(items))]
        middle = vm.seq("list", items[star : len(items) - after], is_open)
        items = [*items[:star], middle, *items[len(items) - after :]]
    for target, item in zip(targets, items, strict=True):
        assign(vm, target.value if type(target) is ast.Starred else target, item)


def run_augmented(vm: Machine, node: ast.AugAssign) -> int:
    target = node.target
    owner: Value | None = None
    index: Value | None = None
    if isinstance(target, ast.Name):
        current = vm.eval(target)
    else:
        owner = vm.eval(target.value)
        if isinstance(target, ast.Subscript):
            index = vm.eval(target.slice)
            vm.node, vm.operands = target, index_operands(target, owner, index)
            current = containers.get_item(vm, owner, index)
        else:
            current = attributes.attribute(vm, owner, target.attr)
    operand = vm.eval(node.value)
    vm.node, vm.operands = node, [(target, current), (node.value, operand)]
    since, operands = len(vm.graph.writes), vm.operands
    result = operators.augmented(vm, type(node.op), current, operand)
    result = _counted_on(vm, node, result)
    of_tensor = owner is not None and sureness(owner) > MAYBE
    for event in vm.graph.writes[since:]:
        event.effects.whole = not of_tensor
    if isinstance(target, ast.Subscript) and owner is not None and index is not None:
        wrote_through = of_tensor and _wrote_to(vm, since, owner)
        if not wrote_through:
            # An advanced index gave a copy, which Python now assigns back.
            operands = [*index_operands(target, owner, index), *operands] if of_tensor else operands
            vm.node, vm.operands = node, operands
            containers.set_item(vm, owner, index, result)
    if isinstance(target, ast.Attribute) and owner is not None and not of_tensor:
        attributes.set_attribute(vm, owner, target.attr, result)
    vm.operands = operands
    follow_names(vm, since, node)
    if isinstance(target, ast.Name):
        assign(vm, target, result)
    return NEXT


def _counted_on(vm: Machine, node: ast.AugAssign, count: Value) -> Value:
    """A sampled loop's second iteration stands for all later ones, as after a warm-up."""
    is_count = type(count) is Const and type(count.value) is int and type(node.op) is ast.Add
    if is_count and vm.loop.sampling and vm.frame.scope.module.steps_an_optimizer(vm.node):
        if not vm.frame.in_forward and not vm.frame.in_constructor and vm.loop.running[-1][1]:
            return counter(constant(count), True)
    return count


def _wrote_to(vm: Machine, since: int, owner: Value) -> bool:
    return any(shares_storage(owner, event.tensor.storage) for event in vm.graph.writes[since:])
