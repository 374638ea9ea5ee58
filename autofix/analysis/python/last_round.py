"""Tests that single out a loop's last round, such as `i < len(self.layers) - 1`.

A sample of a loop's rounds would leave them open, and let the activation between two layers
pass for the output of the last.
"""

import ast
from functools import lru_cache

from autofix.analysis.guesses import SETTINGS_NAMES
from autofix.index.facts import Facts

_IN_ANY_BOUND = {"self", "len", "size", "shape", *SETTINGS_NAMES}
_HOLDS_IN_THE_LAST = {ast.Lt: False, ast.NotEq: False, ast.Eq: True, ast.GtE: True}


@lru_cache(maxsize=256)
def tests_of(loop: ast.For, function: ast.AST | None) -> dict[ast.AST, bool]:
    """Each such test in the loop, with its outcome in the last round."""
    counter = loop.target.elts[0] if isinstance(loop.target, ast.Tuple) else loop.target
    source = loop.iter.func if isinstance(loop.iter, ast.Call) else None
    if not isinstance(counter, ast.Name) or getattr(source, "id", "") not in ("range", "enumerate"):
        return {}
    assignments = (each for each in getattr(function, "body", ()) if type(each) is ast.Assign)
    values = {getattr(each.targets[0], "id", None): each.value for each in assignments}

    def spelt_out(bound: ast.expr) -> ast.expr:
        """As in `last = len(sizes) - 1`."""
        value = values.get(bound.id) if type(bound) is ast.Name else None
        return value if type(value) is ast.BinOp and type(value.op) is ast.Sub else bound

    return {
        node: _HOLDS_IN_THE_LAST[type(node.ops[0])]
        for node in ast.walk(loop)
        if type(node) is ast.Compare
        and len(node.ops) == 1
        and type(node.ops[0]) in _HOLDS_IN_THE_LAST
        and _is_near_the_end(node.left, spelt_out(node.comparators[0]), counter.id, loop.iter)
    }


def _is_near_the_end(left: ast.expr, bound: ast.expr, counter: str, source: ast.expr) -> bool:
    """The bound is one short of some count, or is computed from what the loop goes through."""
    if getattr(left, "id", "") == counter:
        shared = Facts([bound]).identifiers & Facts([source]).identifiers
        return _beside_one(bound, ast.Sub) is not None or bool(shared - _IN_ANY_BOUND)
    is_next = getattr(_beside_one(left, ast.Add), "id", "") == counter
    return is_next and not isinstance(bound, ast.Constant)


def _beside_one(node: ast.expr, operator: type[ast.operator]) -> ast.expr | None:
    """The `n` of `n - 1`."""
    if isinstance(node, ast.BinOp) and type(node.op) is operator:
        return node.left if getattr(node.right, "value", None) == 1 else None
    return None
