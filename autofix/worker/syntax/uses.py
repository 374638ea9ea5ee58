"""Definitions and uses: the variables that a statement binds, and those that it reads."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import lru_cache

from autofix.worker.syntax.trees import DEFINITIONS, FUNCTIONS, dotted, header_nodes

_METADATA = frozenset(
    "shape size dim ndim numel dtype device is_cuda requires_grad new_zeros new_ones new_full "
    "new_tensor new_empty".split()
)
_READ_NO_VALUE = ("len", "isinstance", "type")


def targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """Those of an assignment, with tuples unpacked."""
    pending = list(statement.targets) if isinstance(statement, ast.Assign) else []
    if isinstance(statement, ast.AnnAssign) and statement.value:
        pending = [statement.target]
    for target in pending:
        if isinstance(target, (ast.Tuple, ast.List)):
            pending += target.elts
        else:
            yield target.value if isinstance(target, ast.Starred) else target


def names_bound(nodes: Iterator[ast.AST]) -> set[str]:
    return {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}


def names_read(statement: ast.stmt) -> set[str]:
    """A definition reads all that its body does, and any other statement only its header."""
    nodes = ast.walk(statement) if isinstance(statement, DEFINITIONS) else header_nodes(statement)
    updates = isinstance(statement, ast.AugAssign)
    names = (each for each in nodes if isinstance(each, ast.Name))
    return {each.id for each in names if updates or isinstance(each.ctx, ast.Load)}


def value_reads(node: ast.AST, is_sure: bool = True) -> Iterator[tuple[str, bool]]:
    """The variables and attributes whose elements it may use, as opposed to their shapes.

    Each comes with whether it is sure to be read, since no test within the node can skip it.
    """
    if isinstance(node, ast.AugAssign) and dotted(node.target):
        yield dotted(node.target), is_sure
    if isinstance(getattr(node, "ctx", None), ast.Load) and (path := dotted(node)):
        if _METADATA.isdisjoint(path.split(".")[1:]):
            yield path, is_sure
    elif not _reads_no_value(node):
        for position, child in enumerate(ast.iter_child_nodes(node)):
            may_skip = isinstance(node, ast.IfExp) and position > 0
            may_skip |= isinstance(node, ast.BoolOp) and position > 1
            yield from value_reads(child, is_sure and not may_skip)


def values_read(node: ast.AST) -> list[str]:
    return sorted({path for path, _ in value_reads(node)} - {"self"})


def _reads_no_value(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        return dotted(node.func) in _READ_NO_VALUE or callee_name(node).endswith("_like")
    is_identity = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Is, ast.IsNot))
    return is_identity or (isinstance(node, ast.Attribute) and node.attr in _METADATA)


def callee_name(call: ast.Call) -> str:
    """The last name of what is called, if it has one."""
    name: str = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
    return name


def root_name(node: ast.AST) -> str:
    """The variable at the start of a chain of attributes, subscripts and calls."""
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def parameters(scope: ast.AST) -> set[str]:
    arguments = ast.walk(scope.args) if isinstance(scope, FUNCTIONS) else ()
    return {each.arg for each in arguments if isinstance(each, ast.arg)}


@lru_cache(maxsize=64)
def local_variables(scope: ast.AST) -> dict[str, int]:
    """The line that first binds each. A script has none: its functions may share its variables."""
    lines: dict[str, int] = {}
    pending: list[ast.AST] = list(scope.body) if isinstance(scope, FUNCTIONS) else []
    for node in pending:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            lines[node.id] = min(lines.get(node.id, node.lineno), node.lineno)
        elif not isinstance(node, (ast.comprehension, ast.Lambda, *DEFINITIONS)):
            pending += ast.iter_child_nodes(node)
    return lines
