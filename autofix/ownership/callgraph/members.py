"""Attributes and items."""

import ast
from collections.abc import Iterator

from autofix.index.scopes import FunctionNode, Scope, last_name
from autofix.ownership import primitives
from autofix.ownership.arguments import Arguments, parameters
from autofix.ownership.callgraph import names
from autofix.ownership.callgraph.graph import ANY_ITEM, CallGraph, Meddle
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.things import (
    CONSTANT,
    DATA,
    HOOKS,
    NONE,
    NOTHING,
    TENSOR,
    UNKNOWN,
    Class,
    Container,
    External,
    Flag,
    Function,
    Instance,
    Kind,
    Layer,
    Leaf,
    Method,
    Module,
    Super,
    Thing,
    Things,
    is_tensor,
)

# Keys that no attribute can have.
BASES, BASE, IS_EXPOSED, KEYS = "(bases", "(base", "(exposed", "(keys"
# The owner of what is stored on unknown values, and of whether any gradient has a graph.
UNKNOWN_STORES, SECOND_ORDER = "unknown stores", "second order"
SWAPPED = "swapped"
"""The modules that are stored on unknown values under computed names."""
NEW_FORWARDS = "new forwards"
"""Its keys are the members that an unknown module may take as its `forward`."""
# The owner of what is assigned to the names of packages, such as `torch.nn.ReLU.forward`.
PATCHED = "patched"

MODULE_METHODS = frozenset(
    """add_module apply buffers children eval forward get_submodule load_state_dict modules
    named_buffers named_children named_modules named_parameters parameters register_backward_hook
    register_buffer register_forward_hook register_forward_pre_hook register_full_backward_hook
    register_module register_parameter reset_parameters set_submodule state_dict train zero_grad
    __init__ __call__ __setattr__ append extend insert""".split()
).union(primitives.MOVES)
_PROPERTIES = ("property", "cached_property", "setter", "getter")


def attribute(graph: CallGraph, owners: Things, name: str) -> Things:
    """The name may be a pattern."""
    found: set[Thing] = set()
    for each in owners:
        found |= _attribute(graph, each, name)
    return found


def _attribute(graph: CallGraph, owner: Thing, name: str) -> Things:
    heap = graph.heap
    if name == "__dict__" and not isinstance(owner, External):
        graph.escape({owner} | _attribute(graph, owner, ANY_KEY))
        if isinstance(owner, Instance | Layer | Container):
            heap.store(owner, ANY_KEY, {UNKNOWN})  # Any attribute can be set through it.
        return {UNKNOWN}
    if name.startswith("register_") and name.endswith(ANY_KEY) and is_a_module(owner):
        return {UNKNOWN, *(Method(owner, each) for each in HOOKS)}
    match owner:
        case Kind.UNKNOWN:
            if name in HOOKS:
                return {Method(owner, name)}
            is_data = name in primitives.DESCRIPTIONS
            return {DATA} if is_data else {UNKNOWN, *heap.load(UNKNOWN, name)}
        case Module(path):
            return heap.derived((path, ".", name), lambda: names.member(graph, owner, name))
        case External(dotted):
            return {owner if name == "__dict__" else External(f"{dotted}.{name}")}
        case Instance(scope):
            return heap.derived((scope, ".", name), lambda: _of_instance(graph, owner, name))
        case Class(scope):
            return _bound(graph, _inherited(graph, scope, name), owner, name)
        case Super(scope, receiver):
            found = (_of_base(graph, each, name) for each in _next_bases(graph, scope, receiver))
            return _bound(graph, set[Thing]().union(*found), receiver, name)
        case Layer() | Container():
            return _of_library_object(graph, owner, name)
        case Flag():
            return {DATA}
    if is_tensor(owner):
        return _of_tensor(graph, owner, name)
    if owner is DATA:
        return {DATA, *heap.load(DATA, name)}
    return NOTHING if owner is NONE else {UNKNOWN}


def _of_tensor(graph: CallGraph, tensor: Thing, name: str) -> Things:
    if name in primitives.DESCRIPTIONS:
        return {DATA}
    if name == "grad":
        graph.inspected.add(tensor)
        return {CONSTANT, *graph.heap.load(SECOND_ORDER)}
    if name in primitives.VIEW_ATTRIBUTES:
        return {CONSTANT if name == "data" else tensor}
    return {UNKNOWN}


