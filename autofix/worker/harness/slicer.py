"""Cut a script, and the functions that drive its training, down to what a hazard needs."""

from __future__ import annotations

import ast
import builtins
import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Union

from autofix.portable.syntax.paths import uses_of, variables
from autofix.portable.syntax.trees import (
    DEFINITIONS,
    RUNTIME,
    blocks,
    dotted,
    filled,
    is_inert,
    spans,
    statements,
    words,
)
from autofix.portable.syntax.uses import (
    call_of,
    names_bound,
    names_changed,
    names_read,
    value_reads,
)
from autofix.worker.harness.optional import OPTIONAL

_ALWAYS_KEPT = (
    ast.Global,
    ast.Nonlocal,
    ast.Break,
    ast.Continue,
    ast.Return,
    ast.Import,
    ast.ImportFrom,
)
_STORES = re.compile(r"(?i)(^|[._])(save|dump|write|log|plot|show|sleep)")
_BUILTINS = frozenset(vars(builtins)) - {"input", "filter", "id", "max", "min", "sum"}
_SETS_A_MODE = ("set_default_dtype", "set_grad_enabled")
_MAX_DEPTH = 5
Body = Union[ast.Module, ast.FunctionDef, ast.AsyncFunctionDef]


def needed_lines(scope: Body, lines: list[int], anchors: set[int], modules: set[str]) -> set[int]:
    """The first lines of the statements that the anchors depend on. `modules` are foreign names."""
    every = list(statements(scope.body))

    anchored = [s for s in every if not isinstance(s, DEFINITIONS) and spans(s, lines, anchors)]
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
    changes = {each: names_changed(each, modules) for each in candidates}
    reads = lru_cache(maxsize=None)(names_read)
    while True:
        inner = {lines[each.lineno - 1] for each in kept}
        kept |= {s for s in every if not isinstance(s, DEFINITIONS) and spans(s, lines, inner)}
        needed = set().union(*map(reads, kept))
        more = {s for s in candidates if s not in kept and not needed.isdisjoint(changes[s])}
        if not more:
            return {lines[each.lineno - 1] for each in kept}
        kept |= more


def optional_lines(scope: Body, lines: list[int], kept: set[int], modules: set[str]) -> set[int]:
    """The other statements that use what the kept ones touch, and those that they need."""
    every = list(statements(scope.body))
    changes = {each: names_changed(each, modules) for each in every}
    used = {each: names_read(each) - modules - _BUILTINS for each in every}
    needed = [each for each in every if lines[each.lineno - 1] in kept]
    live = set().union(*(changes[s] | used[s] for s in needed if not isinstance(s, DEFINITIONS)))
    found: set[ast.stmt] = set()
    while True:
        more = {s for s in every if s not in found and not live.isdisjoint(used[s] | changes[s])}
        more |= {s for s in every if s not in found and not found.isdisjoint(statements([s]))}
        if not more:
            return {lines[each.lineno - 1] for each in found} - kept
        found |= more
        live.update(
            *(changes[s] | (set() if isinstance(s, DEFINITIONS) else used[s]) for s in more)
        )


def unsafe_lines(scope: Body, lines: list[int], kept: set[int], heavy: set[str]) -> set[int]:
    """Those that store or plot, or that need a package which may be slow or reach outside."""
    found, heavy = set(), set(heavy)
    for statement in statements(scope.body):
        if lines[statement.lineno - 1] not in kept:
            call = call_of(statement)
            stores = call and _STORES.search(dotted(call.func))
            if stores or not heavy.isdisjoint(names_read(statement)):
                found.add(lines[statement.lineno - 1])
                heavy |= (
                    set() if isinstance(statement, ast.Expr) else names_changed(statement, set())
                )
    return found


