"""Run the tasks of the analysis to their fixed point."""

import ast

from autofix.index.project import Index
from autofix.index.scopes import File, FunctionNode, Scope, last_name
from autofix.index.users import nearest_first
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph import meddling, members
from autofix.ownership.callgraph.calls import Call, run_sequential
from autofix.ownership.callgraph.evaluation import Evaluation
from autofix.ownership.callgraph.extent import Extent
from autofix.ownership.callgraph.graph import (
    ADMISSION,
    ANY_ITEM,
    RESULT,
    CallGraph,
    Escape,
    Expose,
    Meddle,
    TopLevel,
)
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.members import BASE, IS_EXPOSED, attribute
from autofix.ownership.callgraph.things import (
    DATA,
    EVERY_MODULE,
    GLOBAL_HOOKS,
    UNKNOWN,
    Class,
    Container,
    Function,
    Instance,
    Layer,
    Method,
    Module,
    Partial,
    Thing,
)
from autofix.portable.syntax.trees import DEFINITIONS

# Lines of functions outside the extent that are read: for the write's file, and for its users.
# A call of any other function is unresolved, unless it is handed a model or may change one.
MAX_LINES = (1000, 300)
# The work for one graph.
MAX_LOADS = 300_000


def unresolved(index: Index, homes: list[File]) -> CallGraph:
    """The graph in which any call may do anything."""
    return CallGraph(index, Extent(homes), _run)


def solve(index: Index, extent: Extent, is_retry: bool = False) -> CallGraph | None:
    """None if it is too much work. A retry reads fewer callees."""
    lines = [MAX_LINES[1], 0] if is_retry else list(MAX_LINES)
    graph, functions, homes = CallGraph(index, extent, _run), [], extent.homes
    for statement, file in extent.statements.items():
        if not isinstance(statement, ast.Import | ast.ImportFrom):
            graph.start(TopLevel(file, statement), int(file not in homes))
    for file in dict.fromkeys(extent.statements.values()):
        for scope in file.scopes.values():
            if (scope.is_function or scope.is_class) and graph.runs(file, scope.node):
                graph.start(scope, int(file not in homes))
                functions += [scope] * scope.is_function
    for file, node in extent.meddlers:
        _run_blindly(graph, file, node)
    graph.start(Meddle(meddling.PATCHES), 1)
    for name in extent.unread_hooks:
        cell = (EVERY_MODULE, GLOBAL_HOOKS[name]) if name in GLOBAL_HOOKS else (UNKNOWN, name)
        graph.heap.add(cell, {UNKNOWN})
    graph.escape({Module(each.path) for each in extent.open})
    while True:
        if not graph.heap.settle(MAX_LOADS):
            return None
        if graph.wanted:
            _admit(graph, lines)
        elif not (_call_uncalled(graph, functions) or _fill_missing(graph)):
            return graph


def _admit(graph: CallGraph, lines: list[int]) -> None:
    """What the write's own file calls goes first."""
    rank = min(graph.wanted.values())
    chosen = {each: _lines(each.node) for each, own in graph.wanted.items() if own == rank}
    for each in sorted(
        chosen, key=lambda each: (len(chosen[each]), each.file.path, chosen[each].start)
    ):
        del graph.wanted[each]
        lines[rank] -= len(chosen[each])
        is_read = lines[rank] >= 0 or graph.may_meddle(each)
        graph.heap.add((each, ADMISSION), {DATA if is_read else UNKNOWN})


def _lines(node: ast.AST) -> range:
    return range(getattr(node, "lineno", 0), getattr(node, "end_lineno", 0) + 1)


def _run(graph: CallGraph, task: object) -> None:
    match task:
        case TopLevel(file, node):
            Evaluation(graph, file).statement(node)
        case Scope() if task.is_class:
            _bind_methods(graph, task)
        case Scope():
            Evaluation(graph, task.file).function(task)
        case Container():
            run_sequential(graph, task)
        case Escape(thing):
            _escape(graph, thing)
        case Expose(thing):
            _expose(graph, thing)
        case Meddle():
            _meddle(graph, task)