def _of_library_object(graph: CallGraph, owner: Layer | Container, name: str) -> Things:
    found = fields(graph, owner, name, name in MODULE_METHODS)
    if isinstance(owner, Container):
        named = graph.heap.load(owner, "[" + name)
        types = [tuple] if owner.kind == "tuple" else [list, dict]
        is_method = name in MODULE_METHODS or any(hasattr(each, name) for each in types)
        return found | ({Method(owner, name)} if is_method else named)
    if name in MODULE_METHODS:
        return found | {Method(owner, name)}
    return found | ({TENSOR} if name in ("weight", "bias") else {UNKNOWN})


def _of_instance(graph: CallGraph, instance: Instance, name: str) -> Things:
    is_method = name in MODULE_METHODS or any(
        isinstance(node, FunctionNode)
        for scope in ancestors(graph, instance.scope)
        for node in scope.bindings.get(name, ())
    )
    found = fields(graph, instance, name, is_method)
    if not is_method or "__getattribute__" in instance.scope.bindings:
        found |= _intercepted(graph, instance, ("__getattr__", "__getattribute__"), [{DATA}])
    if name in ("_modules", "_parameters", "_buffers"):
        return {instance}  # Its items are its attributes.
    if name == "__class__":
        return {Class(instance.scope)}
    if name.endswith(ANY_KEY):
        return found | {Method(instance, name)}
    return found | _bound(graph, _inherited(graph, instance.scope, name), instance, name)


def _intercepted(
    graph: CallGraph, instance: Instance, names: tuple[str, ...], given: list[Things]
) -> Things:
    """Run the class's own methods for getting or setting any attribute."""
    scopes = [
        e for e in ancestors(graph, instance.scope) if not e.bindings.keys().isdisjoint(names)
    ]
    own = {each for scope in scopes for name in names for each in graph.member(scope, name)}
    bound = _bound(graph, own, instance, "")
    methods = (each.scope for each in bound if isinstance(each, Function))
    results = (graph.enter(None, each, Arguments(given), 1) for each in methods)
    return set[Thing]().union(*results, bound & {UNKNOWN})


def methods_like(graph: CallGraph, instance: Instance, pattern: str) -> Things:
    """A lookup by a computed name stands for these until it is called."""
    names = (each for scope in ancestors(graph, instance.scope) for each in scope.bindings)
    matching = {each for each in names if each.startswith(pattern[:-1]) and "__" not in each}
    return set[Thing]().union(*(_of_instance(graph, instance, each) for each in matching))


def fields(graph: CallGraph, owner: Thing, name: str, is_method: bool = False) -> set[Thing]:
    """A method is replaced only under its own name, and not under a computed one."""
    heap = graph.heap
    found = set(heap.exactly(owner, name) if is_method else heap.load(owner, name))
    if not heap.load((owner, IS_EXPOSED)):
        return found
    held = found | item(graph, {each for each in found if isinstance(each, Container)})
    if any(isinstance(each, Instance | Layer) for each in held):
        if heap.task.rank == 0 and isinstance(owner, Instance) and name.isidentifier():
            flags = (graph.flags[each.node] for each in found if isinstance(each, Layer))
            is_in_place = any(each - {NONE} for each in flags)
            graph.start(Meddle(name, owner.scope if is_in_place else None), 1)
        found |= heap.load(SWAPPED)
    return found.union(heap.load(UNKNOWN_STORES, name))


def is_a_module(thing: Thing) -> bool:
    """Or a container, which may hold some."""
    return isinstance(thing, Instance | Layer | Container)


def _is_a_layer(thing: Thing) -> bool:
    return isinstance(thing, Instance | Layer) or getattr(thing, "kind", "") == "Sequential"


def _inherited(graph: CallGraph, scope: Scope, name: str) -> Things:
    """What a class has under a name, or else its bases without source."""
    found: set[Thing] = set()
    pending, seen = [scope], {scope}
    while pending:
        kind = pending.pop()
        found |= graph.member(kind, name)
        if not any(_has_value(kind, each) for each in kind.bindings.get(name, ())):
            for base in graph.heap.load((kind, BASES)):
                if not isinstance(base, Class):
                    found.add(Method(base, name))
                elif base.scope not in seen:
                    seen.add(base.scope)
                    pending.append(base.scope)
    return found


