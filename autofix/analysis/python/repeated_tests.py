"""Tests that a training loop asks twice, such as `step % delay == 0`.

Taken for independent, they would let one iteration backpropagate the loss of another.
"""

import ast
from collections.abc import Iterator
from functools import lru_cache

from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.execution.machine import Machine

_PURE = (ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare)


def agreed(vm: Machine, test: ast.expr, outcome: int) -> int:
    """The outcome that the same test had on the same values, earlier in this iteration."""
    operands = _named_operands(test) if isinstance(test, _PURE) else None
    if operands is None:
        return outcome
    key = vm.frame, vm.loop.running, unparsed(test), *map(vm.eval, operands)
    return vm.paths.settle(vm.loop.asked.setdefault(key, outcome))


@lru_cache(maxsize=1024)
def _named_operands(test: ast.expr) -> tuple[ast.expr, ...] | None:
    operands = tuple(_operands(test))
    return operands if all(map(_is_dotted, operands)) else None


def _operands(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, _PURE):
        for child in ast.iter_child_nodes(node):
            yield from _operands(child)
    elif isinstance(node, ast.expr) and not isinstance(node, ast.Constant):
        yield node


def _is_dotted(node: ast.expr) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)
