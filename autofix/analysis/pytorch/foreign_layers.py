"""Layers without source: from a package that is not installed, or set by code out of sight.

One whose name says that it has weights is taken to save its input, which can give a warning.
"""

import ast

from autofix.analysis import guesses
from autofix.analysis.domain.frames import Args
from autofix.analysis.domain.graph import Node, SaveEvent
from autofix.analysis.domain.values import NONE, YES, External, Seq, Unknown, Value
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.tensors import tensors_of

_LAYER = "foreign layer"


def note_call(vm: Machine, node: ast.Call, callee: Value, args: Args, result: Unknown) -> None:
    if type(callee) is External:
        if vm.frame.in_constructor and guesses.makes_a_layer(callee.name):
            result.derived = {_LAYER: NONE}
    elif type(callee) is Unknown and callee.derived and args and not callee.pending:
        is_absent = "absent" in callee.derived and guesses.names_a_layer(_name(node.func))
        if (is_absent or _LAYER in callee.derived) and vm.frame.in_forward and result.grad:
            _save_input(vm, ast.unparse(node.func), args[0], result)


def _name(callee: ast.expr) -> str:
    return callee.attr if isinstance(callee, ast.Attribute) else ""


def _save_input(vm: Machine, name: str, value: Value, result: Unknown) -> None:
    node = Node(list(result.nodes))
    result.nodes = (node,)
    for guard, tensor in tensors_of(vm, value) if type(value) is not Seq else ():
        place = vm.site, vm.frame, vm.operands, vm.loop.running
        event = SaveEvent(tensor, vm.paths.guard | guard, YES, name, "input", *place)
        event.doubt = f"`{name}` keeps its input, as most layers with weights do"
        vm.graph.save(node, event)
