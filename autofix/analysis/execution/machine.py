"""The state of one run of the interpreter, and the operations that its parts call each other by."""

from __future__ import annotations

import ast
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from autofix.analysis.domain.frames import Args, Frame, Kwargs, Operands, Round
from autofix.analysis.domain.graph import Role, SaveEvent
from autofix.analysis.domain.paths import Paths, compatible
from autofix.analysis.domain.scopes import Module, Scope
from autofix.analysis.domain.tape import Graph
from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    Choice,
    Class,
    Dict,
    Function,
    Instance,
    PathCondition,
    Seq,
    Site,
    Unknown,
    Value,
)
from autofix.analysis.execution.modules import Modules
from autofix.analysis.limits import MAX_LIVE_SAVES

# How a block ended.
NEXT, BREAK, CONTINUE, RETURN, RAISE = range(5)


class OutOfWork(Exception):
    """An entry point has used up its budget."""


@dataclass(slots=True)
class Modes:
    """Autograd's global switches, and the mode that modules are taken to be in."""

    grad_enabled: bool = True
    inference: Site | None = None
    """The `inference_mode` that is on."""
    autocast: int = 0
    copies_saves: bool = False
    """A saved-tensor hook gives autograd a copy of each tensor."""
    training: bool = True


@dataclass(slots=True)
class Loops:
    running: tuple[Round, ...] = ()
    sampling: int = 0
    """The clock when the innermost loop that skips iterations began."""
    settled: dict[ast.AST, bool] = field(default_factory=dict)
    """Tests whose outcome the running iteration decides."""
    asked: dict[object, int] = field(default_factory=dict)
    """See python/repeated_tests.py."""


@dataclass(slots=True)
class Work:
    """What an entry point has spent, and whether it ran into a limit."""

    budget: int
    entered: dict[ast.AST, int] = field(default_factory=dict)
    """How often each function was called."""
    inert: dict[ast.AST, int | None] = field(default_factory=dict)
    """The work spent in each function, or None once a call of it has touched the graph."""
    inert_calls: set[object] = field(default_factory=set)
    """The signatures that the costly ones among them were called with."""
    calls: list[Function] = field(default_factory=list)
    summarises: bool = True
    summaries: dict[object, Any] = field(default_factory=dict)
    large_calls: set[object] = field(default_factory=set)
    storing: dict[ast.AST, bool] = field(default_factory=dict)
    """See python/summaries.py."""
    cut_short: bool = False
    exhausted: bool = False
    """Some call was like an earlier one, and was not followed."""


@dataclass(slots=True)
class Replica:
    """A model under `DistributedDataParallel`. See pytorch/models/replicas.py."""

    module: Value
    site: Site
    statistics: Tensor
    broadcasts_next: bool = True


@dataclass(slots=True)
class Built:
    """What the code has built, so that models which it never calls can still be run."""

    instances: list[Instance] = field(default_factory=list)
    sequentials: list[tuple[Seq, Frame, ast.expr | ast.stmt]] = field(default_factory=list)
    """Each with where it was built."""
    unseen_weights: dict[frozenset[str] | Value, Tensor] = field(default_factory=dict)
    """See pytorch/models/unseen.py."""
    made_flagged_layer: bool = False
    replicas: dict[Value, Replica] = field(default_factory=dict)
    synchronised: set[Value] = field(default_factory=set)
    """The batch norms that were converted to `SyncBatchNorm`."""
    patches: dict[tuple[Value, str], Value] = field(default_factory=dict)
    """Methods that were assigned to a class, by class and name."""
    mixes_precision: bool = False
    """An autocast was made, or a model was cast."""
    froze_a_model: bool = False


