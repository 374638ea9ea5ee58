"""Tests that a training loop asks twice, such as `step % delay == 0`.

Taken for independent, they would let one iteration backpropagate the loss of another.
"""

import ast
from collections.abc import Iterator

from autofix.analysis.machine import Machine

_PURE = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare)


def agreed(vm: Machine, test: ast.expr, outcome: int) -> int:
    """The outcome that the same test had on the same values, earlier in this iteration."""
    operands = list(_operands(test))
    if not isinstance(test, _PURE) or not all(map(_is_dotted, operands)):
        return outcome
    key = vm.frame, vm.loop.running, ast.dump(test), *map(vm.eval, operands)
    return vm.paths.settle(vm.loop.asked.setdefault(key, outcome))


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, _PURE):
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
        yield node


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)
