"""The builtins and methods that make, fill and walk containers and modules."""

import ast

from autofix.index.project import known_prefix
from autofix.ownership import primitives
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph import members
from autofix.ownership.callgraph.graph import ANY_ITEM, CallGraph, item_key
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.meddling import SETTING_METHODS
from autofix.ownership.callgraph.members import BASE, KEYS, item, iterated
from autofix.ownership.callgraph.things import (
    CONSTANT,
    DATA,
    NONE,
    TENSOR,
    UNKNOWN,
    Builtin,
    Class,
    Container,
    Instance,
    Keep,
    Site,
    Thing,
    Things,
)

Given = Arguments[Things]
READING_METHODS = frozenset("items keys get".split())
_LISTS = frozenset("list tuple set sorted reversed iter ModuleList ParameterList deque".split())
_DICTS = frozenset("dict OrderedDict ModuleDict ParameterDict".split())
_SOURCES = ("", "torch", "collections")


def kind_of(dotted: str) -> str | None:
    """Of the container that a class without source makes."""
    family, _, name = dotted.rpartition(".")
    if family.partition(".")[0] not in _SOURCES:
        return None
    if name == "Sequential":
        return name
    return "list" if name in _LISTS else "dict" if name in _DICTS else None


def holding(graph: CallGraph, node: ast.AST, things: Things, part: object = None) -> Things:
    container = Container(node, "list", part)
    graph.heap.store(container, ANY_ITEM, things)
    return {container}


def tuple_of(graph: CallGraph, node: ast.AST, items: list[Things], part: object = None) -> Things:
    container = Container(node, "tuple", part)
    for position, things in enumerate(items):
        graph.heap.store(container, item_key(position), things)
    return {container}


def call(
    graph: CallGraph, node: ast.AST, site: Site | None, name: str, given: Given
) -> Things | None:
    """None if it is no such function."""
    every = set[Thing]().union(*given)
    if kind := kind_of(name):
        found: Things = {_build(graph, Container(node, kind), given)}
    elif name in ("zip", "enumerate") and not given.spread:
        items = [iterated(graph, each) for each in given.positional]
        row = items if name == "zip" else [{DATA}, *items[:1]]
        found = holding(graph, node, tuple_of(graph, node, row))
    elif name == "zip":
        found = holding(graph, node, holding(graph, node, iterated(graph, every), "row"))
    elif name in ("next", "min", "max", "sum"):
        found = iterated(graph, every) | (every if len(list(given)) > 1 else {DATA})
    elif name == "type":
        found = {Class(each.scope) if isinstance(each, Instance) else UNKNOWN for each in every}
    else:
        return None
    graph.escape(given.keywords.get("key", set()))
    graph.link(site, Builtin("list" if kind else name))
    return found


def _build(graph: CallGraph, container: Container, given: Given) -> Container:
    heap, sources = graph.heap, set[Thing]().union(*given.positional, *given.spread)
    if container.kind == "Sequential":
        graph.sequentials.add(container)
        dicts = {each for each in sources if isinstance(each, Container) and each.kind == "dict"}
        heap.store(container, ANY_ITEM, (sources - dicts) | item(graph, dicts))
    else:
        update(graph, container, sources)
    for name, things in given.keywords.items():
        heap.store(container, item_key(name), things)
    heap.store(container, ANY_ITEM, set[Thing]().union(*given.spread_keywords))
    return container


def update(graph: CallGraph, container: Container, sources: Things) -> None:
    """Copy items, under their keys where a dict gets those of a dict."""
    for source in sources:
        is_dict = isinstance(source, Container) and source.kind == "dict"
        if container.kind != "dict":
            graph.heap.store(container, ANY_ITEM, iterated(graph, {source}))
        elif is_dict:
            for key, things in graph.heap.items(source):
                graph.heap.store(container, key, things)
        else:
            pairs = iterated(graph, {source})
            graph.heap.store(container, KEYS, item(graph, pairs, item_key(0)))
            graph.heap.store(container, ANY_ITEM, item(graph, pairs, item_key(1)))


