"""The state of the analysis, and what it has found once no task is due."""

import ast
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from autofix.index.project import Index
from autofix.index.scopes import File, FunctionNode, Scope
from autofix.ownership.arguments import Arguments, parameters
from autofix.ownership.callgraph.chains import call_chains_in
from autofix.ownership.callgraph.extent import Extent
from autofix.ownership.callgraph.heap import ANY_KEY, Heap
from autofix.ownership.callgraph.things import (
    DATA,
    NOTHING,
    UNKNOWN,
    Body,
    Container,
    Enter,
    Hook,
    Kind,
    Site,
    Target,
    Thing,
    Things,
    Unresolved,
)

ADMISSION = "admission"
"""Of a function outside the extent: holds `DATA` once it is read, `UNKNOWN` if it will not be."""
RESULT = "return"
INPUT = "input"
"""The one parameter of a `Sequential`."""


@dataclass(frozen=True, slots=True)
class TopLevel:
    """The task of running one statement of a module or a class, or of importing one name."""

    file: File
    node: ast.stmt | ast.alias


@dataclass(frozen=True, slots=True)
class Escape:
    """The task of doing to a thing whatever unresolved code could."""

    thing: Thing


@dataclass(frozen=True, slots=True)
class Expose:
    """The task of making a thing's members reachable, by name, from any unknown value."""

    thing: Thing


@dataclass(frozen=True, slots=True)
class Meddle:
    """The task of reading the code that may change an exposed member by its name, or call it."""

    name: str
    in_place_of: Scope | None = None
    """The class that has it, if it is an in-place layer. Only then do its other callers matter."""


