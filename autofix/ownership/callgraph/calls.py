"""Calls of functions, classes and modules."""

import ast
from dataclasses import replace

from autofix.ownership import primitives
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph import containers, members, tensors
from autofix.ownership.callgraph.graph import ADMISSION, INPUT, RESULT, CallGraph
from autofix.ownership.callgraph.heap import ANY_KEY
from autofix.ownership.callgraph.meddling import MODES, SETTING_METHODS
from autofix.ownership.callgraph.members import BASE, IS_EXPOSED, attribute
from autofix.ownership.callgraph.things import (
    DATA,
    EVERY_MODULE,
    GLOBAL_HOOKS,
    HOOKS,
    NONE,
    NOTHING,
    UNKNOWN,
    Apply,
    Builtin,
    Class,
    Container,
    Enter,
    External,
    Flag,
    Function,
    Hook,
    Instance,
    Keep,
    Layer,
    Method,
    Partial,
    Site,
    Step,
    Target,
    Thing,
    Things,
    Unresolved,
    is_tensor,
)

Given = Arguments[Things]
# What they return behaves as their first argument.
_WRAPPERS = frozenset(
    """DataParallel DistributedDataParallel compile script weight_norm spectral_norm deepcopy
    convert_sync_batchnorm staticmethod classmethod property cached_property abstractmethod
    dataclass export ignore unused disable _overload_method once_differentiable custom_fwd
    custom_bwd final overload override""".split()
)
# Their results are such wrappers.
_DECORATOR_FACTORIES = frozenset("no_grad enable_grad inference_mode autocast wraps".split())
_SET_AN_ATTRIBUTE = ("object.__setattr__", "unittest.mock.patch.object")
_TRANSPARENT = External("staticmethod")
_OF_DATA = frozenset("argparse json yaml os time random re string sys glob pathlib open".split())
_WRAPPER_SOURCES = ("torch", "copy", "functools", "abc", "typing", "dataclasses", "")


