"""The abstract values that expressions evaluate to."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from autofix.analysis.domain.graph import History, Memory, Node
    from autofix.analysis.domain.scopes import Module, Scope
    from autofix.index.facts import Facts
    from autofix.optable.table import Operation

# A conjunction of conditions: the number of each, negated where it does not hold.
Guard = frozenset[int]
ALWAYS: Guard = frozenset()
Site = tuple["Module", ast.expr | ast.stmt]

# Whether a tensor needs a gradient.
NO, ASSUMED, YES = 0, 1, 2
# Who else may hold a value's memory.
FRESH, FOREIGN, ARGUMENT, STATE = 0, 1, 2, 3
# How a tensor lies in memory. A tuple of swapped axes stands for a transposed one.
DENSE, SLICED, PERMUTED = "dense", "sliced", "permuted"
Layout = str | tuple[frozenset[object], ...]
# `born` of a container that all roots share, and that none may change.
FROZEN = -1
NO_CALLS: frozenset[ast.AST] = frozenset()


class Value:
    __slots__ = ()


class Const(Value):
    __slots__ = ("site", "value")

    def __init__(self, value: Any, site: Site | None = None) -> None:
        self.value = value
        self.site = site  # For the `True` of `inplace=True`: where it stands.


NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


class Unknown(Value):
    """A value that the source does not determine. It becomes a tensor once it is used as one."""

    __slots__ = (
        "default", "derived", "device", "dtype", "grad", "graphless", "inference",
        "is_data", "is_input", "least", "literal", "nodes", "option", "origin", "pending", "plain",
        "schema", "single", "tensor",
    )  # fmt: skip

    def __init__(
        self,
        plain: bool = False,
        grad: int = NO,
        nodes: tuple[Node, ...] = (),
        origin: int = FOREIGN,
    ) -> None:
        self.plain = plain  # Known to be no tensor.
        self.grad = grad
        self.nodes = nodes  # The parts of the graph that it may have been computed from.
        self.origin = origin
        self.tensor: Tensor | None = None
        self.option: str | None = None  # The argument or setting that decides it.
        self.default: Value | None = None
        self.schema: Class | None = None  # For a config object: the class with its defaults.
        self.literal = 0  # The condition that it is true.
        self.derived: dict[object, Value] | None = None
        self.least: int | None = None  # For a loop counter after the first round.
        self.is_input = False  # The first argument of a `forward`, which is no mere number.
        self.single = False  # Known to be one number, as a tensor or not.
        self.dtype: str | None = None  # For a NumPy array.
        self.device: str | None = None  # For a `torch.device`.
        self.graphless = False  # Known to have no graph, where `grad` only says that none was seen.
        self.inference: Site | None = None  # The `inference_mode` under which it was made.
        self.is_data = origin == FOREIGN and not grad  # It may have any dtype, as a dataset's does.
        self.pending = NO_CALLS  # The skipped calls that it came from or went into.

    def derive(self, key: object, make: Callable[[], Value]) -> Value:
        """Asking twice gives the same value, so that two tests of it agree."""
        if self.derived is None:
            self.derived = {}
        if key not in self.derived:
            part = self.derived[key] = make()
            for node in self.nodes if getattr(part, "nodes", None) is self.nodes else ():
                node.has_parts = True
        return self.derived[key]


class Choice(Value):
    """One of several values, depending on the branches taken. The likeliest comes first."""

    __slots__ = ("alternatives", "literal")

    def __init__(self, alternatives: list[tuple[Guard, Value]]) -> None:
        self.alternatives = alternatives
        self.literal = 0


class Perhaps(Value):
    """An item that was appended to a list on some paths only."""

    __slots__ = ("guard", "value")

    def __init__(self, guard: Guard, value: Value) -> None:
        self.guard = guard
        self.value = value


class Expansion(NamedTuple):
    """Of a view in which several elements are one."""

    site: Site
    axes: tuple[int, ...]
    """Those that may be expanded. Empty once they are lost."""
    is_sure: bool


class Tensor(Value):
    __slots__ = (
        "doubt", "dtype", "expansion", "history", "layout", "memory", "own_dtype", "part", "piece",
        "rank", "refusal", "seen", "shape", "through_data", "via",
    )  # fmt: skip

    def __init__(self, memory: Memory, history: History, dtype: str | None = None) -> None:
        self.memory = memory
        self.history = history
        self.dtype = dtype
        self.own_dtype = False  # A cast, an array or a dataset set it, and not the model.
        self.layout: Layout = DENSE
        self.shape: object = memory  # Equal tokens mean equal shapes.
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
        other = Tensor(self.memory, self.history, self.dtype)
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


class Mutable(Value):
    """Something with slots that branches may set differently."""

    __slots__ = ("born", "slots")
    born: int
    slots: Any


class Seq(Mutable):
    """A list or tuple, or a `Sequential`, `ModuleList` or `ParameterList`."""

    __slots__ = ("fields", "guard", "kind", "open")
    slots: list[Value]

    def __init__(self, kind: str, items: list[Value], born: int, guard: Guard = ALWAYS) -> None:
        self.kind = kind
        self.slots = items
        self.born = born
        self.guard = guard
        self.open = False  # It may be longer than its items.
        self.fields: dict[str, int] | None = None


class Dict(Mutable):
    __slots__ = ("factory", "is_global", "open")
    slots: dict[Any, Value]

    def __init__(self, items: dict[Any, Value], born: int) -> None:
        self.slots = items
        self.born = born
        self.open = False
        self.factory: Value | None = None  # For a `defaultdict`.
        self.is_global = False  # It was made while a module loaded, as registries are.


class Pieces(Value):
    """What `chunk`, `split` and `unbind` return: any number of views."""

    __slots__ = ("made", "template")

    def __init__(self, template: list[tuple[Guard, Tensor]]) -> None:
        self.template = template
        self.made: dict[int, Value] = {}


class Function(Value):
    __slots__ = (
        "binding",
        "decorators",
        "inference",
        "name",
        "node",
        "owner",
        "scope",
        "without_grad",
    )

    def __init__(
        self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope, name: str
    ) -> None:
        self.node = node
        self.scope = scope
        self.name = name
        self.owner: Class | None = None
        self.binding = "method"  # Or "staticmethod", "classmethod", "property".
        self.without_grad = False
        self.inference: Site | None = None  # Its `inference_mode` decorator.
        self.decorators: tuple[ast.expr, ...] = ()  # Those that are not known by name.

    @property
    def facts(self) -> Facts:
        return self.scope.module.facts.of(self.node)


class Class(Value):
    __slots__ = ("bases", "body", "external", "mro", "name", "node")

    def __init__(self, node: ast.ClassDef, name: str, body: Scope, bases: list[Value]) -> None:
        self.node = node
        self.name = name
        self.body = body
        self.bases = bases
        self.mro: list[Class] = [self]
        self.external: list[str] = []  # Bases whose source is not followed, such as `nn.Module`.


class Instance(Mutable):
    __slots__ = (
        "arguments",
        "base",
        "called",
        "forward_hooks",
        "hooked",
        "kind",
        "pending",
        "replaceable",
    )
    slots: dict[str, Value]

    def __init__(self, kind: Class | None, born: int) -> None:
        self.kind = kind
        self.slots = {}
        self.born = born
        self.base: Value | None = None  # The layer or container that it extends.
        self.arguments: dict[str, Value] = {}
        self.called = False
        self.pending = NO_CALLS
        self.replaceable = False  # Its class is the default of an option.
        self.hooked: Site | None = None  # Where a full backward hook was registered.
        self.forward_hooks: tuple[Value, ...] = ()


class Layer(Mutable):
    """One of torch's own layers, which the table describes."""

    __slots__ = ("called", "forward_hooks", "hooked", "operation", "replaceable", "site", "weights")
    slots: dict[str, Value]

    def __init__(
        self, operation: Operation, options: dict[str, Value], site: Site, born: int
    ) -> None:
        self.operation = operation
        self.slots = options
        self.site = site
        self.born = born
        self.weights: dict[str, Tensor] = {}
        self.called = False
        self.replaceable = False
        self.hooked: Site | None = None  # Where a full backward hook was registered.
        self.forward_hooks: tuple[Value, ...] = ()


