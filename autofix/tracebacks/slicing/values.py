"""What a slice ends in."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

from autofix.hazard import Span
from autofix.index.scopes import File, Scope

Kind = Literal[
    "result",  # Of the operation of torch that `name` has, as the table spells it.
    "weight",
    "unresolved",  # The result of a call, or an attribute, that may be anything.
    "argument",  # That of a caller who was not found.
    "plain",  # A number, a string or an array.
    "container",
    "layer",  # One of torch's.
    "instance",
    "class",
    "function",
    "module",  # `name` is its path.
    "external",  # `name` is dotted.
]
View = Literal["", "view", "piece"]
MAY_BE_TENSORS = ("result", "weight", "unresolved", "argument")
Definition = ast.FunctionDef | ast.AsyncFunctionDef


class Site(NamedTuple):
    file: File
    node: ast.AST

    def at(self, node: ast.AST) -> "Site":
        return Site(self.file, node)

    @property
    def parent(self) -> "Site":
        return Site(self.file, self.file.parents[self.node])

    @property
    def statement(self) -> "Site":
        return Site(self.file, self.file.statement_of(self.node))

    @property
    def scope(self) -> Scope:
        """The function, class or module as part of which it runs."""
        return self.file.scope_of(self.node).frame

    @property
    def callee(self) -> "Site":
        """What a call calls. Anything else stands for itself."""
        return Site(self.file, self.node.func) if isinstance(self.node, ast.Call) else self

    @property
    def span(self) -> Span:
        return self.file.source.span(cast(ast.expr, self.node))

    @property
    def text(self) -> str:
        return self.file.source.excerpt(self.span)


@dataclass(frozen=True, slots=True, eq=False)
class Frame:
    """One call of a function, which gives its parameters their values."""

    function: Site
    call: Site | None
    """None if the arguments are not spelled out, as for a layer of a `Sequential`."""
    receiver: "Value | None"
    outer: "Frame | None"
    """That in which the call is made."""
    entry: Site | None = None
    """The call that leads here, whether or not its arguments are the function's."""

    def outwards(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.outer


class Value(NamedTuple):
    kind: Kind
    site: Site
    """Where it is made. For a function, a class and an instance, the definition."""
    frame: Frame | None = None
    name: str = ""
    owner: "Value | None" = None
    """A method's receiver, the layer that gave a result, or the call that built an instance."""
    view: View = ""
    """How it is derived from what `site` made. Autograd refuses a write to a piece."""
    is_part: bool = False
    """It is an item or an attribute of what unresolved code made, which may be no tensor."""

    def viewed(self, view: View = "view") -> "Value":
        return self._replace(view="piece" if self.view == "piece" else view)


Values = tuple[Value, ...]