class CallGraph:
    def __init__(self, index: Index, extent: Extent, run: "Runner") -> None:
        self._run = run
        self.index, self.extent, self.heap = index, extent, Heap(self.escape)
        self.wanted: dict[Scope, int] = {}
        """The functions outside the extent that wait to be read, each with its callers' rank."""
        self.values: dict[ast.AST, Things] = {}
        self.targets: dict[Site, set[Target]] = defaultdict(set)
        self.hooks: dict[Site, set[Hook]] = defaultdict(set)
        self.callers: dict[Body | ast.AST, set[tuple[Site, Target]]] = defaultdict(set)
        """Of each function and `Sequential`, and of the layers that each node builds."""
        self.file_of: dict[ast.AST, File] = {}
        """For each call and each container's node."""
        self.open: set[Body | ast.AST] = set()
        """Those that have other callers too."""
        self.escaped: set[Thing] = set()
        self.inspected: set[Thing] = set()
        """The flags that are tested, and the leaves whose gradient is asked for."""
        self.flags: dict[ast.AST, set[Thing]] = defaultdict(set)
        """What each call passes as `inplace`."""
        self.changes: dict[Container, set[ast.AST]] = defaultdict(set)
        """The nodes that add to each container or change its order."""
        self.forwarding: set[ast.AST] = set()
        """The calls that call their first argument with the others."""
        self.mapping: set[ast.AST] = set()
        """The calls of `map` that are unpacked, and so call their function at once."""
        self.named: set[ast.AST] = set()
        """The attributes that are read only because an exposed layer has their name.
        They stand for such layers, and not for every one."""
        self.sequentials: set[Container] = set()
        self.homes_of: dict[tuple[str, str], tuple[list[File], bool]] = {}
        """For a module and one of its names. See names.py."""
        self.imported: set[tuple[File, str]] = set()
        """The globals that other files read."""
        self.missing: set[tuple[Hashable, str]] = set()
        """Cells that are unknown if they stay empty, as code without source may fill them."""

    def runs(self, file: File, node: ast.AST) -> bool:
        """Whether it is in the extent."""
        return file.top_level(node) in self.extent.statements

    def is_for_any_caller(self, function: ast.stmt) -> bool:
        """It is a library's, and no caller is read. So its decorators need not be either."""
        extent = self.extent
        if not extent.is_library or function not in extent.statements:
            return False
        name, others = getattr(function, "name", ""), extent.statements.items()
        return not any(name in file.words_of[e] for e, file in others if e is not function)

    def member(self, scope: Scope, name: str) -> Things:
        """Of a module or a class. Outside the extent, only what binds the name is run."""
        file, is_pattern = scope.file, name.endswith(ANY_KEY)
        for each in scope.bindings if is_pattern else (name,):
            for node in scope.bindings.get(each, ()):
                if isinstance(node, ast.alias):
                    self.start(TopLevel(file, node))
                elif file.scope_of(node) is scope and not self.runs(file, node):
                    task = TopLevel(file, file.statement_of(node))
                    value = getattr(task.node, "value", None)
                    if isinstance(value, ast.Name | ast.Attribute) and self.heap.task.rank == 0:
                        self.start(Meddle(each), 1)  # As `NORM = nn.LayerNorm`, it is a setting.
                    if scope.is_class:  # A class must not seem to lack a method meanwhile.
                        self.heap.run_now(task, partial(self._run, self, task))
                    else:
                        self.start(task)
        return self.heap.load(scope, name)

    def start(self, task: Hashable, rank: int | None = None) -> None:
        rank = self.heap.task.rank if rank is None else rank
        self.heap.start(task, partial(self._run, self, task), rank)

    def admission(self, function: Scope) -> Things:
        if self.runs(function.file, function.node):
            return {DATA}
        found, rank = self.heap.load((function, ADMISSION)), self.heap.task.rank
        if not found:
            self.wanted[function] = min(self.wanted.get(function, rank), rank)
        elif DATA in found:
            self.start(function)
        return found

    def may_meddle(self, function: Scope) -> bool:
        return call_chains_in(self.index).may_meddle(function, not self.extent.is_library)

    def escape(self, things: Things) -> None:
        for each in things:
            if type(each) is not Kind and each not in self.escaped:
                self.escaped.add(each)
                self.start(Escape(each))

    def expose(self, things: Things) -> None:
        for each in things:
            if type(each) is not Kind:
                self.start(Expose(each))

    def unresolved(self, site: Site | None, arguments: Arguments[Things]) -> Things:
        self.link(site, Unresolved())
        for each in arguments:
            self.escape(each)
        return {UNKNOWN}

    def link(self, site: Site | None, target: Target, callee: Body | ast.AST | None = None) -> None:
        """A call without a site is one that no later question can follow."""
        if site is not None:
            self.targets[site].add(target)
        if callee is not None and site is None:
            self.open.add(callee)
        elif callee is not None and site is not None:
            self.callers[callee].add((site, target))

    def enter(
        self, site: Site | None, function: Scope, arguments: Arguments[Things], shift: int = 0
    ) -> Things:
        """With a `shift` of 1, `self` has been bound where the method was looked up."""
        admission = self.admission(function)
        if DATA not in admission or not isinstance(function.node, FunctionNode):
            return self.unresolved(site, arguments) if admission else NOTHING
        self.link(site, Enter(function, shift), function)
        signature = function.node.args
        given = arguments.after(frozenset()) if shift > 0 else arguments
        for parameter, key, things in given.bind(signature):
            if parameter is signature.vararg or parameter is signature.kwarg:
                self.heap.store(packed(signature, parameter), item_key(key), things)
            else:
                self.bind(function, parameter.arg, parameter, things)
        return self.heap.load(function, RESULT)

    def enter_blindly(self, function: Scope, skip: int) -> None:
        """As an unknown caller would."""
        if isinstance(function.node, FunctionNode):
            signature = function.node.args
            for parameter in parameters(signature)[skip if signature.args else 0 :]:
                if parameter is signature.vararg or parameter is signature.kwarg:
                    self.heap.store(packed(signature, parameter), ANY_ITEM, {UNKNOWN})
                else:
                    self.bind(function, parameter.arg, parameter, {UNKNOWN})
            self.open.add(function)

    def bind(self, scope: Scope, name: str, node: ast.AST, things: Things) -> None:
        """Uses in the same function read the binding's own cell, and others the variable's."""
        self.heap.add(node, things)
        owner = scope.owner_of(name)
        if not owner.is_function or owner.introspects or name in owner.captured:
            self.heap.store(owner, name, things)


Runner = Callable[[CallGraph, Hashable], None]


def packed(signature: ast.arguments, parameter: ast.arg) -> Container:
    return Container(parameter, "tuple" if parameter is signature.vararg else "dict")


def item_key(key: object) -> str:
    """Of an item in a container. Attributes have no such prefix."""
    if isinstance(key, str) or (isinstance(key, int) and key >= 0):
        return f"[{key}".replace(ANY_KEY, "")
    return ANY_ITEM


ANY_ITEM = "[" + ANY_KEY
