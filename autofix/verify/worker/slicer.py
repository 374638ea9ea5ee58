"""Cut a script, and the functions that drive its training, down to what a hazard needs."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import Union

from autofix.verify.worker.instrument import RUNTIME, blocks, header_lines
from autofix.verify.worker.syntax import DEFINITIONS, parsed_like, words

_ALWAYS_KEPT = (
    ast.Global,
    ast.Nonlocal,
    ast.Break,
    ast.Continue,
    ast.Return,
    ast.Import,
    ast.ImportFrom,
)
# Calls that use a model without being part of how it is set up.
_BESIDE_THE_POINT = re.compile(
    r"(?i)(^|_)(step|fit|save|log|print|plot|show|write|dump|evaluate|validate|test|summary)(_|$)"
    r"|^\w*train\w+|^\w+train"
)
_SETS_A_MODE = ("set_default_dtype", "set_grad_enabled")
Body = Union[ast.Module, ast.FunctionDef, ast.AsyncFunctionDef]


def statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Every statement of one scope, the compound ones before their parts."""
    for statement in body:
        yield statement
        if not isinstance(statement, DEFINITIONS):
            for owner, name in blocks(statement):
                yield from statements(getattr(owner, name))


def _own_nodes(statement: ast.stmt) -> Iterator[ast.AST]:
    """Without the statements within it, unless it is a definition."""
    if isinstance(statement, DEFINITIONS):
        yield from ast.walk(statement)
        return
    for child in ast.iter_child_nodes(statement):
        if not isinstance(child, ast.stmt) and not isinstance(getattr(child, "body", 0), list):
            yield from ast.walk(child)


def reads(statement: ast.stmt) -> set[str]:
    names = (node for node in _own_nodes(statement) if isinstance(node, ast.Name))
    updates = isinstance(statement, ast.AugAssign)
    return {node.id for node in names if updates or isinstance(node.ctx, ast.Load)}


def _root(node: ast.AST) -> str:
    while isinstance(node, (ast.Attribute, ast.Subscript, ast.Call)):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _changes(statement: ast.stmt, modules: set[str]) -> set[str]:
    """The names that a statement binds, or whose objects it may alter."""
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    stored = (n for n in _own_nodes(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
    changed = {_root(node) for node in stored}
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call):
        callee = call.func.attr if isinstance(call.func, ast.Attribute) else _root(call)
        in_place = callee.endswith("_") or any(k.arg in ("out", "inplace") for k in call.keywords)
        starts_training = callee == "train" and bool(call.args or isinstance(call.func, ast.Name))
        if not _BESIDE_THE_POINT.search(callee) and not starts_training:
            changed |= {_root(call)} - modules
            if in_place or _root(call) not in modules:
                changed |= {_root(each) for each in (*call.args, *(k.value for k in call.keywords))}
    return changed - {""}


def needed_lines(scope: Body, lines: list[int], anchors: set[int], modules: set[str]) -> set[int]:
    """The first lines of the statements that the anchors depend on. `modules` are foreign names."""
    every = list(statements(scope.body))

    def holds(statement: ast.stmt, wanted: set[int]) -> bool:
        return not wanted.isdisjoint(lines[statement.lineno - 1 : statement.end_lineno])

    anchored = [s for s in every if not isinstance(s, DEFINITIONS) and holds(s, anchors)]
    simple = [s for s in anchored if isinstance(s, (ast.For, ast.While)) or not any(blocks(s))]
    end = max((each.end_lineno or 0 for each in simple), default=0)
    returns = [each for each in every if isinstance(each, ast.Return)]
    candidates = [s for s in every if s.lineno <= end or isinstance(s, DEFINITIONS) or returns]
    modes = [
        s for s in candidates if isinstance(s, ast.Expr) and words(s).intersection(_SETS_A_MODE)
    ]
    # A loop that runs no backward pass is not capped, so it needs its own way out.
    endless = [s for s in anchored if isinstance(s, ast.While) and "backward" not in words(s)]
    exits = [s for loop in endless for s in statements(loop.body) if isinstance(s, ast.Break)]
    kept = {*anchored, *returns, *modes, *exits}
    changes = {each: _changes(each, modules) for each in candidates}
    while True:
        inner = {lines[each.lineno - 1] for each in kept}
        kept |= {s for s in every if not isinstance(s, DEFINITIONS) and holds(s, inner)}
        needed = set().union(*map(reads, kept))
        more = {s for s in candidates if s not in kept and not needed.isdisjoint(changes[s])}
        if not more:
            return {lines[each.lineno - 1] for each in kept}
        kept |= more


def cut(scope: Body, lines: list[int], kept: set[int], anchors: set[int]) -> None:
    """Drop the other statements, and report at the end what those after the anchors would read."""
    anchored = [
        s for s in statements(scope.body) if any(lines[n - 1] in anchors for n in header_lines(s))
    ]
    first = min((each.lineno for each in anchored), default=0)
    later: set[str] = set()

    def pruned(body: list[ast.stmt]) -> list[ast.stmt]:
        remaining = []
        for statement in body:
            is_import = isinstance(statement, (ast.Import, ast.ImportFrom))
            if is_import and isinstance(scope, ast.Module):
                continue  # Looked up on first use.
            if lines[statement.lineno - 1] in kept or isinstance(statement, _ALWAYS_KEPT):
                remaining.append(statement)
                for owner, name in (
                    [] if isinstance(statement, DEFINITIONS) else list(blocks(statement))
                ):
                    setattr(owner, name, pruned(getattr(owner, name)))
            elif statement.lineno > first and not isinstance(statement, DEFINITIONS):
                later.update(*map(reads, statements([statement])))
        return remaining or [ast.copy_location(ast.Pass(), body[0])]

    body = pruned(scope.body)
    report = parsed_like(f"{RUNTIME}.observe({tuple(sorted(later))!r}, locals())", body[-1])
    whole = ast.copy_location(ast.Try(body, [], [], [report]), body[0])
    whole.end_lineno = body[-1].end_lineno
    scope.body = [whole]
