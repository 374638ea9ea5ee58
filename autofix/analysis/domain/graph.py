"""Autograd's data: memory, the nodes that save it, and the events of a run."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from autofix.analysis.domain.torch_values import Tensor
from autofix.analysis.domain.values import (
    ALWAYS,
    NO_CALLS,
    Choice,
    Function,
    PathCondition,
    Site,
    Unknown,
    Value,
)
from autofix.hazard import Effects, Kind, Release, WriteForm
from autofix.index.closure import reachable

if TYPE_CHECKING:
    from autofix.analysis.domain.frames import Frame, Operands, Round

# How sure it is that a value is a tensor, rather than a number or an array.
MAYBE, ARRAY, TENSOR = 0, 1, 2
Role = Literal["input", "output", "weight"]


@dataclass(slots=True, eq=False)
class Storage:
    """What shares one version counter."""

    kind: int
    origin: int
    site: Site
    loops: tuple[Round, ...]
    parameter: bool = False
    pending: frozenset[ast.AST] = NO_CALLS
    unknown: bool = False  # It was not seen being made.
    tested: int = 0  # The condition that it is a tensor, if the code asks.
    graphless: bool = False  # It was made with no graph, as under `no_grad`.
    inference: Site | None = None  # The `inference_mode` under which it was made.
    made_up: bool = False  # It stands for the weights of an unresolved model.
    trained: bool = False  # It is a leaf that needs a gradient.
    gradient_wanted: bool = False  # An optimizer has it, or its gradient is asked for.
    device: str | None = None  # "cpu" or "cuda", where the code shows which.
    saves: list[SaveEvent] = field(default_factory=list)
    writes: list[WriteEvent] = field(default_factory=list)
    perhaps_of: Tensor | None = None  # Too doubtful to report, too likely to ignore.


def sharing(storage: Storage) -> list[Storage]:
    """The memory, and what it may be a mere view of, as the result of a dropout or cast is."""
    return reachable([storage], lambda each: [each.perhaps_of.storage] if each.perhaps_of else [])


@dataclass(slots=True, eq=False)
class Node:
    parents: list[Node]
    leaf: History | None = None
    path_condition: PathCondition = ALWAYS  # The paths on which the graph has it.
    is_unresolved: bool = False  # It stands for code that may as well detach.
    has_parts: bool = False  # It stands for several results, whose graphs may be apart.
    model: Storage | None = None  # The made-up weight of that code, if it is a model.
    saves: list[SaveEvent] = field(default_factory=list)
    backward: Callable[[], None] | None = None  # Runs a custom Function's own.


def ancestors(starts: Iterable[Node]) -> set[Node]:
    """The nodes, and all that a backward pass from them reaches."""
    return set(reachable(starts, lambda node: node.parents))


def leading_to(ends: Iterable[Node], among: Iterable[Node]) -> set[Node]:
    """The ends, and the nodes from which a backward pass reaches one."""
    children = defaultdict(list)
    for node in among:
        for parent in node.parents:
            children[parent].append(node)
    return set(reachable(ends, children.__getitem__))


@dataclass(slots=True, eq=False)
class History:
    """A tensor's place in the graph. Views share their base's, and `detach` starts a new one."""

    grad: int
    node: Node | None
    leaf: bool = False
    likely_leaf: bool = False  # It is the `weight` or `bias` of an unresolved layer.
    has_gradient: bool = False
    gradient_condition: PathCondition = ALWAYS  # The paths on which it last got one.
    unsure: bool = False  # Part of it came from unresolved code, where it may have got a graph.
    second_order: bool = False  # It was computed from a gradient that has a graph.
    # For a view that was made under `no_grad`: where, and whether its base needs a gradient.
    untracked: tuple[Site, int] | None = None


@dataclass(slots=True, eq=False)
class SaveEvent:
    tensor: Tensor
    path_condition: PathCondition
    grad: int
    operation: str
    role: Role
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
    guessed: bool = False  # By a layer without source. A caller that shows the layer knows better.
    replayed: bool = False  # From the summary of an earlier call, whose frame it has.
    released: list[PathCondition] = field(default_factory=list)
    invalidated: list[tuple[PathCondition, WriteEvent]] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class WriteEvent:
    tensor: Tensor
    path_condition: PathCondition
    control: PathCondition  # The part that leads to the line, as opposed to the alias.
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
    path_condition: PathCondition
    grad: int
    save: SaveEvent | None = None
    origin: tuple[Site, str] | None = None
    backward: tuple[Site, Frame, tuple[Round, ...]] | None = None
    entry: Function | None = None  # What the analysis called on made-up arguments, if anything.
    uncalled: bool = False  # The analysis called a `Sequential` that the code only builds.
    doubt: str | None = None
    freed_by: WriteEvent | None = None  # The earlier backward pass.
    models: frozenset[Storage] = frozenset()  # Made-up weights, which some optimizer has to hold.


def disjoint(first: Tensor, second: Tensor) -> bool:
    one, other = first.piece, second.piece
    if one is None or other is None or one[0] is not other[0]:
        return False
    return one[1] != other[1] and min(one[1], other[1]) >= 0


def shares_storage(value: Value, storage: Storage) -> bool:
    if type(value) is Choice:
        return any(shares_storage(each, storage) for _, each in value.alternatives)
    tensor = value.tensor if type(value) is Unknown else value
    return type(tensor) is Tensor and tensor.storage is storage
