"""Code that the analysis did not follow, and which weights it can get at.

An object that a library was seen to build reaches what it was given, and layers of its own.
Any other unresolved object, such as an argument or a class picked by name, may reach every weight.
"""

import ast
import sys
from collections.abc import Iterable, Iterator

from autofix.analysis.domain.graph import Node
from autofix.analysis.domain.syntax import unparsed
from autofix.analysis.domain.torch_values import Optimizer
from autofix.analysis.domain.values import (
    Class,
    Dict,
    External,
    Function,
    Instance,
    Package,
    Partial,
    Seq,
    Unknown,
    Value,
)
from autofix.analysis.execution.machine import Machine
from autofix.analysis.pytorch.basics import weights
from autofix.analysis.pytorch.ops import conversions, methods
from autofix.analysis.training.owners import Owners, is_computed
from autofix.analysis.training.trace import AbstractTrace, Execution, Reach, Unresolved
from autofix.analysis.training.variables import alternatives, graphs_in, member, resolve
from autofix.optable.table import operation

_NOTHING: frozenset[object] = frozenset()
_ONLY_COMPUTE = frozenset({"torch", "numpy", "einops", *sys.stdlib_module_names})
_LOOK_UP_BY_NAME = (
    "builtins.eval", "builtins.globals", "builtins.locals", "builtins.vars", "builtins.__import__",
    "importlib.", "sys.modules",
)  # fmt: skip
_MAKE_MODELS = ("torch.load", "torch.hub.", "torch.jit.", "torch.nn.", "copy.", "pickle.")
_HELPERS = ("torch.optim.lr_scheduler.", "torch.amp.", "torch.cuda.", "torch.utils.tensorboard.")
_SPREAD_OVER_RANKS = ("DistributedDataParallel", "ShardedDataParallel", "fully_shard")
_MAX_NESTING = 3