@dataclass(slots=True)
class Demand:
    """Which calls are followed, and which ones the writes turned out to need. See demand.py."""

    home: Module
    """The entry point's file."""
    enabled: bool = False
    callees: frozenset[str] = frozenset()
    followed: frozenset[str] = frozenset()
    """The callees, and the classes of those that are methods."""
    explores: bool = False
    """Options are tried away from their defaults in other files too."""
    steps_an_optimizer: bool = False
    """Whether the code around the entry point does so."""
    open_methods: set[str] = field(default_factory=set)
    """The methods other than `forward` that wrote to memory from a caller."""
    demanded: set[ast.AST] = field(default_factory=set)
    wanted: set[ast.AST] = field(default_factory=set)
    behind_updates: set[ast.AST] = field(default_factory=set)
    """The skipped calls that may have made weights which were updated."""
    passes: list[SaveEvent] = field(default_factory=list)
    """For each skipped call in a loop, a save that stands for those of its weights."""
    updates: list[tuple[SaveEvent, PathCondition]] = field(default_factory=list)
    """Each pass whose backward was still to come at an update, and the path of that update."""
    retains_a_graph: bool = False
    skipped_calls: bool = False
    outside_writes: bool = False
    """It wrote to memory that came from a caller, who alone shows if that does harm."""

    def note_update(self, pending: frozenset[ast.AST], path_condition: PathCondition) -> None:
        self.behind_updates |= pending
        for save in self.passes[-MAX_LIVE_SAVES:]:
            if compatible(save.path_condition, path_condition) and not is_released(
                save, path_condition
            ):
                self.updates.append((save, path_condition))


def is_released(save: SaveEvent, path_condition: PathCondition) -> bool:
    return any(compatible(each, path_condition) for each in save.released)


class Machine(ABC):
    def __init__(self, modules: Modules, module: Module, budget: int) -> None:
        self.modules = modules
        self.paths = Paths()
        self.graph = Graph(self.paths)
        self.mode = Modes()
        self.loop = Loops()
        self.work = Work(budget)
        self.built = Built()
        self.demand = Demand(module)
        # Lazy names that entry points cannot share.
        self.private: dict[tuple[Scope, str], Value] = {}
        # What is being evaluated.
        self.frame = Frame(module.scope)
        self.node: ast.expr | ast.stmt = ast.Pass(lineno=1, col_offset=0)
        self.operands: Operands = []  # Of the call or operator at `node`.
        self.unpacking = 0  # How many names the value is unpacked into.
        self.loading = False  # It is a name of a module or class body.

    @property
    def site(self) -> Site:
        return self.frame.scope.module, self.node

    def seq(self, kind: str, items: list[Value], is_open: bool = False) -> Seq:
        return Seq(self.paths.clock, items, kind, self.paths.path_condition, is_open)

    def mapping(self, items: dict[Any, Value]) -> Dict:
        return Dict(self.paths.clock, items, self.loading or self.frame.is_script)

    def instance(self, kind: Class | None = None) -> Instance:
        return Instance(self.paths.clock, {}, kind)

    def save_event(
        self,
        tensor: Tensor,
        grad: int,
        operation: str,
        role: Role,
        path_condition: PathCondition = ALWAYS,
    ) -> SaveEvent:
        """By the call that is being evaluated."""
        whole = (
            self.paths.path_condition | path_condition
            if path_condition
            else self.paths.path_condition
        )
        place = self.site, self.frame, self.operands, self.loop.running
        return SaveEvent(tensor, whole, grad, operation, role, *place)

    @contextmanager
    def within(self, scope: Scope) -> Iterator[Frame]:
        """Evaluate code where it was defined, outside the running calls."""
        outer = self.frame, self.node, self.operands
        self.frame = Frame(scope)
        try:
            yield self.frame
        finally:
            self.frame, self.node, self.operands = outer

    def each(self, choice: Choice, action: Callable[[Value], Value]) -> Value:
        """Act on each alternative that can occur here, under its own path condition."""
        paths, node, operands = self.paths, self.node, self.operands
        outer, results = paths.path_condition, []
        followed = paths.followed(choice)
        for path_condition, value in followed:
            paths.path_condition = outer | path_condition
            self.node, self.operands = node, operands
            results.append((path_condition - outer, action(value)))
        paths.path_condition = outer
        return paths.join(results) or Unknown()

    @abstractmethod
    def eval(self, node: ast.expr) -> Value: ...

    @abstractmethod
    def run(self, body: list[ast.stmt]) -> int: ...

    @abstractmethod
    def call(self, callee: Value, args: Args, kwargs: Kwargs) -> Value: ...

    @abstractmethod
    def attribute(self, owner: Value, name: str) -> Value: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Value) -> None: ...
