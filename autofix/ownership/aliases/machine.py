"""The steps that statements, expressions and calls are made of."""

import ast
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Literal

from autofix.index.flow import Flow
from autofix.index.scopes import File
from autofix.ownership.aliases.state import (
    Escape,
    Memories,
    State,
    Storage,
    Value,
    without_items,
)
from autofix.ownership.aliases.summaries import Summary, Traits
from autofix.ownership.callgraph.graph import CallGraph
from autofix.ownership.callgraph.things import Body, Things, is_tensor

# Summaries within summaries, and statements for one question.
MAX_DEPTH, MAX_WORK = 14, 4000


class Trust(IntEnum):
    """What is taken on trust. Only `NOTHING` gives a proof. The ranks are those of answer.py."""

    NOTHING = 0
    OWN_CALLEES = 1
    """An unresolved call in the changed statement returns a new tensor and keeps nothing."""
    CALLEES = 2
    """So does any other."""
    EVERYTHING = 3
    """Also, corner cases do not occur, and callers that cannot be known need no write."""


@dataclass
class Context:
    graph: CallGraph
    trust: Trust
    summaries: dict[Body, Summary | None] = field(default_factory=dict)
    """None for a function whose calls count as unresolved."""
    running: set[Body] = field(default_factory=set)
    recursive: set[Body] = field(default_factory=set)
    guesses: dict[Body, Traits] = field(default_factory=dict)
    work: int = 0
    trusting: "Context | None" = None
    """For `OWN_CALLEES`: the context of the changed statement."""
    copied: ast.AST | None = None
    """An `expand` whose result PyTorch refuses to write to, unless it expands nothing."""

    @property
    def is_spent(self) -> bool:
        """Then a function that has no summary yet counts as unresolved."""
        return len(self.running) >= MAX_DEPTH or self.work > MAX_WORK


class Machine(Flow[State]):
    def __init__(self, context: Context, file: File) -> None:
        super().__init__(State())
        self.context, self.graph, self.file = context, context.graph, file
        self.kept: dict[Storage, Escape] = {}
        self.written: set[Storage] = set()
        self.inspected: set[Storage] = set()
        """Somebody asks for an attribute that a copy would lack."""
        self._has_run: set[Hashable] = set()

    def begin(self, origin: Hashable) -> None:
        """Call this before a place makes new memory."""
        if origin in self._has_run:
            self.state.age(origin)
        self._has_run.add(origin)

    def new(self, origin: Hashable, part: Hashable = None) -> Value:
        return Value(frozenset({Storage(origin, part)}))

    def container(self, origin: Hashable, memory: Memories, part: Hashable = "list") -> Value:
        made = Storage(origin, part, "container")
        self.state.holds[made] = memory
        if memory:
            self.state.repeating.add(made)
        return Value(frozenset({made}))

    def tuple_of(self, origin: Hashable, items: Iterable[Value], part: Hashable = "tuple") -> Value:
        items = tuple(map(without_items, items))
        held = frozenset().union(*(each.memory for each in items))
        return Value(self.container(origin, held, part).memory, items)

    def held(self, origin: Hashable, event: Escape) -> Value:
        """Memory that somebody else may hold too."""
        made = Storage(origin, "held")
        self.state.holds[made] = frozenset({made})
        self.state.escaped[made] = event
        return Value(frozenset({made}))

    def event(
        self, kind: Literal["unresolved", "kept", "hook", "captured", "held"], node: ast.AST
    ) -> Escape:
        return Escape(kind, self.file, node)

    def escape(self, value: Value, event: Escape) -> None:
        for each in self.state.reach(value.memory):
            self.kept.setdefault(each, event)
        self.state.escape(value.memory, event)

    def put(self, container: Value, value: Value, node: ast.AST) -> None:
        before = set(self.state.escaped)
        self.state.put(container.memory, value.memory, self.event("kept", node))
        self.kept |= {e: self.state.escaped[e] for e in self.state.escaped.keys() - before}

    def write(self, memory: Memories, node: ast.AST) -> None:
        self.written |= memory

    def read(self, value: Value, node: ast.AST) -> None:
        """The program looks at the value."""

    def things(self, node: ast.expr) -> Things:
        return self.graph.values.get(node, frozenset())

    def is_tensor(self, node: ast.expr) -> bool:
        return bool(self.things(node)) and all(map(is_tensor, self.things(node)))