def _meddle(graph: CallGraph, task: Meddle) -> None:
    paths = meddling.meddling_in(graph.index).files_changing(task.name, bool(task.in_place_of))
    nearest = nearest_first(graph.extent.homes[0].path, paths)[: meddling.MAX_FILES]
    for file in filter(None, map(graph.index.file, nearest)):
        for node in meddling.changes(file, task.name, bool(task.in_place_of)):
            if not graph.runs(file, node):
                nodes = ast.walk(file.statement_of(node))
                graph.named.update(e for e in nodes if getattr(e, "attr", None) == task.name)
                _run_blindly(graph, file, node)
    if task.in_place_of:
        _run_own_callers(graph, Instance(task.in_place_of), task.name)
    if len(paths) > len(nearest) and task.name != meddling.PATCHES:
        graph.escape(graph.heap.load(UNKNOWN, task.name))
        graph.heap.store(members.UNKNOWN_STORES, task.name, {UNKNOWN})


def _run_own_callers(graph: CallGraph, instance: Instance, layer: str) -> None:
    """The methods outside the extent that name a layer, such as those of a base."""
    for kind in members.ancestors(graph, instance.scope):
        nodes = () if graph.runs(kind.file, kind.node) else kind.file.attributes.get(layer, ())
        for each in (e for node in nodes for e in kind.file.scope_of(node).outwards()):
            if each.parent is kind and each.name not in ("__init__", "forward"):
                graph.heap.add((each, ADMISSION), {DATA})
                graph.start(each, 1)
                graph.escape(attribute(graph, {instance}, each.name))


def _run_blindly(graph: CallGraph, file: File, node: ast.AST) -> None:
    """The functions around a node, as unknown callers would, or else its statement."""
    functions = [each for each in file.scope_of(node).outwards() if each.is_function]
    for each in functions:
        graph.heap.add((each, ADMISSION), {DATA})
        graph.start(each, 1)
        graph.enter_blindly(each, int(_takes_self(each) and graph.runs(file, each.node)))
    if not functions and not isinstance(statement := file.top_level(node), DEFINITIONS):
        graph.start(TopLevel(file, statement), 1)


def _methods(graph: CallGraph, kind: Scope) -> set[str]:
    """The names of those in the extent."""
    scopes = (each for each in members.ancestors(graph, kind) if graph.runs(each.file, each.node))
    pairs = (pair for each in scopes for pair in each.bindings.items())
    return {name for name, nodes in pairs if isinstance(nodes[0], FunctionNode)}


def _bind_methods(graph: CallGraph, kind: Scope) -> None:
    """Any method may run on an instance. A base without source may call any that is public."""
    is_known = all(map(members.is_described, members.foreign_bases(graph, kind)))
    for each in attribute(graph, {Instance(kind)}, "forward"):
        if isinstance(each, Function):
            graph.admission(each.scope)  # That of a base may call this class's methods.
    for name in _methods(graph, kind):
        methods = attribute(graph, {Instance(kind)}, name)
        is_special = name.startswith("__") and name not in ("__init__", "__call__")
        if is_special or not (is_known or name.startswith("_")):
            graph.escape({each for each in methods if isinstance(each, Function)})


