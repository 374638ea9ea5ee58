"""A call under way, and its arguments."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from dataclasses import dataclass, field

from autofix.analysis.domain.scopes import Scope
from autofix.analysis.domain.values import ALWAYS, Function, PathCondition, Site, Value

Args = list[Value]
Kwargs = dict[str, Value]
Operands = list[tuple[ast.expr, Value]]
# A loop that is running: its identity, its round, and the depth of its frame.
Round = tuple[object, int, int]


@dataclass(slots=True, eq=False)
class Frame:
    scope: Scope
    function: Function | None = None
    parent: Frame | None = None
    call: Site | None = None
    depth: int = 0
    in_constructor: bool = False
    in_forward: bool = False
    global_names: tuple[str, ...] = ()
    following: bool = False  # Within a call that was demanded.
    is_script: bool = False
    receiver: Value | None = None
    given: Sequence[Value] = ()  # The arguments, as they were at the call.
    operands: Sequence[tuple[ast.expr, Value]] = ()  # The same, with their expressions.
    statement: ast.stmt | None = None
    entry_condition: PathCondition = ALWAYS
    results: list[tuple[PathCondition, Value]] = field(default_factory=list)
    yields: list[Value] | None = None
