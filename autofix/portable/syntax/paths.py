"""Definitions and uses: what a piece of code reads and writes, as far as its text shows.

Tensors are kept in attributes and dicts too, so these are paths. `uses.py` derives the names that
the worker slices by. The prover needs more, which bindings reach each use on every path through a
function, and has `index/definitions.py` for that.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Tuple

from autofix.portable.syntax.trees import dotted, index_of

# A variable with its attributes and constant keys, or an object with one of its attributes.
Path = Tuple[object, ...]
GROWING_METHODS = ("append", "extend", "insert", "appendleft", "add", "update", "setdefault")
CHANGING_METHODS = (*GROWING_METHODS, "pop", "popleft", "clear", "remove", "sort", "reverse")
_REFERENCES = (ast.Name, ast.Attribute, ast.Subscript)


@dataclass
class Uses:
    reads: set[Path] = field(default_factory=set)
    writes: set[Path] = field(default_factory=set)
    replaces: set[Path] = field(default_factory=set)
    """Those of the writes that leave nothing of the old value."""
    counters: set[Path] = field(default_factory=set)
    """The variables of its `for` loops, which count neither as read nor as written."""

    @property
    def alters(self) -> set[Path]:
        """The writes that change an object, and do not just bind a variable."""
        return {each for each in self.writes if each[1:] or each not in self.replaces}


def uses_of(*nodes: ast.AST) -> Uses:
    uses = Uses()
    for node in nodes:
        _visit(node, uses, frozenset())
    return uses


def variables(paths: Iterable[Path]) -> set[str]:
    return {str(each[0]) for each in paths}


def overlap(first: Iterable[Path], second: set[Path]) -> bool:
    return any(one[: len(other)] == other[: len(one)] for one in first for other in second)


def bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _visit(node: ast.AST, uses: Uses, local: frozenset[object]) -> None:
    if loops := [node] if isinstance(node, ast.For) else getattr(node, "generators", ()):
        names = {n.id for each in loops for n in ast.walk(each.target) if type(n) is ast.Name}
        uses.counters.update((name,) for name in names if isinstance(node, ast.For))
        _visit(loops[0].iter, uses, local)
        local |= names
    # A definition, an import, a handler or a pattern.
    if name := getattr(node, "name", None) or getattr(node, "rest", None):
        uses.writes.add((bound_by(node) if isinstance(node, ast.alias) else name,))
    if isinstance(node, ast.AugAssign):
        uses.reads.update(_paths(node.target, local))
        uses.writes.update(_paths(node.target, local))
        children: Iterable[ast.AST] = [*_indices(node.target), node.value]
    elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        owner, name = node.func.value, node.func.attr
        if name in CHANGING_METHODS or (name.endswith("_") and not name.endswith("__")):
            is_function = isinstance(owner, ast.Attribute) and owner.attr in ("utils", "init")
            uses.writes.update(() if is_function else _paths(owner, local))
        children = [node.func if dotted(owner) == "self" else owner, *node.args, *node.keywords]
    elif isinstance(node, _REFERENCES):
        paths = list(_paths(node, local))
        (uses.reads if isinstance(node.ctx, ast.Load) else uses.writes).update(paths)
        if not isinstance(node.ctx, ast.Load) and paths and len(paths[0]) == len(_links(node)):
            uses.replaces.update(paths)
        children = _indices(node)
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        _visit(child, uses, local)


def _links(node: ast.expr) -> list[ast.expr]:
    """`a`, `a.b` and `a.b[c]`."""
    inner = _links(node.value) if isinstance(node, (ast.Attribute, ast.Subscript)) else []
    return [*inner, node]


def _indices(node: ast.expr) -> list[ast.expr]:
    root, *rest = _links(node)
    found = [each.slice for each in rest if isinstance(each, ast.Subscript)]
    return found if isinstance(root, ast.Name) else [root, *found]


def _paths(node: ast.expr, local: frozenset[object]) -> Iterator[Path]:
    root, *rest = _links(node)
    if isinstance(root, ast.Name) and root.id not in local:
        path: list[object] = [root.id]
        for link in rest:
            key = index_of(link) if isinstance(link, ast.Subscript) else None
            step = key.value if isinstance(key, ast.Constant) else getattr(link, "attr", None)
            if not isinstance(step, str):
                break
            path.append(step)
        yield tuple(path)