class UnresolvedCode:
    def __init__(self, vm: Machine, trace: AbstractTrace, owners: Owners) -> None:
        self.vm, self.trace, self.owners = vm, trace, owners
        self._reach: dict[object, Reach] = {}
        """By object, and by the name of a package."""
        self._of_torch: set[Value] = set()
        """Schedulers, scalers and the like, whose methods run none of the project's code."""
        self._own: set[Value] = set()
        """What the project's own code made, in a call that was past the limits."""
        self._followed: set[tuple[ast.AST, ...]] = set()
        """The calls whose first run has shown what they do, should a later one be skipped."""
        self._branches: list[Unresolved] = []

    def note_followed(self, at: Execution, call: ast.Call) -> None:
        if not at.frame.in_forward:
            self._followed.add(_place(at, call))

    def note_part(self, node: ast.Attribute | ast.Subscript) -> None:
        """An attribute or item reaches what the whole does."""
        wholes = self.owners.of(node.value)
        if wholes and all(each in self._reach for each in wholes):
            for part in self.owners.of(node):
                if type(part) is Unknown:
                    self._reach.setdefault(part, self._of(wholes))

    def note_call(self, at: Execution, call: ast.Call, callee: Value, result: Value) -> None:
        """For a call that led into no statement."""
        arguments = [*call.args, *(each.value for each in call.keywords)]
        nodes = (each.value if isinstance(each, ast.Starred) else each for each in arguments)
        given = [value for each in nodes for value in self.owners.of(each)]
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        receivers = self.owners.of(owner)
        has_graph = bool(graphs_in(result, False))
        # What a forward pass is given by unresolved code is data.
        passed = self._of_known(given) if has_graph else self._of(given)
        for each in alternatives(callee):
            if type(each) is External:
                self._library_call(at, call, each.name, given, passed, result)
            elif type(each) is Unknown and each.plain:
                # A number or a string is not called, so that was a wrong guess.
                if owner is None or self._of(receivers) is None:
                    self._reach[result] = None
                    self._add(at, call, None, result)
            elif type(each) is Unknown:
                is_method = each not in self._reach and Unknown in map(type, receivers)
                own = self._of(receivers) if is_method else self._reach.get(each)
                reach = _joined(own, passed)
                self._reach.update((r, reach) for r in receivers if r in self._reach)
                if not has_graph:
                    self._reach.setdefault(result, reach)
                is_torchs = bool(receivers) and self._of_torch.issuperset(receivers)
                if not is_torchs and not _is_tensor_method(at, call, receivers):
                    is_own = each in self._own
                    may_wrap = self._may_wrap(given) and not is_own
                    self._add(at, call, reach, result, is_own=is_own, may_wrap=may_wrap)
            elif type(each) is Seq and (layers := _unresolved_items(each)):
                self._add(at, call, self._of(layers), result, is_own=self._own.issuperset(layers))
            elif type(result) is Unknown and _builds(at, each):
                self._own.add(result)
                self._reach.setdefault(result, self._of_known(given) | {result})
            elif _is_own_code(each) and (has_graph or _place(at, call) not in self._followed):
                self._add(at, call, _joined(self._own_reach(each), passed), result, is_own=True)

    def note_branches(self, at: Execution) -> None:
        """The statements of a compound one that have not run so far, such as a rare branch."""
        if at.frame.in_forward or isinstance(at.statement, (ast.FunctionDef, ast.ClassDef)):
            return
        for each in _statements_in(at.statement):
            if each not in self.trace.facts and not isinstance(each, ast.Raise):
                reach = self._of(v for name in _names_in(each) for v in self._look_up(name))
                calls = (n.func for n in ast.walk(each) if isinstance(n, ast.Call))
                name = ast.unparse(next(calls, each)).partition("\n")[0]
                self._branches.append(Unresolved(at, each, name, reach, is_own=True))

    def finish(self) -> None:
        trace = self.trace
        trace.unresolved += (each for each in self._branches if each.node not in trace.facts)
        for key, weight in self.vm.built.unseen_weights.items():
            trace.homes[weight.storage] = self._reach.get(key) or _NOTHING

    def _library_call(
        self,
        at: Execution,
        call: ast.Call,
        name: str,
        given: list[Value],
        passed: Reach,
        result: Value,
    ) -> None:
        package, has_graph = name.partition(".")[0], bool(graphs_in(result, False))
        is_foreign, takes_a_model = package not in _ONLY_COMPUTE, any(map(self._is_model, given))
        if name.startswith(_LOOK_UP_BY_NAME):
            passed = None
        if type(result) is Unknown and not has_graph:
            own = frozenset({result} if is_foreign or name.startswith(_MAKE_MODELS) else ())
            self._reach.setdefault(result, _joined(passed, own))
        if name.startswith(_HELPERS) and type(result) is Unknown:
            self._of_torch.add(result)
        if is_foreign:
            # A package may keep what it is given, as `wandb.watch` does.
            kept = self._reach[package] = _joined(
                self._reach.get(package, _NOTHING), passed or _NOTHING
            )
            self._add(at, call, _joined(passed, kept), result, may_wrap=self._may_wrap(given))
        elif takes_a_model and name.endswith(_SPREAD_OVER_RANKS):
            self._add(at, call, _NOTHING, result, may_wrap=True)
        elif takes_a_model and has_graph and type(result) is Unknown:
            self._add(at, call, passed, result)

    def _add(
        self, at: Execution, call: ast.Call, reach: Reach, result: Value, **flags: bool
    ) -> None:
        if type(result) is Unknown and result.nodes:
            if not any(save.site[1] is call for node in result.nodes for save in node.saves):
                result.nodes = (Node(list(result.nodes)),)  # Until now, those of its arguments.
        nodes = frozenset(node for each in graphs_in(result, False).values() for node in each)
        self.trace.unresolved.append(
            Unresolved(at, call, unparsed(call.func), reach, nodes, **flags)
        )

    def _is_model(self, value: Value) -> bool:
        return weights.is_module(value) or value in self.vm.built.unseen_weights

    def _may_wrap(self, given: list[Value]) -> bool:
        return any(map(self._is_model, given)) and not self.vm.graph.backward_calls

    def _own_reach(self, callee: Value) -> Reach:
        """A function that was entered before has shown what it reads besides its arguments."""
        if type(callee) is Partial:
            known = self._of(callee.args)
            is_method = bool(callee.args) and weights.is_module(callee.args[0])
            return known if is_method else _joined(known, self._own_reach(callee.function))
        if type(callee) is Function and callee.node in self.vm.work.entered:
            body = callee.node.body if isinstance(callee.node.body, list) else []
            found = (self.trace.facts.get(each) for each in body)
            return frozenset().union(*(each.used for each in found if each))
        return self._of([callee])

    def _look_up(self, name: ast.expr) -> list[Value]:
        """What the longest known part of a dotted name holds."""
        scope = self.vm.frame.scope
        if isinstance(name, ast.Attribute):
            wholes = self._look_up(name.value)
            parts = [part for each in wholes for part in member(each, name.attr)]
            return parts or wholes
        return resolve(scope, name) or alternatives(
            self.vm.eval(name) if _is_global(self.vm, name) else None
        )

    def _of(self, values: Iterable[Value], depth: int = _MAX_NESTING) -> Reach:
        found: Reach = _NOTHING
        for value in (part for each in values for part in alternatives(each)):
            found = _joined(found, self._of_one(value, depth))
        return found

    def _of_known(self, values: list[Value]) -> frozenset[object]:
        return _NOTHING.union(*(self._of([each]) or () for each in values))

    def _of_one(self, value: Value, depth: int) -> Reach:
        known = self.owners.known(value)
        if weights.is_module(value):
            parts = (self._reach.get(each) for each in _unresolved_layers(value))
            return known.union(*filter(None, parts))
        if type(value) is Unknown:
            is_data = not known and (value.plain or value.tensor or is_computed(value))
            return _joined(self._reach.get(value, _NOTHING if is_data else None), known)
        if isinstance(value, (Seq, Dict)):
            return self._of(weights.members(value), depth - 1) if depth else None
        if type(value) is Optimizer:
            return known or None
        if type(value) is Instance and value.kind is None:
            return known  # A namespace of settings.
        return None if isinstance(value, (Function, Partial, Class, Instance, Package)) else known