def _has_value(scope: Scope, binding: ast.AST) -> bool:
    statement = scope.file.parents[binding]
    return not isinstance(statement, ast.AnnAssign) or statement.value is not None


def _of_base(graph: CallGraph, base: Thing, name: str) -> Things:
    return _inherited(graph, base.scope, name) if isinstance(base, Class) else {Method(base, name)}


def ancestors(graph: CallGraph, scope: Scope) -> list[Scope]:
    """The class and its bases with source."""
    found = [scope]
    for each in found:
        bases = graph.heap.load((each, BASES))
        found += [b.scope for b in bases if isinstance(b, Class) and b.scope not in found]
    return found


def foreign_bases(graph: CallGraph, scope: Scope) -> Things:
    bases = (graph.heap.load((each, BASES)) for each in ancestors(graph, scope))
    return {each for found in bases for each in found if not isinstance(each, Class)}


def is_described(base: Thing) -> bool:
    """A base without source that calls no method of its subclass but `forward`."""
    name = base.name if isinstance(base, External) else ""
    return name.startswith(("torch.nn.", "abc.", "typing.Generic")) or name == "object"


def _next_bases(graph: CallGraph, scope: Scope, receiver: Instance | Class) -> Iterator[Thing]:
    """With several bases, the next class in line can be a sibling."""
    yield from graph.heap.load((scope, BASES))
    for heir in ancestors(graph, receiver.scope):
        bases = graph.heap.load((heir, BASES))
        if heir is not scope and len(bases) > 1 and scope in ancestors(graph, heir):
            others = (each for each in bases if isinstance(each, Class))
            yield from bases - {b for b in others if scope in ancestors(graph, b.scope)}


def _bound(graph: CallGraph, members: Things, receiver: Instance | Class, name: str) -> Things:
    found: set[Thing] = set()
    for each in members:
        if isinstance(each, Function) and not each.is_bound:
            found |= _bound_function(graph, each, receiver)
        elif isinstance(each, Method) and each.name == name:
            found |= _of_foreign_base(graph, each.receiver, receiver, name)
        else:
            found.add(each)
    return found


def _bound_function(graph: CallGraph, function: Function, receiver: Instance | Class) -> Things:
    scope = function.scope
    decorators = set(map(last_name, getattr(scope.node, "decorator_list", ())))
    if "classmethod" in decorators:
        receiver = Class(receiver.scope)
    elif "staticmethod" in decorators or isinstance(receiver, Class):
        return {function}
    if isinstance(scope.node, FunctionNode):
        for first in parameters(scope.node.args)[:1]:
            if first is scope.node.args.vararg:
                graph.heap.store(Container(first, "tuple"), "[0", {receiver})
            else:
                graph.bind(scope, first.arg, first, {receiver})
    if decorators.isdisjoint(_PROPERTIES):
        return {Function(scope, True)}
    return graph.enter(None, scope, Arguments(spread=[{UNKNOWN}]), 1)


def _of_foreign_base(graph: CallGraph, base: Thing, owner: Instance | Class, name: str) -> Things:
    if base == External("torch.autograd.Function") and name == "apply":
        return {Method(Class(owner.scope), name)}
    if is_described(base) and name in MODULE_METHODS:
        has_it = name == "__init__" or (isinstance(base, External) and "torch" in base.name)
        return {Method(owner, name)} if has_it else NOTHING
    if name == "training":
        return {DATA}
    if not is_described(base) and (name in MODULE_METHODS or name in ("__getitem__", "__iter__")):
        return {Method(owner, name)}
    is_layer = isinstance(base, External) and primitives.layer(base.name) is not None
    if is_layer and name in ("weight", "bias"):
        return {TENSOR}
    if is_layer or not is_described(base):
        graph.missing.add((owner, name))
    return graph.heap.exactly(owner, name)


