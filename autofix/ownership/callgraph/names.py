"""Variables and imports. A module's statements run when a name that they bind is needed."""

import ast
import builtins
import os

from autofix.index.scopes import File
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.things import (
    DATA,
    NOTHING,
    UNKNOWN,
    External,
    Module,
    Thing,
    Things,
)

# Modules behind `import *` that are read for one name. Past that, it may be anything.
MAX_STARRED = 24


def variable(graph: CallGraph, file: File, use: ast.Name) -> Things:
    scope = file.scope_of(use)
    owner = scope.owner_of(use.id)
    outer = _global(graph, file, use.id) if owner is file.module or owner.is_class else NOTHING
    if owner.is_class:
        graph.member(owner, use.id)
    if owner is not scope.frame:
        return outer or graph.heap.load(owner, use.id)
    if use.id not in owner.bindings:
        return outer
    found = NOTHING
    for each in graph.index.definitions(file, use):
        found = found | graph.heap.load(each) if found else graph.heap.load(each)
    # `size = size` in a class body reads the global.
    return found | outer if owner.is_class and use.id in file.module.bindings else found


def _global(graph: CallGraph, file: File, name: str) -> Things:
    return graph.heap.derived((file, name), lambda: _look_up(graph, file, name))


def _look_up(graph: CallGraph, file: File, name: str) -> Things:
    homes, is_cut_short = _homes_of(graph, file.path, name)
    if not homes and (not is_cut_short or hasattr(builtins, name)):
        return {DATA if name.startswith("__") else External(name)}
    graph.imported.update((each, name) for each in homes if each is not file)
    return set[Thing]([UNKNOWN] * is_cut_short).union(*(_value(graph, e, name) for e in homes))


def member(graph: CallGraph, module: Module, name: str) -> Things:
    """The name may be a pattern, which is followed only within the code that is taken to run."""
    found = set(graph.heap.load(module, name))
    if name.endswith(ANY_KEY):
        graph.escape({module})
        return found | {UNKNOWN}
    homes, is_cut_short = _homes_of(graph, module.path, name)
    found.update([UNKNOWN] * is_cut_short)
    graph.imported.update((each, name) for each in homes)
    if inner := graph.index.imports.submodule(module.path, name):
        found.add(Module(inner))
    return (
        found.union(*(_value(graph, each, name) for each in homes)) if found or homes else {UNKNOWN}
    )


def _value(graph: CallGraph, file: File, name: str) -> Things:
    found = {*graph.member(file.module, name), *graph.heap.load(Module(file.path), name)}
    inner = (each for each in file.module.bindings[name] if file.scope_of(each) is not file.module)
    if not all(graph.runs(file, each) for each in inner):
        found.add(UNKNOWN)  # A function that may not be read assigns it.
    return found


def _homes_of(graph: CallGraph, path: str, name: str) -> tuple[list[File], bool]:
    """The files that bind a module's name, and whether there may be others."""
    if (path, name) not in graph.homes_of:
        seen: set[str] = set()
        homes, is_cut_short = _homes(graph, path, name, seen), len(seen) > MAX_STARRED
        if is_cut_short:  # The code in question must not lose a caller.
            running = dict.fromkeys(graph.extent.statements.values())
            homes += [each for each in running if _defines(each, name)]
        graph.homes_of[path, name] = homes, is_cut_short
    return graph.homes_of[path, name]


def _defines(file: File, name: str) -> bool:
    return any(not isinstance(each, ast.alias) for each in file.module.bindings.get(name, ()))


def _homes(graph: CallGraph, path: str, name: str, seen: set[str]) -> list[File]:
    """The module itself, and those that it imports `*` from."""
    index = graph.index
    if path in seen or len(seen) > MAX_STARRED or (seen and not index.may_provide(path, name)):
        return []
    if os.path.isdir(path) or (file := index.file(path)) is None:
        return []
    seen.add(path)
    # Most files import `torch` for themselves, and get it from their neighbours too.
    if name in file.module.bindings and _is_final(file, name):
        return [file]
    sources = (imported(graph, file, each.module or "", each.level) for each in file.star_imports)
    inner = (_homes(graph, each.path, name, seen) for each in sources if isinstance(each, Module))
    return [file] * (name in file.module.bindings) + [each for files in inner for each in files]


def _is_final(file: File, name: str) -> bool:
    """No `import *` follows its binding."""
    last = max((each.lineno for each in file.star_imports), default=0)
    bindings = file.module.bindings[name]
    return all(isinstance(e, ast.alias) or getattr(e, "lineno", 0) > last for e in bindings)


def imported(graph: CallGraph, file: File, name: str, level: int = 0) -> Module | External:
    path = graph.index.imports.resolve(file.path, name, level)
    return Module(path) if path else External(name or "?")
