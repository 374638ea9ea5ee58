"""A call under way, and its arguments."""

from __future__ import annotations

import ast

from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.values import Function, Guard, Site, Value

Args = list[Value]
Kwargs = dict[str, Value]
Operands = list[tuple[ast.expr, Value]]
# A loop that is running: its identity, its round, and the depth of its frame.
Round = tuple[object, int, int]


class Frame:
    __slots__ = (
        "call",
        "depth",
        "entry_guard",
        "following",
        "function",
        "given",
        "global_names",
        "in_constructor",
        "in_forward",
        "is_script",
        "operands",
        "parent",
        "receiver",
        "results",
        "scope",
        "statement",
        "variables",
        "yields",
    )  # fmt: skip

    def __init__(
        self, scope: Scope, function: Function | None, parent: Frame | None, call: Site | None
    ) -> None:
        self.scope = scope
        self.variables = scope  # Its own scope, while `scope` may be a comprehension's.
        self.global_names: tuple[str, ...] = ()
        self.function = function
        self.parent = parent
        self.call = call
        self.depth: int = parent.depth + 1 if parent else 0
        self.in_constructor: bool = parent is not None and parent.in_constructor
        self.in_forward: bool = parent is not None and parent.in_forward
        self.following = False  # Within a call that was demanded.
        self.is_script = False
        self.receiver: Value | None = None
        self.given: Args = []  # The arguments, as they were at the call.
        self.operands: Operands = []  # The arguments of its call, with their expressions.
        self.statement: ast.stmt | None = None
        self.entry_guard: Guard = frozenset()
        self.results: list[tuple[Guard, Value]] = []
        self.yields: list[Value] | None = None
