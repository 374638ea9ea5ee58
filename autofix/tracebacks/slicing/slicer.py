"""What an expression may be: follow its variables back to what made their values."""

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from autofix.hazard import Release
from autofix.index.project import Index
from autofix.index.scopes import Comprehension, File, FunctionNode
from autofix.tracebacks.slicing import calls, containers, members, parameters
from autofix.tracebacks.slicing.operations import OPERATORS
from autofix.tracebacks.slicing.syntax import constant_index
from autofix.tracebacks.slicing.values import MAY_BE_TENSORS, Definition, Frame, Site, Value, Values

MAX_DEPTH = 60
MAX_VALUES = 32
MAX_FRAMES = 10
_DISPLAYS = ast.List | ast.Tuple | ast.Set | ast.Dict | Comprehension
_Item = TypeVar("_Item")


class Slicer:
    """Without a frame, a function's parameters are whatever any of its callers passes."""

    def __init__(self, index: Index, oldest_release: Release) -> None:
        self.index, self.oldest_release = index, oldest_release
        self.seen_calls: dict[ast.AST, list[Frame]] = defaultdict(list)
        """For a function, the calls that the failing program is known to make of it."""
        self._known: dict[object, tuple[Any, ...]] = {}
        self._frames: dict[object, Frame] = {}
        self._depth = 0

    def remembered(self, key: object, work: Callable[[], Iterable[_Item]]) -> tuple[_Item, ...]:
        """A question that leads back to itself adds nothing to its own answer."""
        if key not in self._known:
            self._known[key] = ()
            self._known[key] = tuple(work())
        return self._known[key]

    def frame(
        self, function: Value, entry: Site | None, outer: Frame | None, binds: bool = True
    ) -> Frame:
        callers = [each.function for each in outer.outwards()] if outer else []
        if len(callers) >= MAX_FRAMES or function.site in callers:
            entry = outer = None
        key = function.site, entry if binds else None, function.owner, outer, entry
        if key not in self._frames:
            self._frames[key] = Frame(*key)
        return self._frames[key]

    def values(self, site: Site, frame: Frame | None = None) -> Values:
        if self._depth > MAX_DEPTH:
            return (Value("unresolved", site, frame),)
        self._depth += 1
        try:
            return self.remembered((site.node, frame), lambda: _some(self._values(site, frame)))
        finally:
            self._depth -= 1

    def is_plain(self, site: Site, frame: Frame | None = None) -> bool:
        """Certainly no tensor."""
        return not any(self.may_be_tensor(each) for each in self.values(site, frame))

    def may_be_tensor(self, value: Value) -> bool:
        if value.kind != "result":
            return value.kind in ("weight", "unresolved", "argument")
        match value.site.node:
            case ast.BinOp(left, _, right) | ast.Compare(left, _, [right, *_]):
                operands = [left, right]
            case ast.UnaryOp(_, operand) | ast.AugAssign(_, _, operand):
                operands = [operand]
            case _:
                return True
        found = (not self.is_plain(value.site.at(each), value.frame) for each in operands)
        key = "is a tensor", value.site.node, value.frame
        return any(self.remembered(key, lambda: [any(found)]))

    def constants(self, site: Site, frame: Frame | None) -> list[object]:
        """Each value that it may have. None stands for one that is not spelled out."""
        nodes = (each.site.node for each in self.values(site, frame))
        return [each.value if isinstance(each, ast.Constant) else None for each in nodes]

    def _values(self, site: Site, frame: Frame | None) -> Iterator[Value]:
        match node := site.node:
            case ast.Name() if not isinstance(node.ctx, ast.Load):
                yield from self._bound(site, frame)
            case ast.Name():
                yield from self.variable(site, frame)
            case ast.Attribute(owner, name):
                for each in self.values(site.at(owner), frame):
                    yield from members.attribute(self, each, name, site, frame)
            case ast.Subscript(_, ast.Constant("params")):  # Of an optimizer's group.
                yield Value("weight", site, frame)
            case ast.Subscript(whole, index):
                for each in self.values(site.at(whole), frame):
                    yield from self._subscript(each, site, index, frame)
            case ast.Call():
                yield from calls.results(self, site, frame)
            case ast.IfExp() | ast.BoolOp():
                choices = node.values if isinstance(node, ast.BoolOp) else [node.body, node.orelse]
                yield from (v for each in choices for v in self.values(site.at(each), frame))
            case ast.NamedExpr(_, inner) | ast.Await(inner):
                yield from self.values(site.at(inner), frame)
            case ast.BinOp(left, op, right):
                lists = [each for each in (left, right) if isinstance(each, _DISPLAYS)]
                yield from (Value("container", site.at(each), frame) for each in lists)
                if not lists:
                    yield Value("result", site, frame, f"Tensor.__{OPERATORS[type(op)]}__")
            case ast.UnaryOp():
                yield Value("result", site, frame, "Tensor.neg")
            case ast.Compare():
                yield Value("result", site, frame, "Tensor.eq")
            case ast.Constant(None):
                pass
            case ast.Constant() | ast.JoinedStr() | ast.Slice():
                yield Value("plain", site)
            case ast.Lambda():
                yield Value("function", site, frame)
            case _ if isinstance(node, _DISPLAYS):
                yield Value("container", site, frame)
            case ast.expr():
                yield Value("unresolved", site, frame)
            case _:
                yield from self._bound(site, frame)

    def _subscript(
        self, whole: Value, site: Site, index: ast.expr, frame: Frame | None
    ) -> Iterator[Value]:
        if whole.kind == "container" and isinstance(index, ast.Slice):
            yield whole
        elif whole.kind in ("result", "weight") and self.selects(site, frame):
            yield Value("result", site, frame, "Tensor.__getitem__")
        elif whole.kind in MAY_BE_TENSORS and isinstance(index, ast.Tuple):
            yield whole.viewed()  # No list takes such an index.
        else:
            yield from containers.items(self, whole, constant_index(index))

    def selects(self, subscript: Site, frame: Frame | None) -> bool:
        """A list or a tensor as an index gives a copy."""
        assert isinstance(subscript.node, ast.Subscript)
        index = subscript.node.slice
        parts = index.elts if isinstance(index, ast.Tuple) else [index]
        return any(self._is_a_selection(subscript.at(each), frame) for each in parts)

    def _is_a_selection(self, index: Site, frame: Frame | None) -> bool:
        values = self.values(index, frame)
        return bool(values) and all(
            each.kind == "container"
            or (each.kind == "result" and isinstance(each.site.node, ast.Call | ast.Compare))
            for each in values
        )

    def variable(self, use: Site, frame: Frame | None) -> Iterator[Value]:
        assert isinstance(use.node, ast.Name)
        bindings = self.bindings(use)
        for binding in bindings:
            yield from self.values(binding, frame_of(binding, frame))
        if not bindings:
            found = members.star_imported(self, use.file, use.node.id)
            yield from found or [Value("external", use, name=use.node.id)]

    def bindings(self, use: Site) -> list[Site]:
        """In the order of the source, so that no answer depends on that of a set."""
        assert isinstance(use.node, ast.Name)
        found = self.index.definitions(use.file, use.node)
        return [use.at(each) for each in sorted(found, key=_start)]

    def stored(self, target: Site, frame: Frame | None) -> Iterator[Value]:
        """What an assignment or a loop gives to a name, an attribute or a part of a tuple."""
        match parent := target.parent.node:
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.NamedExpr(value=value):
                yield from self.values(target.at(value), frame) if value else ()
            case ast.Tuple(parts) | ast.List(parts):
                is_fixed = not any(isinstance(each, ast.Starred) for each in parts)
                position = [each is target.node for each in parts].index(True) if is_fixed else None
                for each in self.stored(target.parent, frame):
                    yield from containers.items(self, each, position, is_unpacked=True)
            case ast.For(iter=whole) | ast.comprehension(iter=whole):
                for each in self.values(target.at(whole), frame):
                    yield from containers.items(self, each, None, is_unpacked=True)
            case ast.AugAssign(op=op):
                is_name = isinstance(target.node, ast.Name)
                before = list(self.variable(target, frame)) if is_name else []
                yield from before
                if any(each.kind == "plain" for each in before):  # As in `total = 0`.
                    yield Value("result", target.parent, frame, f"Tensor.__{OPERATORS[type(op)]}__")
            case _ if not isinstance(parent, ast.Delete):
                yield Value("unresolved", target, frame)

    def _bound(self, binding: Site, frame: Frame | None) -> Iterator[Value]:
        node = binding.node
        if isinstance(node, ast.arg):
            yield from parameters.values(self, binding, frame)
        elif isinstance(node, Definition):
            yield Value("function", binding, frame)
        elif isinstance(node, ast.ClassDef):
            yield Value("class", binding)
        elif isinstance(node, ast.alias):
            yield from members.imported(self, binding)
        elif isinstance(node, ast.Name):
            yield from self.stored(binding, frame)

    def global_of(self, file: File, name: str) -> list[Value]:
        bindings = (Site(file, each) for each in file.module.bindings.get(name, ()))
        found = [value for each in bindings for value in self.values(each)]
        return found or list(members.star_imported(self, file, name))


def frame_of(site: Site, frame: Frame | None) -> Frame | None:
    """Among the frames that are running, that of the function that holds the site."""
    function = site.scope.node
    running = frame.outwards() if frame and isinstance(function, FunctionNode) else ()
    return next((each for each in running if each.function.node is function), None)


def _some(values: Iterable[Value]) -> Values:
    return tuple(islice(dict.fromkeys(values), MAX_VALUES))


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
