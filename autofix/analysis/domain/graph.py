"""Autograd's data: memory, the nodes that save it, and the events of a run."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from autofix.analysis.domain.values import (
    ALWAYS,
    NO_CALLS,
    Choice,
    Function,
    Guard,
    Site,
    Tensor,
    Unknown,
    Value,
)
from autofix.hazard import Effects, Kind, Release, WriteForm

if TYPE_CHECKING:
    from autofix.analysis.domain.frames import Frame, Operands, Round

# How sure it is that a value is a tensor, rather than a number or an array.
MAYBE, ARRAY, TENSOR = 0, 1, 2


class Memory:
    """What shares one version counter."""

    __slots__ = (
        "device",
        "gradient_wanted",
        "graphless",
        "inference",
        "kind",
        "loops",
        "made_up",
        "origin",
        "parameter",
        "pending",
        "perhaps_of",
        "saves",
        "site",
        "tested",
        "trained",
        "unknown",
        "writes",
    )

    def __init__(self, kind: int, origin: int, site: Site, loops: tuple[Round, ...]) -> None:
        self.kind = kind
        self.origin = origin
        self.site = site
        self.loops = loops
        self.parameter = False
        self.pending = NO_CALLS
        self.unknown = False  # It was not seen being made.
        self.tested = 0  # The condition that it is a tensor, if the code asks.
        self.graphless = False  # It was made with no graph, as under `no_grad`.
        self.inference: Site | None = None  # The `inference_mode` under which it was made.
        self.made_up = False  # It stands for the weights of an unresolved model.
        self.trained = False  # It is a leaf that needs a gradient.
        self.gradient_wanted = False  # An optimizer has it, or its gradient is asked for.
        self.device: str | None = None  # "cpu" or "cuda", where the code shows which.
        self.saves: list[SaveEvent] = []
        self.writes: list[WriteEvent] = []
        self.perhaps_of: Tensor | None = None  # Too doubtful to report, too likely to ignore.


def sharing(memory: Memory) -> list[Memory]:
    """The memory, and what it may be a mere view of, as the result of a dropout or cast is."""
    seen: list[Memory] = [memory]
    while (source := seen[-1].perhaps_of) is not None and source.memory not in seen:
        seen.append(source.memory)
    return seen


class Node:
    __slots__ = (
        "backward",
        "guard",
        "has_parts",
        "is_unresolved",
        "leaf",
        "model",
        "parents",
        "saves",
    )

    def __init__(
        self, parents: list[Node], leaf: History | None = None, guard: Guard = ALWAYS
    ) -> None:
        self.parents = parents
        self.guard = guard  # The paths on which the graph has it.
        self.leaf = leaf
        self.is_unresolved = False  # It stands for code that may as well detach.
        self.has_parts = False  # It stands for several results, whose graphs may be apart.
        self.model: Memory | None = None  # The made-up weight of that code, if it is a model.
        self.saves: list[SaveEvent] = []
        self.backward: Callable[[], None] | None = None  # Runs a custom Function's own.


class History:
    """A tensor's place in the graph. Views share their base's, and `detach` starts a new one."""

    __slots__ = (
        "grad",
        "gradient_guard",
        "has_gradient",
        "leaf",
        "likely_leaf",
        "node",
        "second_order",
        "unsure",
        "untracked",
    )

    def __init__(self, grad: int, node: Node | None, leaf: bool = False) -> None:
        self.grad = grad
        self.node = node
        self.leaf = leaf
        self.likely_leaf = False  # It is the `weight` or `bias` of a layer out of sight.
        self.has_gradient = False
        self.gradient_guard = ALWAYS  # The paths on which it last got one.
        self.unsure = False  # Part of it came from out of sight, where it may have got a graph.
        self.second_order = False  # It was computed from a gradient that has a graph.
        # For a view that was made under `no_grad`: where, and whether its base needs a gradient.
        self.untracked: tuple[Site, int] | None = None


@dataclass(slots=True, eq=False)
class SaveEvent:
    tensor: Tensor
    guard: Guard
    grad: int
    operation: str
    role: Literal["input", "output", "weight"]
    site: Site
    frame: Frame
    operands: Operands
    loops: tuple[Round, ...]
    doubt: str | None = None
    spared: tuple[Release, ...] = ()  # The releases of torch that do not make it.
    by_write: WriteEvent | None = None
    is_result: bool = True  # The call at `site` returns this memory.
    variable: ast.Name | None = None  # The name that it is unpacked into, if the call returns more.
    unchecked: bool = False  # Under a checkpoint, where autograd checks no versions.
    replayed: bool = False  # From the summary of an earlier call, whose frame it has.
    released: list[Guard] = field(default_factory=list)
    spoiled: list[tuple[Guard, WriteEvent]] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class WriteEvent:
    tensor: Tensor
    guard: Guard
    control: Guard  # The part of the guard that leads to the line, as opposed to the alias.
    form: WriteForm
    operation: str
    site: Site
    frame: Frame
    statement: ast.stmt | None
    loops: tuple[Round, ...]
    configured: Site | None
    effects: Effects
    target: ast.expr | None = None
    saves_before: int = 0
    result: History | None = None  # For a refused write to a leaf: what its repair would compute.


@dataclass(slots=True)
class Conflict:
    kind: Kind
    write: WriteEvent
    guard: Guard
    grad: int
    save: SaveEvent | None = None
    origin: tuple[Site, str] | None = None
    backward: tuple[Site, Frame, tuple[Round, ...]] | None = None
    entry: Function | None = None  # What the analysis called on made-up arguments, if anything.
    uncalled: bool = False  # The analysis called a `Sequential` that the code only builds.
    doubt: str | None = None
    freed_by: WriteEvent | None = None  # The earlier backward pass.
    models: frozenset[Memory] = frozenset()  # Made-up weights, which some optimizer has to hold.


def disjoint(first: Tensor, second: Tensor) -> bool:
    one, other = first.piece, second.piece
    if one is None or other is None or one[0] is not other[0]:
        return False
    return one[1] != other[1] and min(one[1], other[1]) >= 0


def shares_memory(value: Value, memory: Memory) -> bool:
    if type(value) is Choice:
        return any(shares_memory(each, memory) for _, each in value.alternatives)
    tensor = value.tensor if type(value) is Unknown else value
    return type(tensor) is Tensor and tensor.memory is memory
