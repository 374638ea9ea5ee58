"""The record of one run of a training loop: its statements, and what they did to the weights."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from autofix.analysis.domain.frames import Frame, Round
from autofix.analysis.domain.graph import Conflict, History, Node, Storage, WriteEvent
from autofix.analysis.domain.scopes import Module
from autofix.analysis.domain.values import PathCondition, Value
from autofix.analysis.training.variables import Variable

Kind = Literal[
    "backward",
    "differentiate",  # `autograd.grad`, which walks the graph and accumulates nothing.
    "clear",  # `zero_grad`.
    "touch",  # Gradients are clipped, unscaled or read.
    "step",
    "write",  # Weights are changed by hand.
    "restore",  # `load_state_dict`.
    "rescale",  # A gradient scaler's `update`.
    "schedule",
    "toggle",  # Lightning's `toggle_optimizer`, and its inverse.
    "switch",  # `eval`, or `requires_grad` is set.
]
UPDATES: frozenset[Kind] = frozenset({"step", "write", "restore"})
# The memory of a weight, or an optimizer or model that was built by unresolved code.
Weight = object
# The weights that some code can get at, with the objects that libraries built. None for all.
Reach = frozenset[object] | None
# Names a statement in a way that survives moving it.
Label = tuple[str, ...]
_BACKWARD_OPTIONS = ("retain_graph", "inputs")


@dataclass(slots=True)
class Facts:
    """What a statement does, with all that it calls."""

    kinds: set[Kind] = field(default_factory=set)
    updated: set[Weight] = field(default_factory=set)
    used: set[Weight] = field(default_factory=set)
    switched: set[object] = field(default_factory=set)
    """The weights, or else the models, that it freezes, thaws or puts in another mode."""
    loads: set[tuple[Value, object]] = field(default_factory=set)
    """Attributes and items, each with the object that has it."""
    stores: set[tuple[Value, object]] = field(default_factory=set)
    replaced: set[tuple[Value, object]] = field(default_factory=set)
    """Those of the stores that happen on every path. What is read after them is no load."""
    read: set[Value] = field(default_factory=set)
    """The tensors and containers that its expressions gave."""
    changed: set[object] = field(default_factory=set)
    """What it changes in place, weights aside: storages, containers and global variables."""
    consumes: bool = False
    """It draws data or counts, so running it again would skip some."""

    def absorb(self, other: Facts) -> None:
        self.kinds |= other.kinds
        self.updated |= other.updated
        self.used |= other.used
        self.switched |= other.switched
        self.loads |= other.loads - self.replaced
        self.stores |= other.stores
        self.read |= other.read
        self.changed |= other.changed
        self.consumes |= other.consumes


@dataclass(slots=True, eq=False)
class Execution:
    """One run of one statement."""

    statement: ast.stmt
    frame: Frame
    module: Module
    parent: Execution | None
    loops: tuple[Round, ...]
    modes: frozenset[tuple[object, str]]
    """The weights, or else the models, that are frozen or in evaluation mode as it begins."""
    begin: int
    end: int = 0
    facts: Facts = field(default_factory=Facts)
    made: set[Node] = field(default_factory=set)
    """The graph nodes of the values that it assigns or returns."""
    reads: list[tuple[str, Value]] = field(default_factory=list)
    """Tensors with a graph, each with the variable that it was read through."""
    operands: dict[ast.expr, frozenset[Node]] = field(default_factory=dict)
    """The references that gave one tensor with a graph, each with its nodes."""
    variables: list[Variable] = field(default_factory=list)
    """For a statement that updates weights: what holds a graph once it is done."""

    def chain(self) -> list[Execution]:
        """Outermost first."""
        return [*(self.parent.chain() if self.parent else ()), self]


@dataclass(eq=False)
class Event:
    kind: Kind
    at: Execution
    node: ast.AST
    path_condition: PathCondition
    weights: frozenset[Weight] | None
    """None if any may be meant. For a backward pass, those that `inputs` confines it to."""
    optimizer: ast.expr | None = None
    starts: tuple[Node, ...] = ()
    retains: bool = False
    conflicts: list[Conflict] = field(default_factory=list)
    is_past_limits: bool = False
    """Some call before it was no longer followed, so a loss may seem to reach fewer weights."""

    @cached_property
    def label(self) -> Label:
        calls = (each.statement for each in self.at.chain() if not hasattr(each.statement, "body"))
        return (self.kind, *map(_outline, calls))

    @property
    def rounds(self) -> tuple[int, ...]:
        return tuple(number for _, number, _ in self.at.loops)


@dataclass(frozen=True, slots=True, eq=False)
class Unresolved:
    """A call that was not followed, or a statement that never ran."""

    at: Execution
    node: ast.expr | ast.stmt
    name: str
    reach: Reach
    nodes: frozenset[Node] = frozenset()
    """Those of its result, which may have any graph behind it."""
    is_own: bool = False
    """Its source is in the project."""
    may_wrap: bool = False
    """It was handed a model before training began, which it may spread over many ranks."""


@dataclass
class AbstractTrace:
    executions: list[Execution] = field(default_factory=list)
    """In the order in which they ended."""
    events: list[Event] = field(default_factory=list)
    facts: dict[ast.stmt, Facts] = field(default_factory=dict)
    """Over all runs of each statement."""
    updates: dict[WriteEvent, Event] = field(default_factory=dict)
    """For each write to a weight, and each backward pass that frees its graph."""
    leaves: dict[Weight, History] = field(default_factory=dict)
    unresolved: list[Unresolved] = field(default_factory=list)
    homes: dict[Weight, frozenset[object]] = field(default_factory=dict)
    """For the weight that stands for an unresolved model: the objects that it is part of."""
    first_seen: dict[object, Execution] = field(default_factory=dict)
    """By storage or container: the statement that made it, or that first fetched it."""
    lists: set[Value] = field(default_factory=set)
    """Those known to be plain lists, as opposed to deques and the like."""
    models: dict[frozenset[Weight], tuple[ast.expr, Value]] = field(default_factory=dict)
    """By its weights, the model whose `parameters()` an optimizer was given."""
    repeats: bool = False
    """The entry point is a function, which its callers may call again and again."""
    complete: bool = True

    def of_kind(self, *kinds: Kind) -> list[Event]:
        return [event for event in self.events if event.kind in kinds]

    def may_use(self, code: Unresolved, weights: Iterable[Weight]) -> bool:
        reach = code.reach
        return any(
            reach is None
            or each in reach
            or not reach.isdisjoint(self.homes.get(each, ()))
            or (type(each) is not Storage and bool(reach))  # Its optimizer may hold anything.
            for each in weights
        )

    def unresolved_in(self, statement: ast.stmt) -> list[Unresolved]:
        """Over all its runs, with all that it calls."""
        return self._unresolved_by_statement.get(statement, [])

    @cached_property
    def _unresolved_by_statement(self) -> dict[ast.stmt, list[Unresolved]]:
        found: dict[ast.stmt, list[Unresolved]] = {}
        for code in self.unresolved:
            for each in code.at.chain():
                found.setdefault(each.statement, []).append(code)
        return found

    @cached_property
    def opaque(self) -> set[Node]:
        """The results of unresolved code."""
        return {node for each in self.unresolved for node in each.nodes}

    @cached_property
    def made_at(self) -> dict[Node, int]:
        """When each node that a variable came to hold was first seen."""
        found: dict[Node, int] = {}
        for execution in self.executions:
            pending = list(execution.made)
            while pending:
                if (node := pending.pop()) not in found:
                    found[node] = execution.end
                    pending += node.parents
        return found


def _outline(node: object) -> str:
    """Like `ast.dump`, without what a repair adds to a backward pass or drops."""
    match node:
        case ast.Call(ast.Attribute(tensor, "detach"), [], []):
            return _outline(tensor)
    if isinstance(node, list):
        kept = (each for each in node if getattr(each, "arg", None) not in _BACKWARD_OPTIONS)
        return ",".join(map(_outline, kept))
    if isinstance(node, ast.AST):
        return f"{type(node).__name__}({_outline([value for _, value in ast.iter_fields(node)])})"
    return repr(node)
