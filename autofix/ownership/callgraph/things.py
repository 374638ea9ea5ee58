"""The abstract objects, and what a call can resolve to."""

import ast
from collections.abc import Set
from dataclasses import dataclass
from enum import Enum

from autofix.index.scopes import Scope
from autofix.ownership.primitives import Primitive


class Kind(Enum):
    UNKNOWN = "anything"
    NONE = "None or False"
    DATA = "a number, a string, an array, or a structure of those"
    CONSTANT = "a tensor without a graph"
    TENSOR = "a tensor that may have a graph"

    __hash__ = object.__hash__  # Enum's own is written in Python, and slow.


UNKNOWN, NONE, DATA, CONSTANT, TENSOR = Kind


@dataclass(frozen=True, slots=True)
class Leaf:
    """A tensor that is made to require a gradient here."""

    node: ast.Call


@dataclass(frozen=True, slots=True)
class Flag:
    """A literal `True`, which may end up as somebody's `inplace`."""

    node: ast.Constant | None
    """None in a file that no fix is about."""


@dataclass(frozen=True, slots=True)
class Module:
    path: str


@dataclass(frozen=True, slots=True)
class External:
    """A dotted name in a package whose source is not read."""

    name: str


@dataclass(frozen=True, slots=True)
class Function:
    scope: Scope
    is_bound: bool = False


@dataclass(frozen=True, slots=True)
class Class:
    scope: Scope


@dataclass(frozen=True, slots=True)
class Instance:
    scope: Scope


@dataclass(frozen=True, slots=True)
class Super:
    scope: Scope
    receiver: "Instance | Class"


@dataclass(frozen=True, slots=True)
class Layer:
    node: ast.AST
    primitive: Primitive


@dataclass(frozen=True, slots=True)
class Container:
    """`kind` is `list`, `dict`, `tuple` or `Sequential`. `part` tells those of one node apart."""

    node: ast.AST
    kind: str = "list"
    part: object = None


@dataclass(frozen=True, slots=True)
class Partial:
    node: ast.AST
    has_positional: bool


@dataclass(frozen=True, slots=True)
class Method:
    """A method without source, of a tensor, a module or a container."""

    receiver: "Thing"
    name: str


Thing = (
    Kind | Leaf | Flag | Module | External | Function | Class | Instance | Super | Layer
    | Container | Partial | Method
)  # fmt: skip
Things = Set[Thing]
NOTHING: Things = frozenset()


def is_tensor(thing: Thing) -> bool:
    return thing is TENSOR or thing is CONSTANT or type(thing) is Leaf


def may_have_graph(things: Things) -> bool:
    return not all(each in (CONSTANT, DATA, NONE) or type(each) is Flag for each in things)


@dataclass(frozen=True, slots=True)
class Step:
    """The call that a `Sequential` makes of one of its members."""

    chain: Container
    member: Thing


Site = ast.AST | Step
Body = Scope | Container
"""What runs for a call: a function, or a `Sequential`."""


@dataclass(frozen=True, slots=True)
class Enter:
    """`shift` is 1 if `self` goes before the arguments."""

    body: Body
    shift: int = 0


@dataclass(frozen=True, slots=True)
class Apply:
    primitive: Primitive
    is_method: bool = False
    built: ast.AST | None = None
    """For a layer, the call that builds it."""


@dataclass(frozen=True, slots=True)
class Builtin:
    """A function or a method that works on containers."""

    name: str
    is_method: bool = False


@dataclass(frozen=True, slots=True)
class Keep:
    """Known code that holds on to its arguments, such as a constructor."""


@dataclass(frozen=True, slots=True)
class Unresolved:
    """Code that may do anything."""


Target = Enter | Apply | Builtin | Keep | Unresolved


HOOKS = {"register_forward_pre_hook": True, "register_forward_hook": False}
"""Whether each kind runs before the call."""
GLOBAL_HOOKS = {each.replace("register_", "register_module_"): each for each in HOOKS}
"""The functions that register one of those kinds on `EVERY_MODULE`."""
EVERY_MODULE = "every module"


@dataclass(frozen=True, slots=True)
class Hook:
    target: Target
    is_before: bool
    is_certain: bool
    """It was registered on this very module, and not on one that is unresolved."""
