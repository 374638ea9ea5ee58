"""A hazard: a write to memory that autograd will still read, or that autograd refuses.

Plain data, shared by whatever finds hazards and by the rules, codemods and verifier.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Kind = Literal[
    "saved",
    "freed",  # The "write" is a backward pass, which needs what an earlier one has freed.
    "leaf",
    "multi-view",
    "stale-view",
    "no-grad-view",
    "expanded",
    "overlap",
    "inference-write",
    "inference-save",  # The "write" is the operation that has to save the tensor.
    "no-graph",  # The "write" is where a loss lost its graph.
]
WriteForm = Literal[
    "index", "augmented", "method", "out", "flag", "hidden", "step", "call", "backward"
]
Release = tuple[int, int]
BUFFER_BROADCAST = "DistributedDataParallel"
"""The `operation` of the write with which that wrapper starts a forward pass."""
BACKWARD_HOOK = "register_full_backward_hook"
"""The `origin_operation` of the views that such a hook hands out."""
SEEN_DENSE = "dense"
"""The `origin_operation` of an overlap in a tensor that was seen being made contiguous."""


def release_name(release: Release) -> str:
    return f"{release[0]}.{release[1]}"


class Span(NamedTuple):
    """A range of a file's Python text, by absolute path. Characters from 1, end exclusive."""

    path: str
    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True, slots=True)
class Call:
    """One frame of a stack, outermost first: a function, and the line that it is running."""

    path: str
    function: str
    """The qualified name; empty for a script's top level."""
    line: int
    owner: tuple[str, str] | None = None
    """The file and name of the class of `self`."""
    constructor: str = "{}"
    """The constant arguments that `self` was built with, as a JSON object."""
    callee: str = ""
    """What the line calls, as it is written, such as `self.act`. Empty for an operator."""
    operation: str = ""
    """In the last frame of a save, the layer or function of torch that the callee stands for."""


@dataclass(frozen=True, slots=True)
class Save:
    span: Span
    operation: str
    role: Literal["input", "output", "weight"]
    operand: Span | None = None
    """The expression to clone so that autograd keeps a private copy, where there is one."""
    stack: tuple[Call, ...] = ()
    passed: Span | None = None
    """For an input of a saver in another function: the argument that it was passed as."""
    old_release: bool = False
    """Current releases of torch do not make it."""
    configured: Span | None = None
    """Where `inplace=True` was set, if the saver is itself in-place."""
    written: Span | None = None
    """What the saver writes to, if it is itself in-place."""
    spared: tuple[Release, ...] = ()
    """The measured releases of torch that do not make it. Empty if all that count do."""
    computed: bool = False
    """The tensor is known to have a place in the graph, and to be no leaf."""
    sizes: tuple[int, ...] = ()
    """Sizes that the tensor's shape is known to include."""


@dataclass(frozen=True, slots=True)
class Write:
    span: Span
    form: WriteForm
    operation: str
    text: str
    configured: Span | None = None
    """Where `inplace=True` or `max_norm` was set."""
    callers: tuple[Span, ...] = ()
    """Other lines of the same write, such as the call that reaches it."""
    stack: tuple[Call, ...] = ()
    through_data: bool = False
    updates_weights: bool = False