class Partial(Value):
    """A callable with some arguments filled in, which includes a bound method."""

    __slots__ = ("args", "function", "kwargs")

    def __init__(self, function: Value, args: list[Value], kwargs: dict[str, Value]) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs


class Method(Value):
    """A method of a value whose class has no source here: a tensor, a list, a layer."""

    __slots__ = ("name", "receiver")

    def __init__(self, receiver: Value, name: str) -> None:
        self.receiver = receiver
        self.name = name


class Super(Value):
    __slots__ = ("after", "receiver")

    def __init__(self, after: Class, receiver: Value) -> None:
        self.after = after
        self.receiver = receiver


class External(Value):
    """Something known by its dotted name alone, such as `torch.relu` or `builtins.len`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        self.name = name


class Package(Value):
    """An imported module, by the path of its file or, for a namespace package, its folder."""

    __slots__ = ("path",)

    def __init__(self, path: str) -> None:
        self.path = path


class Optimizer(Value):
    __slots__ = ("weights",)

    def __init__(self, weights: list[Tensor]) -> None:
        self.weights = weights


class Mode(Value):
    """A context manager or decorator that sets autograd's mode."""

    __slots__ = ("autocast", "copies_saves", "grad", "inference")

    def __init__(
        self, grad: bool | None = None, autocast: int | None = None, copies_saves: bool = False
    ) -> None:
        self.grad = grad
        self.autocast = autocast  # NO, ASSUMED where it depends on a setting or device, or YES.
        self.copies_saves = copies_saves
        self.inference: Site | None = None  # For `inference_mode`, which is off if `grad` is on.


class Range(Value):
    __slots__ = ("start", "step", "stop")

    def __init__(self, start: int | None, stop: int | None, step: int | None) -> None:
        self.start = start
        self.stop = stop
        self.step = step


def plain() -> Unknown:
    """A number, a string or the like."""
    return Unknown(True)


def chosen_by(key: Value, found: Unknown) -> Unknown:
    """What a lookup gives depends on the skipped calls that made its key."""
    if type(key) is Unknown:
        found.pending = key.pending
    return found


def usual(value: Value) -> Value:
    """What the value is when every option has its default."""
    while True:
        if type(value) is Choice:
            value = value.alternatives[0][1]
        elif type(value) is Unknown and value.default is not None:
            value = value.default
        else:
            return value


def constant(value: Value | None) -> Any:
    """The usual value if it is a constant, else None."""
    settled = None if value is None else usual(value)
    return settled.value if type(settled) is Const else None


def option(name: str | None, default: Value | None) -> Unknown:
    """A value that the user may set. Defaults other than None tell that it is no tensor."""
    value = Unknown(type(default) is Const and default.value is not None, origin=STATE)
    value.option = name
    value.default = default
    return value


def following(source: Value, default: Value) -> Value:
    """A result computed from the usual value of `source`, which stays as open as `source` is."""
    if type(source) is Const or type(default) is not Const:
        return default
    return option(source.option if type(source) is Unknown else None, default)
