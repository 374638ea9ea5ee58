"""The abstract values that expressions evaluate to. torch_values.py has PyTorch's."""

from __future__ import annotations

import ast
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from autofix.analysis.domain.graph import Node
    from autofix.analysis.domain.scopes import Module, Scope
    from autofix.analysis.domain.torch_values import Tensor
    from autofix.index.facts import Facts

# A conjunction of conditions: the number of each, negated where it does not hold.
PathCondition = frozenset[int]
ALWAYS: PathCondition = frozenset()
Site = tuple["Module", ast.expr | ast.stmt]

# Whether a tensor needs a gradient.
NO, ASSUMED, YES = 0, 1, 2
# Who else may hold a value's memory.
FRESH, FOREIGN, ARGUMENT, STATE = 0, 1, 2, 3
# `born` of a container that all entry points share, and that none may change.
FROZEN = -1
NO_CALLS: frozenset[ast.AST] = frozenset()


class Value:
    __slots__ = ()


@dataclass(slots=True, eq=False)
class Const(Value):
    value: Any
    site: Site | None = None  # For the `True` of `inplace=True`: where it stands.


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


@dataclass(slots=True, eq=False)
class Choice(Value):
    """One of several values, depending on the branches taken. The likeliest comes first."""

    alternatives: list[tuple[PathCondition, Value]]


@dataclass(slots=True, eq=False)
class Perhaps(Value):
    """An item that was appended to a list on some paths only."""

    path_condition: PathCondition
    value: Value


@dataclass(slots=True, eq=False)
class Mutable(Value):
    """Something with slots that branches may set differently."""

    born: int
    slots: Any


@dataclass(slots=True, eq=False)
class Seq(Mutable):
    """A list or tuple, or a `Sequential`, `ModuleList` or `ParameterList`."""

    slots: list[Value]
    kind: str
    path_condition: PathCondition = ALWAYS
    open: bool = False  # It may be longer than its items.
    fields: dict[str, int] | None = None


@dataclass(slots=True, eq=False)
class Dict(Mutable):
    slots: dict[Any, Value]
    is_global: bool = False  # It was made while a module loaded, as registries are.
    open: bool = False
    factory: Value | None = None  # For a `defaultdict`.


@dataclass(slots=True, eq=False)
class Function(Value):
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    name: str
    owner: Class | None = None
    binding: str = "method"  # Or "staticmethod", "classmethod", "property".
    without_grad: bool = False
    inference: Site | None = None  # Its `inference_mode` decorator.
    decorators: tuple[ast.expr, ...] = ()  # Those that are not known by name.

    @property
    def facts(self) -> Facts:
        return self.scope.module.facts.of(self.node)


@dataclass(slots=True, eq=False)
class Class(Value):
    node: ast.ClassDef
    name: str
    body: Scope
    bases: list[Value]
    mro: list[Class] = field(default_factory=list)
    external: list[str] = field(default_factory=list)  # Bases without source, as `nn.Module` is.


@dataclass(slots=True, eq=False)
class Object(Mutable):
    """What has attributes, and may be a module."""

    slots: dict[str, Value]
    _: KW_ONLY
    called: bool = False
    replaceable: bool = False  # Its class is the default of an option.
    hooked: Site | None = None  # Where a full backward hook was registered.
    forward_hooks: tuple[Value, ...] = ()


@dataclass(slots=True, eq=False)
class Instance(Object):
    kind: Class | None
    base: Value | None = None  # The layer or container that it extends.
    arguments: dict[str, Value] = field(default_factory=dict)
    pending: frozenset[ast.AST] = NO_CALLS


@dataclass(slots=True, eq=False)
class Partial(Value):
    """A callable with some arguments filled in, which includes a bound method."""

    function: Value
    args: list[Value]
    kwargs: dict[str, Value]


@dataclass(slots=True, eq=False)
class Method(Value):
    """A method of a value whose class has no source here: a tensor, a list, a layer."""

    receiver: Value
    name: str


@dataclass(slots=True, eq=False)
class Super(Value):
    after: Class
    receiver: Value


@dataclass(slots=True, eq=False)
class External(Value):
    """Something known by its dotted name alone, such as `torch.relu` or `builtins.len`."""

    name: str


@dataclass(slots=True, eq=False)
class Package(Value):
    """An imported module, by the path of its file or, for a namespace package, its folder."""

    path: str


@dataclass(slots=True, eq=False)
class Range(Value):
    start: int | None
    stop: int | None
    step: int | None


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