@dataclass(slots=True)
class Effects:
    """What a fix must preserve about a write, over every way in which the write was reached."""

    target: Span | None = None
    """The expression whose memory is written."""
    name: str | None = None
    """A variable that holds the written tensor, and that a fix could rebind."""
    without_grad: bool = False
    cuts_graph: bool = False
    """It is under `no_grad`, to a tensor that may have a graph, which a new tensor would lack."""
    changes_dtype: bool = False
    """The out-of-place spelling would give another dtype."""
    may_change_dtype: bool = False
    """The code gives a reason to doubt that it keeps the dtype: a cast, an array, an autocast."""
    mixes_tensors: bool = False
    """Another tensor takes part, so that the result's dtype depends on two."""
    strided: bool = False
    """The target is not contiguous, and an out-of-place result might be."""
    whole: bool = False
    """The target is a tensor in its own right, not a subscript of one."""
    index: Literal["mask", "indices", ""] = ""
    """A boolean mask of the target's shape, or a 1-D int64 tensor, as the only index."""
    value: Literal["scalar", "same-mask", ""] = ""
    setup: bool = False
    """An initialisation or an update, as opposed to part of a forward pass."""
    value_has_graph: bool = False
    """What is written needs a gradient."""
    graph_is_seen: bool = False
    """That was seen, and not just assumed of unknown code."""
    adapts: bool = False
    """It is computed from gradients that have a graph, as in meta-learning."""
    leaf_needed: bool = False
    """Somebody wants the gradient of the written leaf."""
    own_flag: bool = False
    """`inplace` defaults to False where it is passed, so the argument can simply go."""

    def merge(self, other: "Effects") -> None:
        self.target = self.target if self.target == other.target else None
        self.name = self.name if self.name == other.name else None
        self.without_grad |= other.without_grad
        self.cuts_graph |= other.cuts_graph
        self.changes_dtype |= other.changes_dtype
        self.may_change_dtype |= other.may_change_dtype
        self.mixes_tensors |= other.mixes_tensors
        self.strided |= other.strided
        self.value_has_graph |= other.value_has_graph
        self.graph_is_seen &= other.graph_is_seen
        self.adapts |= other.adapts
        self.leaf_needed |= other.leaf_needed
        self.whole &= other.whole
        self.index = self.index if self.index == other.index else ""
        self.value = self.value if self.value == other.value else ""
        self.setup &= other.setup
        self.own_flag &= other.own_flag


@dataclass(frozen=True, slots=True)
class Stale:
    """A tensor that outlives an update of the weights that it was computed with."""

    name: str
    """As the code that holds it at the update spells it, such as `hidden` or `losses["g"]`."""
    span: Span
    """The statement that computed it."""
    cause: Literal["shared", "outside", "carried"]
    """It is from earlier in the iteration, from before the loop, or from the last iteration."""
    optimizer: str = ""
    """As the code spells it. Empty for an update by hand."""


@dataclass(frozen=True, slots=True)
class PackageWrite:
    """The write within a package's model that meets the user's backward hook."""

    span: Span
    text: str
    is_layer: bool = False
    """It is a layer with `inplace=True`, and `span` is where that is set."""


@dataclass(frozen=True, slots=True)
class Hazard:
    kind: Kind
    write: Write
    saves: tuple[Save, ...] = ()
    origin: Span | None = None
    """For a refused write: where the leaf, the views or the inference tensor were made."""
    origin_operation: str = ""
    aliases: tuple[Span, ...] = ()
    backward: Span | None = None
    """The pass that reads the save. For a freed graph, the earlier pass that freed it."""
    backward_stack: tuple[Call, ...] = ()
    condition: str | None = None
    """What must hold for the write to do harm, as a clause. None if it always does."""
    silent: bool = False
    """PyTorch raises nothing, and the gradient is wrong."""
    reused: bool = False
    """The memory outlives the loop that saves and writes it."""
    carried: bool = False
    """The save comes from an earlier iteration than the backward that reads it."""
    stale: tuple[Stale, ...] = ()
    packaged: PackageWrite | None = None
    branches: tuple[tuple[str, int, bool], ...] = ()
    """The file, line and outcome of each test that leads here."""
    uncalled: bool = False
    """It lies within a `Sequential` that the stacks build, and that no code in sight calls."""
    effects: Effects = field(default_factory=Effects)

    @property
    def is_of_a_loop(self) -> bool:
        """Its repairs are those of a training loop."""
        return self.write.updates_weights or self.kind == "freed"

    @property
    def old_release(self) -> bool:
        return bool(self.saves) and all(save.old_release for save in self.saves)

    @property
    def spared(self) -> tuple[Release, ...]:
        """The measured releases of torch that make none of its saves."""
        first = self.saves[0].spared if self.saves else ()
        return tuple(each for each in first if all(each in save.spared for save in self.saves))

    @property
    def key(self) -> tuple[str, int, int, Span | None]:
        """Hazards with one key are one finding. A chain of methods starts at one place."""
        span = self.write.span
        return span.path, span.line, span.column, self.write.configured
