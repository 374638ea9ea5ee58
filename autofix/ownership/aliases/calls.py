"""What a call does to memory, for each of the things that it may resolve to."""

import ast
from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from autofix.index.scopes import FunctionNode, Scope, is_unpacked, last_name
from autofix.ownership.aliases.machine import Machine, Trust
from autofix.ownership.aliases.state import (
    HELD,
    OVERLAPPING,
    PIECES,
    PLAIN,
    Escape,
    Memories,
    Storage,
    Value,
    joined,
)
from autofix.ownership.aliases.summaries import Summary
from autofix.ownership.arguments import Arguments
from autofix.ownership.callgraph.graph import INPUT
from autofix.ownership.callgraph.things import (
    NONE,
    Apply,
    Body,
    Builtin,
    Enter,
    Hook,
    Keep,
    Site,
    Target,
    Unresolved,
)
from autofix.ownership.primitives import MOVES, Primitive

_SELF = Value(frozenset({HELD}))
_SPLITS = ("chunk", "split", "unbind", "tensor_split", "split_with_sizes")
_OVERLAP = "unfold as_strided expand expand_as broadcast_to broadcast_tensors meshgrid".split()
_ADDS = ("append", "appendleft", "insert", "setdefault", "add")


@dataclass(frozen=True)
class Invocation:
    site: Site
    node: ast.AST
    receiver: Value
    """What stands before the dot, or else the callee."""
    given: Arguments[Value]