def set_attribute(graph: CallGraph, owners: Things, name: str, things: Things, at: ast.AST) -> None:
    if name == "__class__":
        name, things = "forward", {UNKNOWN}
    for owner in owners:
        if isinstance(owner, Instance | Layer | Container | Module):
            graph.heap.store(owner, name, things)
            if isinstance(owner, Instance):
                _intercepted(graph, owner, ("__setattr__",), [{DATA}, things])
            # A module that is assigned to a `Sequential` joins it.
            modules = {each for each in things if each is UNKNOWN or is_a_module(each)}
            for chain in {owner, *graph.heap.load((owner, BASE))} if modules else ():
                if isinstance(chain, Container):
                    set_item(graph, {chain}, "[" + name, modules, at)
        elif isinstance(owner, Class):
            graph.heap.store(owner.scope, name, things)
        elif isinstance(owner, External):
            graph.escape(things)
            graph.heap.store(PATCHED, f"{owner.name}.{name}", things)
        elif owner is not NONE:
            graph.escape(things)
            if not name.endswith(ANY_KEY) or owner is DATA:
                graph.heap.store(DATA if owner is DATA else UNKNOWN_STORES, name, things)
            elif name == ANY_KEY:
                graph.heap.add(SWAPPED, set(filter(_is_a_layer, things)))


def item(graph: CallGraph, owners: Things, key: str = ANY_ITEM) -> Things:
    found: set[Thing] = set()
    for owner in owners:
        if isinstance(owner, Container):
            found |= graph.heap.load(owner, key)
        elif isinstance(owner, Instance):
            found |= _item_of_instance(graph, owner, key)
        elif isinstance(owner, External):  # A member of a namespace, or a generic type.
            found.add(External(f"{owner.name}.{primitives.ANY}"))
        elif isinstance(owner, Leaf):
            found.add(TENSOR)
        elif is_tensor(owner) or owner is DATA or isinstance(owner, Class):
            found.add(owner)
        elif owner is not NONE:
            found.add(UNKNOWN)
    return found


def _item_of_instance(graph: CallGraph, instance: Instance, key: str) -> Things:
    found = set(item(graph, graph.heap.load((instance, BASE)), key))
    found |= graph.heap.load(instance, key[1:])
    for name in ("__getitem__", "__iter__", "__next__"):
        for method in attribute(graph, {instance}, name):
            if isinstance(method, Function):
                result = graph.enter(None, method.scope, Arguments(spread=[{UNKNOWN}]), 1)
                iterators = {each for each in result if isinstance(each, Instance)}
                inner = item(graph, result - iterators) | (
                    {UNKNOWN} if iterators - {instance} else set()
                )
                found |= inner if name == "__iter__" else result
            elif not isinstance(method, Method) or not is_described(method.receiver):
                found.add(UNKNOWN)
    return found


def iterated(graph: CallGraph, owners: Things) -> Things:
    dicts = {each for each in owners if isinstance(each, Container) and each.kind == "dict"}
    keys = (graph.heap.load(each, KEYS) | {DATA} for each in dicts)
    return set(item(graph, owners - dicts)).union(*keys)


def set_item(graph: CallGraph, owners: Things, key: str, things: Things, at: ast.AST) -> None:
    for owner in owners:
        if isinstance(owner, Container):
            graph.heap.store(owner, key, things)
            graph.changes[owner].add(at)
        elif isinstance(owner, Instance):
            set_item(graph, graph.heap.load((owner, BASE)), key, things, at)
            graph.heap.store(owner, key[1:], things)
            for method in attribute(graph, {owner}, "__setitem__"):
                if isinstance(method, Function):
                    graph.enter(None, method.scope, Arguments([{UNKNOWN}, things]), 1)
        elif not is_tensor(owner):
            graph.escape(things)


def children(graph: CallGraph, owner: Thing) -> Things:
    """The modules that it holds itself. A plain list of modules counts, which does no harm."""
    cells = [things for _, things in graph.heap.items(owner)] + [graph.heap.load((owner, BASE))]
    held = (each for things in cells for each in things)
    return {e for e in held if e is UNKNOWN or is_a_module(e)}


def descendants(graph: CallGraph, owner: Thing) -> Things:
    found, pending = {owner}, [owner]
    while pending:
        more = children(graph, pending.pop()) - found
        found |= more
        pending += more - {UNKNOWN}
    return found
