"""The variables that a statement binds or alters, and those that it reads."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from autofix.portable.syntax.paths import bound_by, uses_of, variables
from autofix.portable.syntax.trees import (
    DEFINITIONS,
    FUNCTIONS,
    blocks,
    dotted,
    header,
    header_nodes,
    is_inert,
    spans,
)

_METADATA = frozenset(
    "shape size dim ndim numel dtype device is_cuda requires_grad new_zeros new_ones new_full "
    "new_tensor new_empty".split()
)
# Calls that use a model without being part of how it is set up.
_BESIDE_THE_POINT = re.compile(
    r"(?i)(^|_)(step|fit|save|log|print|plot|show|write|dump|evaluate|validate|test|summary)(_|$)"
    r"|^\w*train\w+|^\w+train"
)
_READ_NO_VALUE = ("len", "isinstance", "type")


class Read(NamedTuple):
    line: int
    name: str
    is_sure: bool
    """No test within the statement can skip it."""
    bound_on: int
    """The line that set the variable last, if that follows the write."""


class Import(NamedTuple):
    name: str
    module: str
    level: int

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]


def imports(tree: ast.AST) -> Iterator[Import]:
    for node in ast.walk(tree):
        for alias in node.names if isinstance(node, (ast.Import, ast.ImportFrom)) else ():
            module = (node.module or "") if isinstance(node, ast.ImportFrom) else alias.name
            yield Import(bound_by(alias), module, getattr(node, "level", 0))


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


def call_of(statement: ast.stmt) -> ast.Call | None:
    """The one that it makes for its effect."""
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return vars(statement)["value"] if is_call else None


def names_changed(statement: ast.stmt, modules: set[str]) -> set[str]:
    """The names that it binds, or whose objects it may alter. `modules` are foreign names."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    changed = set() if is_inert(statement) else variables(uses_of(*header(statement)).writes)
    if call := call_of(statement):
        callee = callee_name(call) or root_name(call)
        in_place = callee.endswith("_") or any(k.arg in ("out", "inplace") for k in call.keywords)
        starts_training = callee == "train" and bool(call.args or isinstance(call.func, ast.Name))
        if not _BESIDE_THE_POINT.search(callee) and not starts_training:
            changed |= {root_name(call)} - modules
            if in_place or root_name(call) not in modules:
                changed.update(map(root_name, (*call.args, *(k.value for k in call.keywords))))
    return changed - {""}


def names_written(statement: ast.stmt) -> Iterator[str]:
    """The target of an assignment, the receiver of an in-place method, or a call's arguments."""
    calls = (each for each in header_nodes(statement) if isinstance(each, ast.Call))
    handed = uses_of(*(first for each in calls for first in each.args[:1])).reads
    for root, *rest in uses_of(*header(statement)).alters or handed:
        yield str(rest[0] if root == "self" and rest else root)


def assignments(function: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """By the last name of each target, unless the value has the same."""
    pairs = [(n.targets[0], n.value) for n in ast.walk(function) if isinstance(n, ast.Assign)]
    for target, value in pairs:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            pairs += zip(reversed(target.elts), reversed(value.elts))
        elif dotted(target) and dotted(target).split(".")[-1] != dotted(value).split(".")[-1]:
            yield dotted(target).split(".")[-1], value


def names_read(statement: ast.stmt) -> set[str]:
    """A definition reads all that its body does, and any other statement only its header."""
    uses = uses_of(*([statement] if isinstance(statement, DEFINITIONS) else header(statement)))
    return variables(uses.reads | uses.alters)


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


def reads_after(body: list[ast.stmt], lines: Sequence[int], wanted: set[int]) -> Iterator[Read]:
    """Those that can follow one of the wanted lines."""

    def followers(block: list[ast.stmt]) -> Iterator[ast.stmt]:
        for position, statement in enumerate(block):
            if not isinstance(statement, DEFINITIONS) and spans(statement, lines, wanted):
                yield from (s for inner in blocks(statement) for s in followers(getattr(*inner)))
                yield from block[position + 1 :]
                return

    def reads(block: Iterator[ast.stmt], bound: dict[str, int]) -> Iterator[Read]:
        for statement in (each for each in block if not isinstance(each, DEFINITIONS)):
            line = lines[statement.lineno - 1]
            for path, is_sure in (each for part in header(statement) for each in value_reads(part)):
                name = path.partition(".")[0]
                yield Read(line, name, is_sure, bound.get(name, 0))
            bound.update(dict.fromkeys(names_bound(header_nodes(statement)), line))
            for inner in blocks(statement):
                yield from reads(getattr(*inner), dict(bound))
            if isinstance(statement, (ast.Return, ast.Raise)):
                return

    return reads(followers(body), {})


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