class Calls(Machine):
    @abstractmethod
    def summary_of(self, body: Body) -> Summary | None: ...

    def invoke(self, call: Invocation) -> Value:
        """`begin` has been called for the site."""
        targets = sorted(self.graph.targets.get(call.site) or [Unresolved()], key=_order)
        if len(targets) == 1:
            return self._run(targets[0], call)
        results: list[Value] = []
        self.either(*(partial(self._collect, results, each, call) for each in targets))
        return joined(results)

    def run_hooks(self, call: Invocation, result: Value | None) -> Value:
        """Those before the call if there is no result yet. What they return replaces it."""
        found = PLAIN
        for hook in self._hooks_at(call.site, before=result is None):
            found |= self._hook(hook, call, result)
        return found

    def is_input_seen_afterwards(self, site: Site) -> bool:
        """A forward hook is handed the arguments as the callee has left them."""
        return any(_may_use_inputs(each.target) for each in self._hooks_at(site, before=False))

    def _hooks_at(self, site: Site, before: bool) -> list[Hook]:
        is_lenient = self.context.trust is Trust.EVERYTHING
        hooks = (each for each in self.graph.hooks.get(site, ()) if each.is_before == before)
        counted = (each for each in hooks if each.is_certain or not is_lenient)
        return sorted(counted, key=lambda each: _order(each.target))

    def _hook(self, hook: Hook, call: Invocation, result: Value | None) -> Value:
        every = joined(call.given).flat()
        inputs = self.container(call.site, every.memory, "hook")
        given = Arguments([_SELF, inputs], spread=[result] if result else [])
        target, before = hook.target, set(self.state.escaped)
        found = self._run(target, replace(call, given=given))
        if _may_use_inputs(target):
            self.read(inputs, call.node)
        for each in self.state.escaped.keys() - before:
            self.state.escaped[each] = self.event("hook", call.node)
        return found

    def _collect(self, results: list[Value], target: Target, call: Invocation) -> None:
        results.append(self._run(target, call))

    def _run(self, target: Target, call: Invocation) -> Value:
        match target:
            case Apply(primitive) if primitive.is_computed and self.context.trust >= Trust.CALLEES:
                pass
            case Apply():
                return self._apply(target, call)
            case Builtin(name, is_method):
                return self._method(name, call) if is_method else self._builtin(name, call)
            case Enter(body) if summary := self.summary_of(body):
                return self._instantiate(summary, bound(target, call.given, _SELF), call)
            case Keep() if getattr(getattr(call.node, "func", None), "attr", "") in MOVES:
                self._hand_out(replace(call, receiver=PLAIN), self.event("kept", call.node))
                return call.receiver  # It is a module, which `to` gives back.
            case Keep():
                return self._hand_out(call, self.event("kept", call.node))
        if self.context.trust >= Trust.CALLEES and not self._is_called_for_effect(call.node):
            return self.new(call.site)
        reached = self.state.reach(joined(call.given).memory)
        found = self._hand_out(call, self.event("unresolved", call.node))
        self.write(reached, call.node)
        return found

    def _is_called_for_effect(self, node: ast.AST) -> bool:
        is_statement = isinstance(self.file.parents.get(node), ast.Expr)
        return is_statement and self.context.trust is not Trust.EVERYTHING

    def _hand_out(self, call: Invocation, event: Escape) -> Value:
        for each in (call.receiver, *call.given):
            self.escape(each, event)
        return self.held(call.site, event)

    def _instantiate(self, summary: Summary, given: dict[object, Value], call: Invocation) -> Value:
        state = self.state
        inside = {name: state.reach(state.contents(each.memory)) for name, each in given.items()}

        parts = summary.parts

        def here(memory: Memories) -> Memories:
            found: set[Storage] = set()
            for each in memory:
                if each.role == "argument":
                    found |= given.get(each.origin, _SELF).memory
                elif each.role == "inside":
                    found |= inside.get(each.origin, _SELF.memory)
                elif each.role == "special":
                    found.add(each)
                else:
                    root = each._replace(piece=None)
                    found.add(Storage(call.site, parts.get(root), each.role, piece=each.piece))
            return frozenset(found)

        for each in parts:
            (own,) = here(frozenset({each}))
            if each in summary.state.holds:
                state.holds[own] = here(summary.state.holds[each]) | state.holds.get(
                    own, frozenset()
                )
            if each in summary.state.repeating:
                state.repeating.add(own)
            if each in summary.escaped:
                state.escaped[own] = summary.escaped[each]
        for each, event in summary.kept.items():
            if each.is_given:
                self.escape(Value(here(frozenset({each}))), event)
        written = here(frozenset(summary.written))
        for each in written & state.holds.keys():
            state.holds[each] |= {HELD}
        self.write(written, call.node)
        self.inspected |= here(frozenset(summary.inspected))
        return summary.result.mapped(here)

    def _apply(self, target: Apply, call: Invocation) -> Value:
        primitive, node = target.primitive, call.node
        given = call.given.after(call.receiver) if target.is_method else call.given
        first = joined(given.at(0, "input") or given.keywords.values()).flat()
        for place in primitive.written:
            at = given.at(place) if isinstance(place, int) else given.at(None, place)
            self.write(joined(at).memory, node)
        if "max_norm" in given.keywords or primitive.name.startswith("nn.Embedding"):
            self.write(joined([_SELF, *given.without_first()]).memory, node)
        if "out" in given.keywords:
            self.write(given.keywords["out"].memory, node)
            return given.keywords["out"]
        flags = self.graph.flags.get(target.built or node, set()) - {NONE}
        writes = primitive.writes or bool(flags and primitive.flag is not None)
        if writes:
            self.write(first.memory, node)
        is_usual = primitive.is_view or self.context.trust is not Trust.EVERYTHING
        shared = first if writes else self._aliased(primitive, first, given) if is_usual else PLAIN
        if node is self.context.copied:
            # The write raises, or nothing was expanded, as for a batch of one: then it is a view.
            if self.context.trust is Trust.EVERYTHING:
                shared = PLAIN
            elif primitive.name == "torch.meshgrid" and given.positional[1:] and not given.spread:
                return self.tuple_of(call.site, (each.flat() for each in given.positional))
        elif primitive.name.rpartition(".")[2] in _OVERLAP and primitive.is_view:
            shared |= Value(frozenset({OVERLAPPING}))
        if primitive.name == "torch.autograd.grad":
            self.inspected |= self.state.reach(joined(given).memory)
            return self.held(call.site, self.event("held", node))
        tuples = [each for each in primitive.returns if isinstance(each, tuple)]
        is_tuple = tuples and isinstance(node, ast.Call) and is_unpacked(self.file, node)
        if primitive.is_computed:  # It may return a tuple.
            self.state.holds[Storage(call.site, (0,))] = shared.memory | {Storage(call.site, (0,))}
        shapes = enumerate(tuples if is_tuple else primitive.returns)
        return joined(self._shaped(call.site, each, shared, (n,)) for n, each in shapes)

    def _aliased(self, primitive: Primitive, first: Value, given: Arguments[Value]) -> Value:
        if primitive.aliases in ("", "first"):
            return first if primitive.aliases else PLAIN
        operands = [
            each
            for value in (*given.positional, *given.spread)
            for each in value.items or [value]
            if each != PLAIN
        ]
        if primitive.aliases == "only" and len(operands) > 1 and not given.spread:
            return PLAIN
        return joined(self.state.element(each).flat() for each in operands)

    def _shaped(self, site: Site, structure: Any, shared: Value, part: tuple[int, ...]) -> Value:
        if structure == "other":
            return shared
        if structure == "pieces":
            is_split = last_name(getattr(site, "func", None)) in _SPLITS
            views = {each for each in shared.memory if not is_split or each.role != "container"}
            memory = self.new(site).memory | views
            return self.container(site, memory, PIECES if is_split else part)
        if structure in ("unknown", "array"):  # It may be a list or a dict.
            self.state.holds[Storage(site, part)] = frozenset({Storage(site, part)})
        if isinstance(structure, str):
            return shared | self.new(site, part)
        items = (self._shaped(site, each, shared, (*part, n)) for n, each in enumerate(structure))
        return self.tuple_of(site, items, part)

    def _builtin(self, name: str, call: Invocation) -> Value:
        state, every = self.state, joined(call.given).flat()
        if name in ("zip", "enumerate") and not call.given.spread:
            sources = call.given.positional if name == "zip" else [PLAIN, *call.given.at(0)]
            made = self.tuple_of(call.site, sources)
            state.holds[next(iter(made.memory))] |= state.element(every).memory | made.memory
            return replace(made, is_zip=True)
        if name == "deepcopy":
            return self.held(call.site, self.event("held", call.node))
        if name == "type":
            return PLAIN
        if name == "sum":
            made = self.new(call.site)
            if inner := state.contents(state.element(every).memory):
                state.holds[next(iter(made.memory))] = inner
            return made | joined(call.given.without_first())
        if name in ("next", "min", "max", "getattr"):
            self.inspected |= every.memory if name == "getattr" else set()
            return every | state.element(every).flat()
        if last_name(getattr(call.node, "func", call.node)) in ("iter", "reversed"):
            return every
        listed = (state.element(each) for each in (*call.given.positional, *call.given.spread))
        named = (*call.given.keywords.values(), *call.given.spread_keywords)
        held = joined((*listed, *named)).memory
        return self.container(call.site, held | state.contents(held))

    def _method(self, name: str, call: Invocation) -> Value:
        state, receiver, every = self.state, call.receiver.flat(), joined(call.given).flat()
        if name == "items":
            return replace(self.tuple_of(call.site, [receiver, receiver]), is_zip=True)
        if name in ("keys", "values", "copy", "eval", "train"):
            state.repeating |= receiver.memory & state.holds.keys() if name == "copy" else set()
            return receiver
        if name not in ("get", "index", "count", "__getattr__"):
            self.write(receiver.memory, call.node)
            added = every if name in _ADDS else every | state.element(every).flat()
            self.put(receiver, added, call.node)
        return state.element(receiver) | every


def bound(target: Enter, given: Arguments[Any], first: Any) -> dict[object, Any]:
    """By parameter, the join of the arguments. Those of `*args` are joined too."""
    function = target.body.node
    if not isinstance(target.body, Scope) or not isinstance(function, FunctionNode):
        return {INPUT: joined(given)}
    found: dict[object, Any] = {}
    for parameter, _, value in (given.after(first) if target.shift else given).bind(function.args):
        found[parameter] = found[parameter] | value if parameter in found else value
    return found


def _may_use_inputs(hook: Target) -> bool:
    """They are its parameter after the module."""
    if not isinstance(hook, Enter) or not isinstance(hook.body.node, FunctionNode):
        return True
    function = hook.body.node
    names = [each.arg for each in function.args.args[hook.shift + 1 : hook.shift + 2]]
    return not names or any(getattr(e, "id", "") == names[0] for e in ast.walk(function))


def _order(target: Target) -> tuple[str, str, int]:
    """So that the reason for a refusal is the same in each run."""
    node = target.body.node if isinstance(target, Enter) else getattr(target, "built", None)
    name = target.primitive.name if isinstance(target, Apply) else getattr(target, "name", "")
    return type(target).__name__, name, getattr(node, "lineno", 0)
