"""What a piece of code names, calls and writes, from one walk of its tree.

Comments and layout are not in the tree, and the walk leaves out docstrings and annotations. So
whatever is decided from these facts is the same however the code is written down.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar

from autofix.index.scopes import fields_with_code, last_name

_Node = TypeVar("_Node", bound=ast.AST)
_IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
_ARITHMETIC = (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Pow)
_ANNOTATIONS = ("annotation", "returns", "type_params")
_CHILDREN: dict[type, tuple[str, ...]] = {}


class Facts:
    def __init__(self, code: Iterable[ast.AST] = ()) -> None:
        self.names: set[str] = set()
        """The variables that it reads or assigns."""
        self.members: list[ast.Attribute] = []
        self.functions: set[str] = set()
        """What it calls by a bare name."""
        self.methods: set[str] = set()
        """What it calls after a dot."""
        self.calls: list[ast.Call] = []
        self.keywords: list[ast.keyword] = []
        self.strings: set[str] = set()
        self._nodes: dict[type, list[Any]] = defaultdict(list)
        self._walk(list(code))

    def _walk(self, pending: list[Any]) -> None:
        """This meets every node of a project, so the commonest kinds come first."""
        push, nodes = pending.append, self._nodes
        name, member = self.names.add, self.members.append
        for node in pending:
            kind = type(node)
            if kind is ast.Name:
                name(node.id)
            elif kind is ast.Constant:
                if type(node.value) is str:
                    self.strings.add(node.value)
            elif kind is ast.Attribute:
                member(node)
                push(node.value)
            elif kind is ast.Call:
                self.calls.append(node)
                push(callee := node.func)
                if type(callee) is ast.Attribute:
                    self.methods.add(callee.attr)
                elif type(callee) is ast.Name:
                    self.functions.add(callee.id)
                pending += node.args
                self.keywords += node.keywords
                for keyword in node.keywords:
                    push(keyword.value)
            elif kind is not ast.Expr or type(node.value) is not ast.Constant:
                nodes[kind].append(node)
                for field in _CHILDREN[kind] if kind in _CHILDREN else _children_of(kind):
                    child = getattr(node, field)
                    if type(child) is list:
                        pending += child
                    elif child is not None:
                        push(child)

    @classmethod
    def joined(cls, parts: Iterable["Facts"]) -> "Facts":
        whole = cls()
        for part in parts:
            whole.names |= part.names
            whole.members += part.members
            whole.functions |= part.functions
            whole.methods |= part.methods
            whole.strings |= part.strings
            whole.calls += part.calls
            whole.keywords += part.keywords
            for kind, nodes in part._nodes.items():
                whole._nodes[kind] += nodes
        return whole

    def every(self, kind: type[_Node]) -> list[_Node]:
        """The nodes of any kind that has no field of its own above."""
        return self._nodes.get(kind, [])

    @cached_property
    def attributes(self) -> set[str]:
        return {each.attr for each in self.members}

    @cached_property
    def called(self) -> set[str]:
        return self.functions | self.methods

    @cached_property
    def defined(self) -> set[str]:
        """The names of its functions and classes, its own among them."""
        kinds = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
        return {each.name for kind in kinds for each in self._nodes.get(kind, ())}

    @cached_property
    def identifiers(self) -> set[str]:
        """Its variables, attributes and keywords."""
        return self.names | self.attributes | {each.arg for each in self.keywords if each.arg}

    @cached_property
    def keys(self) -> set[str]:
        """The words of the strings that could name something, as prose does not."""
        return set(_IDENTIFIER.findall(" ".join(s for s in self.strings if " " not in s)))

    @cached_property
    def imported(self) -> set[str]:
        """The modules that it imports, and the names that it takes from them."""
        sources = self.every(ast.ImportFrom)
        names = {name.name for each in self.every(ast.Import) for name in each.names}
        names |= {name.name for each in sources for name in each.names}
        return names | {each.module for each in sources if each.module}

    @cached_property
    def size(self) -> int:
        """The number of its statements."""
        return sum(len(each) for kind, each in self._nodes.items() if issubclass(kind, ast.stmt))

    def has(self, pattern: re.Pattern[str]) -> bool:
        """Whether any identifier matches."""
        return any(map(pattern.search, self.identifiers))

    def refers_to(self, name: str) -> bool:
        """As a variable, as a member of a module, or as a key of a registry."""
        return name in self.names or name in self.attributes or name in self.keys

    def calls_to(self, name: str) -> list[ast.Call]:
        return [c for c in self.calls if last_name(c.func) == name] if name in self.called else []

    def given_as(self, keyword: str) -> list[ast.expr]:
        return [each.value for each in self.keywords if each.arg == keyword]

    def assignments(self) -> Iterator[tuple[ast.expr, ast.expr]]:
        """Each target with its value, whether or not it is annotated."""
        for plain in self.every(ast.Assign):
            yield from ((target, plain.value) for target in plain.targets)
        yield from ((each.target, each.value) for each in self.every(ast.AnnAssign) if each.value)

    @cached_property
    def augmented(self) -> list[ast.AugAssign]:
        return [each for each in self.every(ast.AugAssign) if isinstance(each.op, _ARITHMETIC)]

    @cached_property
    def in_place_methods(self) -> set[str]:
        """Such as `add_`."""
        return {name for name in self.methods if name[-1] == "_" and name[-2:] not in "__"}

    @cached_property
    def writes(self) -> bool:
        """Whether it has any form of in-place write, to a tensor or not."""
        return bool(self.augmented or self.in_place_methods or self.given_as("out")) or any(
            type(each.ctx) is ast.Store for each in self.every(ast.Subscript)
        )


def _children_of(kind: type) -> tuple[str, ...]:
    _CHILDREN[kind] = tuple(n for n in fields_with_code(kind) if n not in _ANNOTATIONS)
    return _CHILDREN[kind]


def is_constant(node: ast.expr | None, value: object) -> bool:
    return type(node) is ast.Constant and node.value is value


def dotted(node: ast.expr) -> str:
    """`torch.nn.ReLU`. What is neither a name nor an attribute counts as empty."""
    if type(node) is ast.Attribute:
        return f"{dotted(node.value)}.{node.attr}"
    return node.id if type(node) is ast.Name else ""