def call_method(
    graph: CallGraph, node: ast.AST, site: Site | None, receiver: Thing, name: str, given: Given
) -> Things:
    if (found := _of_module(graph, node, receiver, name, given)) is not None:
        graph.link(site, Keep())
        return found
    if isinstance(receiver, Container):
        graph.link(site, Builtin(name, is_method=True))
        return _of_container(graph, node, receiver, name, given)
    bases = graph.heap.load((receiver, BASE))
    if isinstance(receiver, Instance) and bases:
        return set[Thing]().union(*(call_method(graph, node, site, b, name, given) for b in bases))
    return graph.unresolved(site, given)


def _of_module(
    graph: CallGraph, node: ast.AST, module: Thing, name: str, given: Given
) -> Things | None:
    if name in primitives.MOVES or name in ("train", "eval"):
        return {module}
    if name in (*SETTING_METHODS, "register_buffer", "register_parameter"):
        arguments = getattr(node, "args", None)
        # The class may be named, and the module come first.
        is_bound = len(arguments or ()) != len(given.positional) + 1
        key = computed_name(arguments[0 if is_bound else 1]) if arguments else ANY_KEY
        owners = {module}
        if name == "set_submodule":
            owners, key = {*members.descendants(graph, module)}, key.rpartition(".")[2]
        things = set[Thing]().union(*given.without_first())
        members.set_attribute(graph, owners, key, things - {DATA} or things, node)
        return {NONE}
    if name in ("zero_grad", "load_state_dict", "reset_parameters") or "backward_hook" in name:
        graph.escape(set[Thing]().union(*given))
        return {DATA}
    if name == "get_submodule":
        return members.descendants(graph, module)
    if name == "state_dict":
        result = Container(node, "dict")
        graph.heap.store(result, ANY_ITEM, {CONSTANT})
        return {result}
    match name.removeprefix("named_"):
        case "parameters" | "buffers":
            found: Things = {TENSOR}
        case "children":
            found = members.children(graph, module)
        case "modules":
            found = members.descendants(graph, module)
        case _:
            return None
    is_named = name.startswith("named_")
    return holding(graph, node, tuple_of(graph, node, [{DATA}, found]) if is_named else found)


def _of_container(
    graph: CallGraph, node: ast.AST, container: Container, name: str, given: Given
) -> Things:
    every, values = set[Thing]().union(*given), item(graph, {container})
    keys = graph.heap.load(container, KEYS) | {DATA}
    if name in ("get", "pop", "setdefault") and container.kind == "dict":
        arguments = getattr(node, "args", None)
        key = "[" + computed_name(arguments[0]) if arguments else ANY_ITEM
        default = set[Thing]().union(*given.without_first())
        if name == "setdefault":
            members.set_item(graph, {container}, key, default, node)
        return item(graph, {container}, key) | default | {NONE}
    if name in ("keys", "values"):
        return holding(graph, node, keys if name == "keys" else values)
    if name == "items":
        return holding(graph, node, tuple_of(graph, node, [keys, values]))
    if name in ("copy", "index", "count"):
        return {container, DATA}
    graph.changes[container].add(node)
    if name in ("extend", "update"):
        _build(graph, container, given) if name == "update" else update(graph, container, every)
    elif name == "append":
        graph.heap.store(container, ANY_ITEM, every)
    else:  # The items may move.
        graph.heap.store(container, ANY_ITEM, values | set[Thing]().union(*given.without_first()))
    return values if name.startswith("pop") else {container}


def computed_name(node: ast.expr) -> str:
    """A key, or a pattern for those that the expression can give."""
    if isinstance(node, ast.Constant):
        return item_key(node.value)[1:]
    return known_prefix(node).replace(ANY_KEY, "") + ANY_KEY
