"""The abstract values that stand for PyTorch's objects."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from autofix.analysis.domain.values import Object, PathCondition, Site, Value
from autofix.optable.table import Operation

if TYPE_CHECKING:
    from autofix.analysis.domain.graph import History, Storage

# How a tensor lies in memory. A tuple of swapped axes stands for a transposed one.
DENSE, SLICED, PERMUTED = "dense", "sliced", "permuted"
Layout = str | tuple[frozenset[object], ...]


class Expansion(NamedTuple):
    """Of a view in which several elements are one."""

    site: Site
    axes: tuple[int, ...]
    """Those that may be expanded. Empty once they are lost."""
    is_sure: bool


class Tensor(Value):
    __slots__ = (
        "doubt",
        "dtype",
        "expansion",
        "history",
        "layout",
        "own_dtype",
        "part",
        "piece",
        "rank",
        "refusal",
        "seen",
        "shape",
        "storage",
        "through_data",
        "via",
    )  # fmt: skip

    def __init__(self, storage: Storage, history: History, dtype: str | None = None) -> None:
        self.storage = storage
        self.history = history
        self.dtype = dtype
        self.own_dtype = False  # A cast, an array or a dataset set it, and not the model.
        self.layout: Layout = DENSE
        self.shape: object = storage  # Equal tokens mean equal shapes.
        self.rank: int | None = None
        self.via: tuple[Site, ...] = ()  # The views that lead from the memory to this tensor.
        self.doubt: str | None = None  # What must hold for it to share the memory at all.
        self.through_data = False
        self.refusal: tuple[Site, str, int] | None = None  # Site, operation, writes until then.
        self.piece: tuple[object, int] | None = None
        self.expansion: Expansion | None = None
        # The shape of the dense tensor that it is a subscript of, and the index. None transposes.
        self.part: tuple[object, ast.expr | None] | None = None
        self.seen = 0  # How many of the memory's writes went through it, or what it came from.

    def alias(self) -> Tensor:
        other = Tensor(self.storage, self.history, self.dtype)
        other.own_dtype = self.own_dtype
        other.layout = self.layout
        other.shape = self.shape
        other.rank = self.rank
        other.via = self.via
        other.doubt = self.doubt
        other.through_data = self.through_data
        other.refusal = self.refusal
        other.piece = self.piece
        other.expansion = self.expansion
        other.seen = self.seen
        return other


@dataclass(slots=True, eq=False)
class Pieces(Value):
    """What `chunk`, `split` and `unbind` return: any number of views."""

    template: list[tuple[PathCondition, Tensor]]
    made: dict[int, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Layer(Object):
    """One of torch's own layers, which the table describes. Its slots hold its options."""

    operation: Operation
    site: Site
    weights: dict[str, Tensor] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Optimizer(Value):
    weights: list[Tensor]


@dataclass(slots=True, eq=False)
class Mode(Value):
    """A context manager or decorator that sets autograd's mode."""

    grad: bool | None = None
    autocast: int | None = None  # NO, ASSUMED where it depends on a setting or device, or YES.
    copies_saves: bool = False
    inference: Site | None = None  # For `inference_mode`, which is off if `grad` is on.