def _place(at: Execution, call: ast.Call) -> tuple[ast.AST, ...]:
    return call, *(each.statement for each in at.chain())


def _joined(first: Reach, second: Reach) -> Reach:
    return None if first is None or second is None else first | second


def _is_global(vm: Machine, name: ast.expr) -> bool:
    return getattr(name, "id", "") in (vm.frame.scope.module.scope.bindings or ())


def _builds(at: Execution, callee: Value) -> bool:
    return type(callee) is Class or (at.frame.in_constructor and _is_own_code(callee))


def _is_own_code(callee: Value) -> bool:
    """As opposed to one of torch's layers that the project extends, or a `lambda` that has run."""
    if type(callee) is Partial:
        return _is_own_code(callee.function)
    if type(callee) is Function:
        return not isinstance(callee.node, ast.Lambda)
    return type(callee) is Instance and callee.base is None


def _unresolved_layers(module: Value) -> list[Value]:
    parts = (each for part in weights.descendants(module) for each in weights.members(part))
    return [each for each in parts if type(each) is Unknown and not each.plain]


def _unresolved_items(layers: Value) -> list[Value]:
    if type(layers) is Seq:
        return [found for each in weights.members(layers) for found in _unresolved_items(each)]
    return [layers] if type(layers) is Unknown else []


def _is_tensor_method(at: Execution, call: ast.Call, receivers: list[Value]) -> bool:
    """Or one of a distribution. What is called for its effect may be a callback of any name."""
    if not isinstance(call.func, ast.Attribute):
        return False
    name, is_unused = call.func.attr, getattr(at.statement, "value", None) is call
    is_unused &= isinstance(at.statement, ast.Expr)
    is_known = operation(f"Tensor.{name}") or name in (*methods.DESCRIPTIONS, *conversions.MOVES)
    has_graph = any(graphs_in(each, False) or getattr(each, "tensor", None) for each in receivers)
    return bool(is_known and has_graph) if is_unused else bool(is_known or has_graph)


def _statements_in(node: ast.AST) -> Iterator[ast.stmt]:
    """Of its own blocks, with those of `except` and `case`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        elif isinstance(child, (ast.ExceptHandler, ast.match_case)):
            yield from _statements_in(child)


def _names_in(node: ast.AST) -> Iterator[ast.expr]:
    """The dotted names that it reads, each at its full length."""
    root = node
    while isinstance(root, ast.Attribute):
        root = root.value
    if isinstance(root, ast.Name) and isinstance(node, ast.expr):
        if isinstance(getattr(node, "ctx", None), ast.Load):
            yield node
    else:
        for child in ast.iter_child_nodes(node):
            yield from _names_in(child)