def _escape(graph: CallGraph, thing: Thing) -> None:
    heap = graph.heap
    match thing:
        case Function(scope, is_bound):
            graph.enter_blindly(scope, int(is_bound))
            # An inner function may call what it has captured.
            is_inner = scope.parent is not None and scope.parent.is_function
            is_callback = not graph.extent.is_library and graph.may_meddle(scope)
            if is_inner or is_callback or graph.runs(scope.file, scope.node):
                graph.admission(scope)
                graph.escape(heap.load(scope, RESULT))
        case Class(scope):
            graph.escape({Instance(scope), *attribute(graph, {Instance(scope)}, "__init__")})
        case Instance(scope):
            graph.expose({thing})
            if not graph.runs(scope.file, scope.node):  # Its methods are not read.
                graph.escape(heap.load(thing, ANY_KEY))
            graph.escape(attribute(graph, {thing}, "__call__") | heap.load((thing, BASE)))
        case Method(Instance() as module, "__call__"):
            graph.escape(attribute(graph, {module}, "forward"))
        case Method(Instance() as instance, name):
            if name.endswith(ANY_KEY):
                graph.escape(members.methods_like(graph, instance, name))
        case Method(receiver, _):
            graph.escape({receiver})
        case Layer(node):
            graph.open.add(node)
            graph.expose({thing})
        case Container(kind="Sequential"):
            graph.expose({thing})
            graph.escape(Call(graph, thing.node, None).of({thing}, Arguments([{UNKNOWN}])))
        case Container(kind=kind):
            graph.escape(heap.load(thing, ANY_KEY))
            if kind != "tuple":
                heap.store(thing, ANY_ITEM, {UNKNOWN})
                graph.changes[thing].add(ast.Pass())
        case Partial():
            graph.escape(heap.load(thing, ANY_KEY))
        case Module(path) if path.endswith((".py", ".ipynb")) and (file := graph.index.file(path)):
            _escape_globals(graph, file)


def _escape_globals(graph: CallGraph, module: File) -> None:
    """Its own, and those that it imports."""
    passed_on = graph.extent.passed_on
    found = [*((module, name) for name in module.module.bindings), *passed_on.get(module, ())]
    for file, name in found:
        bindings = file.module.bindings.get(name, ())
        own = (e for e in bindings if not isinstance(e, ast.alias) and e not in graph.extent.hidden)
        if any(graph.runs(file, each) for each in own):
            graph.escape(graph.heap.load(file.module, name))
        if file is not module:
            originals = {name, *(each.name for each in bindings if isinstance(each, ast.alias))}
            found += [e for e in passed_on.get(file, ()) if e[1] in originals and e not in found]


def _expose(graph: CallGraph, thing: Thing) -> None:
    if not isinstance(thing, Instance | Layer | Container):
        return
    graph.heap.add((thing, IS_EXPOSED), {DATA})
    graph.expose(graph.heap.load((thing, BASE)))
    for name, things in graph.heap.items(thing):
        graph.expose(things)
        callables = {e for e in things if isinstance(e, Instance | Layer | Container | Function)}
        if name.isidentifier():
            graph.heap.store(UNKNOWN, name, callables)
    for name in _methods(graph, thing.scope) if isinstance(thing, Instance) else ():
        if name not in ("__init__", "__call__", "forward"):
            methods = attribute(graph, {thing}, name)
            graph.heap.store(UNKNOWN, name, {e for e in methods if isinstance(e, Function)})


def _call_uncalled(graph: CallGraph, functions: list[Scope]) -> bool:
    """What nobody is seen to call is called from outside. The outermost go first."""
    left = [e for e in functions if not graph.callers.get(e) and e not in graph.open]
    constructors = [each for each in left if each.name == "__init__"]
    for each in constructors or left:
        graph.enter_blindly(each, int(_takes_self(each)))
    chains = (
        set() if left else {e for e in graph.sequentials - graph.escaped if _is_unused(graph, e)}
    )
    graph.escape(chains)
    return bool(left or chains)


def _is_unused(graph: CallGraph, chain: Container) -> bool:
    """Nobody calls it, nor takes its layers out to call them."""
    layers = (each for each in members.item(graph, {chain}) if isinstance(each, Layer))
    return not graph.callers.get(chain) and any(not graph.callers.get(e.node) for e in layers)


def _takes_self(function: Scope) -> bool:
    decorators = map(last_name, getattr(function.node, "decorator_list", ()))
    return bool(function.parent and function.parent.is_class) and "staticmethod" not in decorators


def _fill_missing(graph: CallGraph) -> bool:
    empty = [each for each in graph.missing if not graph.heap.load(*each)]
    for owner, name in empty:
        graph.heap.store(owner, name, {UNKNOWN})
    return bool(empty)