class Call:
    """One call in the source. `site` is None where its callee is handed on rather than called."""

    def __init__(self, graph: CallGraph, node: ast.AST, site: Site | None) -> None:
        self.graph, self.heap, self.node, self.site = graph, graph.heap, node, site
        self._entered: set[Thing] = set()
        self._results: dict[tuple[Thing, int], tuple[Given, Things]] = {}
        """Modules may forward to each other, and would be entered along every path."""

    def of(self, callees: Things, given: Given) -> Things:
        found: set[Thing] = set()
        for each in callees:
            if each is not NONE and each not in self._entered:
                if (key := (each, id(given))) not in self._results:
                    self._entered.add(each)
                    self._results[key] = given, self._dispatch(each, given)
                    self._entered.discard(each)
                found |= self._results[key][1]
        return found

    def indirectly(self, callees: Things, given: Given) -> Things:
        other = Call(self.graph, self.node, None)
        other._entered = self._entered
        return other.of(callees, given)

    def method(self, receivers: Things, name: str, given: Given) -> Things:
        """A value of unknown type is taken for a tensor if the method is a tensor's."""
        found: set[Thing] = set()
        for each in receivers:
            is_opaque = each is UNKNOWN or each is DATA
            if is_opaque and name in HOOKS:
                self._register(UNKNOWN, name, given)
            elif each is UNKNOWN and name in SETTING_METHODS:
                containers.call_method(self.graph, self.node, self.site, each, name, given)
            elif (is_opaque or is_tensor(each)) and primitives.function(f"Tensor.{name}"):
                found |= tensors.call_method(self.graph, self.node, self.site, each, name, given)
                if self._is_patched(f"torch.Tensor.{name}"):
                    found |= self.graph.unresolved(self.site, given)
                homonyms = attribute(self.graph, {each}, name)
                found |= self.of({h for h in homonyms if self._is_homonym(h, given)}, given)
            elif is_opaque and name in containers.READING_METHODS | {"eval", "train"}:
                self.graph.link(self.site, Builtin(name, is_method=True))
                found |= {each, *(e for things in list(given)[1:] for e in things)}
                found |= self.of(attribute(self.graph, {each}, name) - {each}, given)
            else:
                found |= self._of_data(given) if each is DATA else NOTHING
                self.graph.escape({each} if is_tensor(each) else NOTHING)
                found |= self.of(attribute(self.graph, {each}, name), given)
        return found

    def _is_patched(self, name: str) -> bool:
        """The project assigns to this function, to how this layer is called or to its function."""
        owners = (name, "torch.nn.Module") if primitives.layer(name) else ()
        methods = (f"{owner}.{each}" for owner in owners for each in ("forward", "__call__"))
        patched = (key for key, _ in self.heap.items(members.PATCHED) if owners)
        functions = (each.removeprefix("torch.nn.functional.").replace("_", "") for each in patched)
        return name.rpartition(".")[2].lower().startswith(tuple(functions)) or any(
            self.heap.load(members.PATCHED, each) for each in (name, *methods)
        )

    def _is_homonym(self, thing: Thing, given: Given) -> bool:
        """A method of the project's, or a layer that is handed a tensor, as in `model.relu(x)`."""
        if isinstance(thing, Instance | Layer | Container):
            return any(each is UNKNOWN or is_tensor(each) for each in _union(list(given)))
        return isinstance(thing, Function) and self.graph.runs(thing.scope.file, thing.scope.node)

    def _dispatch(self, callee: Thing, given: Given) -> Things:
        match callee:
            case Function(scope, is_bound):
                if self.graph.admission(scope) == {UNKNOWN} and self._gets_a_model(callee, given):
                    self.heap.add((scope, ADMISSION), {DATA})  # It may hook or change the layers.
                return self.graph.enter(self.site, scope, given, int(is_bound))
            case Class():
                return self._construct(callee, given)
            case Instance() | Layer() | Container():
                return self._with_hooks(callee, given)
            case Partial():
                return self._partial(callee, given)
            case External(name):
                return self._external(name, given)
            case Method(receiver, name):
                return self._library_method(receiver, name, given)
        # No tensor, number or list can be called.
        return self.graph.unresolved(self.site, given) if callee is UNKNOWN else NOTHING

    def _gets_a_model(self, callee: Function, given: Given) -> bool:
        first = getattr(callee.scope.node, "args").args[: callee.is_bound]  # noqa: B009
        handed = _union([*given, *map(self.heap.load, first)])
        holders = filter(members.is_a_module, handed)
        return any(self._is_a_layer(e) for h in holders for e in members.descendants(self.graph, h))

    def _is_a_layer(self, thing: Thing) -> bool:
        """One of torch's that the write's file builds, or a module that it defines."""
        if isinstance(thing, Instance):
            return thing.scope.file in self.graph.extent.homes and "forward" in thing.scope.bindings
        file = self.graph.file_of.get(thing.node) if isinstance(thing, Layer) else None
        return file in self.graph.extent.homes

    def _of_data(self, given: Given) -> Things:
        """A function or a method that works on strings, numbers and the like."""
        if not all(map(_is_plain, given)):
            return self.graph.unresolved(self.site, given)
        self.graph.link(self.site, Keep())
        return {DATA} | (_union(list(given)) & {UNKNOWN})

    def _construct(self, kind: Class, given: Given) -> Things:
        instance = Instance(kind.scope)
        self.graph.link(self.site, Keep())
        if any(
            getattr(e, "name", "").endswith(MODES)
            for e in members.foreign_bases(self.graph, kind.scope)
        ):
            self.heap.store(members.PATCHED, f"torch.{ANY_KEY}", {UNKNOWN})
        constructors = attribute(self.graph, {instance}, "__init__")
        if not any(isinstance(each, Function) for each in constructors):
            # A dataclass, or a named tuple.
            fields = [n for e in members.ancestors(self.graph, kind.scope) for n in e.bindings]
            for name in fields if list(given) else ():
                self.heap.store(instance, name, _union(given.at(None, name) + given.positional))
                self.heap.store(instance, name, _union(given.spread))
            constructors |= attribute(self.graph, {instance}, "__post_init__") - {UNKNOWN}
        self.indirectly(constructors, given)
        return {instance, UNKNOWN} if "__new__" in kind.scope.bindings else {instance}

    def _with_hooks(self, module: Instance | Layer | Container, given: Given) -> Things:
        found = set(self._forward(module, given))
        blind = [EVERY_MODULE, *[UNKNOWN] * bool(self.heap.load((module, IS_EXPOSED)))]
        for name, is_before in HOOKS.items():
            for owner in (module, *blind):
                for hook in self.heap.load((owner, name)):
                    seen: Given = Arguments([{module}, {UNKNOWN}], spread=[found | {UNKNOWN}])
                    found |= self.indirectly({hook}, seen) - {NONE}
                    if self.site is not None:
                        is_certain = owner is not UNKNOWN
                        self.graph.hooks[self.site].add(Hook(_target(hook), is_before, is_certain))
        return found

    def _forward(self, module: Instance | Layer | Container, given: Given) -> Things:
        if isinstance(module, Instance):
            callees = attribute(self.graph, {module}, "__call__")
            return self.of(callees, given) if callees else NOTHING
        replaced = self.heap.exactly(module, "forward")
        sources = (name for name, _ in self.heap.items(members.NEW_FORWARDS))
        if any(each == ANY_KEY or members.fields(self.graph, module, each) for each in sources):
            replaced = members.fields(self.graph, module, "forward", is_method=True)
        return self.of({Method(module, "forward"), *replaced}, given)

    def _sequential(self, chain: Container, given: Given) -> Things:
        self.graph.link(self.site, Enter(chain), chain)
        self.heap.add((chain, INPUT), _union(given.at(0, INPUT)))
        self.graph.start(chain)
        found = self.heap.load((chain, RESULT))
        may_be_empty = all(isinstance(e, ast.Starred) for e in getattr(chain.node, "args", ()))
        return found | self.heap.load((chain, INPUT)) if may_be_empty else found

    def _partial(self, partial: Partial, given: Given) -> Things:
        stored = dict(self.heap.items(partial))
        callees = stored.pop("(callee", NOTHING)
        unnamed = [stored.pop(key) for key in (ANY_KEY, "(positional") if key in stored]
        keywords = {k: v | given.keywords.get(k, NOTHING) for k, v in stored.items()}
        merged = replace(
            given,
            keywords=given.keywords | keywords,
            spread_keywords=given.spread_keywords + unnamed,
        )
        if not partial.has_positional:
            return self.of(callees, merged)
        self.graph.link(self.site, Unresolved())
        spread = [*unnamed, *given.positional, *given.spread]
        return self.indirectly(callees, replace(merged, positional=[], spread=spread))

    def _external(self, name: str, given: Given) -> Things:
        graph, (family, _, last) = self.graph, name.rpartition(".")
        if self._is_patched(name):
            return graph.unresolved(self.site, given)
        first, root = _union(given.at(0, "module")), family.partition(".")[0]
        if last in _DECORATOR_FACTORIES and root in _WRAPPER_SOURCES:
            graph.link(self.site, Builtin("deepcopy"))
            return {_TRANSPARENT} | (NOTHING if last == "wraps" else first - {DATA})
        if last in _WRAPPERS and root in _WRAPPER_SOURCES:
            graph.link(self.site, Builtin("deepcopy") if last == "deepcopy" else Keep())
            for each in first if last.endswith("Parallel") else ():
                self.heap.store(each, "module", {each})
            return first if given.positional or given.spread else first | {_TRANSPARENT}
        if name == "functools.partial" and given.positional:
            return self._make_partial(given)
        if root == "torch" and last in GLOBAL_HOOKS:
            return self._register(EVERY_MODULE, GLOBAL_HOOKS[last], given)
        if name in _SET_AN_ATTRIBUTE and given.positional:
            for each in first:
                rest = given.without_first()
                containers.call_method(graph, self.node, self.site, each, "__setattr__", rest)
            return {UNKNOWN}
        is_a_method = last in ("__init__", "forward", *HOOKS, *SETTING_METHODS)
        if root == "torch" and is_a_method and given.positional:
            return self.of({Method(each, last) for each in first}, given.without_first())
        if layer := primitives.layer(name.removesuffix(".from_pretrained")):
            return tensors.build_layer(graph, self.node, self.site, layer, given)
        if (made := containers.call(graph, self.node, self.site, name, given)) is not None:
            return made
        if name in ("map", "filter") and given.positional:
            items = [members.iterated(graph, each) for each in given.positional[1:]]
            results = self.indirectly(first, Arguments(items, spread=given.spread))
            graph.link(self.site, Unresolved())
            return containers.holding(graph, self.node, results | _union(items))
        primitive = primitives.function(name)
        if primitive and (root != "numpy" or all(map(_is_plain, given))):
            return tensors.apply(graph, self.node, self.site, primitive, given)
        if name.partition(".")[0] in _OF_DATA:
            return self._of_data(given)
        return graph.unresolved(self.site, given)

    def _make_partial(self, given: Given) -> Things:
        bound = [*given.positional[1:], *given.spread]
        partial = Partial(self.node, bool(bound))
        self.graph.link(self.site, Keep())
        self.heap.store(partial, "(callee", given.positional[0])
        self.heap.store(partial, "(positional", _union(bound + given.spread_keywords))
        for name, things in given.keywords.items():
            self.heap.store(partial, name, things)
        return {partial}

    def _register(self, owner: object, name: str, given: Given) -> Things:
        self.graph.link(self.site, Keep())
        self.heap.add((owner, name), _union(given.at(0, "hook")))
        return {DATA}

    def _library_method(self, receiver: Thing, name: str, given: Given) -> Things:
        graph = self.graph
        if isinstance(receiver, Instance) and name.endswith(ANY_KEY):
            return self.of(members.methods_like(graph, receiver, name), given)
        if isinstance(receiver, Class):
            if name == "apply" and "setup_context" not in receiver.scope.bindings:
                # The context takes the place of `self`.
                forward = attribute(graph, {receiver}, "forward")
                graph.escape(attribute(graph, {receiver}, "backward"))
                scopes = [each.scope for each in forward if isinstance(each, Function)]
                for each in scopes:
                    for context in getattr(each.node, "args").args[:1]:  # noqa: B009
                        graph.bind(each, context.arg, context, {UNKNOWN})
                return _union([graph.enter(self.site, each, given, 1) for each in scopes])
            return self.method(_union(given.at(0)), name, given.without_first())
        if name in ("__call__", "forward"):
            return self._inherited_call(receiver, name, given)
        if name == "__init__" and isinstance(receiver, Instance):
            return self._initialise_bases(receiver, given)
        if name in HOOKS:
            return self._register(receiver, name, given)
        if name == "apply":
            modules = Arguments([members.descendants(graph, receiver)])
            self.indirectly(_union(given.at(0, "fn")), modules)
            graph.link(self.site, Keep())
            return {receiver}
        return containers.call_method(graph, self.node, self.site, receiver, name, given)

    def _inherited_call(self, receiver: Thing, name: str, given: Given) -> Things:
        graph = self.graph
        if isinstance(receiver, Layer):
            graph.flags[receiver.node] |= members.fields(graph, receiver, "inplace")
            target = Apply(receiver.primitive, built=receiver.node)
            graph.link(self.site, target, receiver.node)
            return tensors.result_of(graph, self.node, receiver.primitive, given)
        if isinstance(receiver, Container):
            return self._sequential(receiver, given) if receiver.kind == "Sequential" else NOTHING
        if not isinstance(receiver, Instance):
            return graph.unresolved(self.site, given)
        if name == "__call__":
            return self.of(attribute(graph, {receiver}, "forward"), given)
        if all(map(members.is_described, members.foreign_bases(graph, receiver.scope))):
            return self.of(self.heap.load((receiver, BASE)), given)
        return graph.unresolved(self.site, given)

    def _initialise_bases(self, instance: Instance, given: Given) -> Things:
        """A subclass of a layer or a container holds one of those."""
        self.graph.link(self.site, Keep())
        for base in members.foreign_bases(self.graph, instance.scope):
            name = base.name if isinstance(base, External) else ""
            if primitives.layer(name) or containers.kind_of(name):
                self.heap.add((instance, BASE), self.indirectly({base}, given))
            elif not members.is_described(base):
                self.graph.escape({instance, *_union(list(given))})
        return {NONE}


def run_sequential(graph: CallGraph, chain: Container) -> None:
    """Any member may get what any other returns."""
    inputs = graph.heap.load((chain, INPUT)) | graph.heap.load((chain, RESULT))
    for member in members.item(graph, {chain}):
        found = Call(graph, chain.node, Step(chain, member)).of({member}, Arguments([inputs]))
        graph.heap.add((chain, RESULT), found)


def _target(hook: Thing) -> Target:
    return Enter(hook.scope, int(hook.is_bound)) if isinstance(hook, Function) else Unresolved()


def _is_plain(things: Things) -> bool:
    return all(
        each in (DATA, NONE, UNKNOWN) or isinstance(each, Flag | External) or is_tensor(each)
        for each in things
    )


def _union(sets: list[Things]) -> Things:
    return set[Thing]().union(*sets)