def results_of(scope: Body, lines: list[int], first_write: int) -> set[str]:
    """The variables that a script fills from the write on, and then leaves for others to read."""
    last_store: dict[str, int] = {}
    last_read: dict[str, float] = {}
    loop_end = 0
    for statement in statements(scope.body):
        if isinstance(statement, (ast.For, ast.While)):
            loop_end = max(loop_end, statement.end_lineno or 0)
        is_simple = not any(blocks(statement)) and not is_inert(statement)
        filled = variables(uses_of(statement).writes) if is_simple else set()
        # A function may read it at any time, and a loop in its next round.
        until = math.inf if isinstance(statement, DEFINITIONS) else max(statement.lineno, loop_end)
        for name in names_read(statement) - filled:
            last_read[name] = max(until, last_read.get(name, 0))
        if lines[max(statement.end_lineno or 0, loop_end) - 1] >= first_write:
            last_store.update(dict.fromkeys(filled, statement.lineno))
    return {name for name, line in last_store.items() if last_read.get(name, 0) < line} - {"_"}


@dataclass
class Slice:
    """By their first lines, the statements that stay."""

    kept: set[int]
    optional: set[int]
    unsafe: set[int]
    results: set[str]


def cut(path: str, scope: Body, lines: list[int], how: Slice) -> None:
    """Drop the other statements, and report the results and any model at the end."""

    def pruned(body: list[ast.stmt], is_whole: bool = False, depth: int = 0) -> list[ast.stmt]:
        remaining = []
        for statement in body:
            line = lines[statement.lineno - 1]
            is_definition = isinstance(statement, DEFINITIONS)
            if isinstance(scope, ast.Module) and line not in how.kept and is_definition:
                continue  # Looked up on first use.
            if isinstance(scope, ast.Module) and isinstance(
                statement, (ast.Import, ast.ImportFrom)
            ):
                continue
            is_kept = (
                (is_whole and line not in how.unsafe)
                or line in how.kept
                or is_definition
                or isinstance(statement, _ALWAYS_KEPT)
            )
            if is_kept or line in how.optional:
                names = _values_read(statement)
                # An `elif` nests as deeply as any block, and Python allows twenty.
                is_kept |= depth > _MAX_DEPTH and line not in how.unsafe and any(blocks(statement))
                for owner, name in [] if is_definition else list(blocks(statement)):
                    # Its handlers run only if all that they guard does.
                    is_guarded = name == "body" and not is_kept and hasattr(owner, "handlers")
                    inner = pruned(getattr(owner, name), is_whole or is_guarded, depth + 1)
                    setattr(owner, name, inner)
                wrapped = _optional(statement, (path, line), names, line not in how.unsafe)
                remaining.append(statement if is_kept else wrapped)
        return remaining or [ast.copy_location(ast.Pass(), body[0])]

    body = pruned(scope.body)
    report = filled(f"{RUNTIME}.observe({tuple(sorted(how.results))!r}, locals())", _start(body[0]))
    whole = ast.copy_location(ast.Try(body, [], [], [report]), body[0])
    whole.end_lineno = body[-1].end_lineno
    scope.body = [whole]


def _values_read(statement: ast.stmt) -> tuple[str, ...]:
    """Without those that it sets first, which a loop's variable is."""
    own = names_bound(ast.walk(statement)) if any(blocks(statement)) else set()
    return tuple(sorted({path.partition(".")[0] for path, _ in value_reads(statement)} - own))


def _optional(
    statement: ast.stmt, place: tuple[str, int], names: tuple[str, ...], is_safe: bool
) -> ast.stmt:
    binds = isinstance(statement, (ast.Assign, ast.AnnAssign))
    header = f"with {OPTIONAL}.optional({place!r}, {names!r}, {binds}, locals()):"
    wrapper: Any = filled(f"{header}\n {OPTIONAL}.enter({place!r}, {is_safe})", _start(statement))
    wrapper.end_lineno = statement.end_lineno
    wrapper.body.append(statement)
    return wrapper  # type: ignore[no-any-return]


def _start(statement: ast.stmt) -> ast.stmt:
    """Its first line as a position. Whatever lines a statement of ours spans count as run."""
    start = ast.copy_location(ast.Pass(), statement)
    start.end_lineno, start.end_col_offset = start.lineno, start.col_offset
    return start
