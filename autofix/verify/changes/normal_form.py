"""One spelling for all code that computes the same values, whatever it copies or overwrites.

Two versions with one normal form differ only in which tensors share memory, and in the cuts of the
graph, which are taken out and listed. A run can check both.
"""

import ast
import copy
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from autofix.portable.syntax.trees import DEFINITIONS, is_inert

_OPERATORS = {
    "add": ast.Add, "sub": ast.Sub, "subtract": ast.Sub, "mul": ast.Mult, "multiply": ast.Mult,
    "div": ast.Div, "divide": ast.Div, "true_divide": ast.Div, "pow": ast.Pow,
    "matmul": ast.MatMult,
}  # fmt: skip
_TORCH = ("torch", "F", "functional", "init", "utils")
_COPIES = ("clone", "contiguous")
_SYNONYMS = {"clip": "clamp", "view": "reshape", "concat": "cat"}
_BOUNDS = {"clamp": ("min", "max"), "clamp_min": ("min",), "clamp_max": ("max",)}
_TAKES_THE_FLAG = re.compile(r"(?i)(.*elu6?|.*dropout(\dd)?|hard\w+|silu|mish|threshold)$")
_NO_WRITE = ("requires_grad_", "share_memory_")
_GRAD_MODES = ("no_grad", "inference_mode")
_BLOCKS = ("body", "orelse", "finalbody", "handlers", "cases")


@dataclass(frozen=True, slots=True)
class Cut:
    """A place where the graph ends or starts."""

    kind: str
    """`detach`, `data`, `no_grad` or `requires_grad`."""
    operand: str
    node: ast.expr = field(compare=False)
    """The attribute or call, as it is written."""


@dataclass(slots=True)
class Statement:
    source: ast.stmt
    node: ast.AST
    """In normal form. A compound statement is without its blocks."""
    scope: str
    """The qualified name of the definition around it."""
    within: tuple[str, ...]
    """For each block around it, the kind of statement and the name of the block."""
    cuts: list[Cut]
    writes: int
    """How many in-place operations it spells out."""
    copied: list[str]
    """The expressions that it clones."""
    is_copy: bool = False
    """It only binds a variable to a copy of itself, and so has no normal form."""
    key: str = ""

    @property
    def updates_its_target(self) -> bool:
        """It assigns a variable or an attribute that it also reads."""
        if not isinstance(self.node, ast.Assign):
            return False
        own = (part for target in self.node.targets for part in getattr(target, "elts", [target]))
        return not set(map(ast.dump, own)).isdisjoint(map(ast.dump, ast.walk(self.node.value)))


def statements(tree: ast.Module) -> list[Statement]:
    found = list(_block(tree.body, "", (), None))
    for each in found:
        each.key = ast.dump(each.node)
    return found


def last_name(node: ast.AST) -> str:
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _block(
    body: list[ast.stmt], scope: str, within: tuple[str, ...], mode: ast.expr | None
) -> Iterator[Statement]:
    for source in body:
        if is_inert(source) and not isinstance(source, (ast.Global, ast.Nonlocal)):
            continue
        if isinstance(source, ast.With) and len(source.items) == 1:
            if _is_grad_mode(manager := source.items[0].context_expr):
                yield from _block(source.body, scope, within, manager)
                continue
        header, inner_scope, inner_mode = copy.copy(source), scope, mode
        blocks = [(name, getattr(source, name)) for name in _BLOCKS if hasattr(source, name)]
        for name, _ in blocks:
            setattr(header, name, [])
        if isinstance(header, DEFINITIONS):
            inner_scope = f"{scope}.{header.name}".lstrip(".")
            inner_mode = next(filter(_is_grad_mode, header.decorator_list), None)
            header.decorator_list = [n for n in header.decorator_list if n is not inner_mode]
        inner = [
            each
            for name, block in blocks
            for each in _block(
                block, inner_scope, (*within, f"{type(source).__name__}.{name}"), inner_mode
            )
        ]
        own = _normalised(source, header, scope, within)
        if mode is not None and not blocks and not own.is_copy:
            own.cuts.append(Cut("no_grad", ast.dump(own.node), mode))
        only_copies = bool(inner) and all(each.is_copy for each in inner)
        yield from inner if only_copies and _tests_a_type(source) else [own, *inner]


def _tests_a_type(node: ast.stmt) -> bool:
    match node:
        case ast.If(ast.Compare(_, [ast.IsNot()], [ast.Constant(None)])):
            return True
        case ast.If(ast.Call(callee)):
            return last_name(callee) in ("isinstance", "is_tensor")
    return False


def _is_grad_mode(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and not node.args and last_name(node.func) in _GRAD_MODES


def _normalised(
    source: ast.stmt, header: ast.stmt, scope: str, within: tuple[str, ...]
) -> Statement:
    rewriter = _Rewriter()
    node = rewriter.visit(_as_assignment(copy.deepcopy(header)))
    writes = rewriter.writes + isinstance(source, ast.AugAssign)
    is_copy = isinstance(node, ast.Assign) and _is_same(node.targets[0], node.value)
    is_copy = is_copy and len(node.targets) == 1 and not rewriter.cuts
    if isinstance(source, ast.Assign):
        writes += any(isinstance(each, ast.Subscript) for each in source.targets)
    if not hasattr(source, "lineno"):  # A `case` has only its pattern's position.
        source = ast.copy_location(ast.Pass(), next(ast.iter_child_nodes(source)))
    return Statement(source, node, scope, within, rewriter.cuts, writes, rewriter.copied, is_copy)


def _as_assignment(node: ast.stmt) -> ast.stmt:
    if isinstance(node, ast.AugAssign):
        return _assignment(node.target, ast.BinOp(copy.deepcopy(node.target), node.op, node.value))
    if isinstance(node, ast.AnnAssign) and node.value is not None:
        return _assignment(node.target, node.value)
    if isinstance(node, ast.Expr) and (target := _written(node.value)) is not None:
        return _assignment(copy.deepcopy(target), node.value)
    return node


def _assignment(target: ast.expr, value: ast.expr) -> ast.Assign:
    return ast.Assign([target], value, lineno=0)


def _written(node: ast.expr) -> ast.expr | None:
    """The tensor that a chain of in-place methods starts from."""
    if not isinstance(node, ast.Call) or not isinstance(node.func, ast.Attribute):
        return None
    if _is_a_function(node.func):
        flags = (each.value for each in node.keywords if each.arg == "inplace")
        writes = _is_in_place(node.func.attr) or any(getattr(n, "value", 0) is True for n in flags)
        return node.args[0] if writes and node.args else None
    if not _is_in_place(node.func.attr):
        return None
    return _written(node.func.value) or node.func.value


def _is_a_function(callee: ast.Attribute) -> bool:
    """Of torch, as against a method."""
    return last_name(callee.value) in _TORCH


def _is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.endswith("__") and name not in _NO_WRITE


def _is_same(one: ast.AST, other: ast.AST) -> bool:
    return ast.dump(one) == ast.dump(other)


def _is_number(node: ast.expr) -> bool:
    return not any(isinstance(n, ast.Name) and n.id != "float" for n in ast.walk(node))


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.cuts: list[Cut] = []
        self.copied: list[str] = []
        self.writes = 0

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name, neutral in (("ctx", ast.Load()), ("annotation", None), ("returns", None)):
            if hasattr(node, name):
                setattr(node, name, neutral)
        return super().generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Constant(node.value)

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        written = copy.copy(node)
        self.generic_visit(node)
        # `self.data` is an attribute like any other.
        if node.attr == "data" and last_name(node.value) != "self":
            self.cuts.append(Cut("data", ast.dump(node.value), written))
            return node.value
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        self._drop_flags(node)
        if not isinstance(node.func, ast.Attribute):
            return node
        if _is_a_function(node.func) and node.args:
            node.func.value, *node.args = node.args
        if _is_in_place(node.func.attr):
            self.writes += 1
            node.func.attr = node.func.attr[:-1]
        name = node.func.attr = _SYNONYMS.get(node.func.attr, node.func.attr)
        owner, has_options = node.func.value, bool(node.keywords)
        if name == "detach" and not node.args:
            self.cuts.append(Cut("detach", ast.dump(owner), node))
            return owner
        if name in _COPIES and not node.args:
            self.copied.append(ast.unparse(owner))
            return owner
        if name in _OPERATORS and len(node.args) == 1 and not has_options:
            return ast.BinOp(owner, _OPERATORS[name](), node.args[0])
        if name in _BOUNDS:
            node.keywords += map(ast.keyword, _BOUNDS[name], node.args)
            node.func.attr, node.args = "clamp", []
        node.keywords.sort(key=lambda each: each.arg or "")
        return node

    def _drop_flags(self, node: ast.Call) -> None:
        flags = [each.value for each in node.keywords if each.arg == "inplace"]
        name, last = last_name(node.func), node.args[-1] if node.args else None
        # The function `dropout` takes `training` before `inplace`.
        if _TAKES_THE_FLAG.match(name) and not name.startswith("dropout"):
            if isinstance(last, ast.Constant) and isinstance(last.value, bool):
                flags.append(node.args.pop())
        self.writes += any(getattr(each, "value", True) for each in flags)
        node.keywords = [each for each in node.keywords if each.arg != "inplace"]
        for each in [n for n in node.keywords if n.arg == "requires_grad"]:
            if isinstance(each.value, ast.Constant):
                node.keywords.remove(each)
                self.cuts += [Cut("requires_grad", ast.dump(node), node)] * bool(each.value.value)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        self.generic_visit(node)
        if len(node.targets) > 1:
            return node
        (target,) = node.targets
        value = _without_cast(node.value, target)
        if isinstance(value, ast.BinOp) and isinstance(value.op, (ast.Add, ast.Mult)):
            if _is_same(value.right, target):
                value.left, value.right = value.right, value.left
        fill = _as_fill(value, target)
        return _assignment(*fill) if fill else _assignment(target, value)


def _without_cast(value: ast.expr, target: ast.expr) -> ast.expr:
    """An in-place operation keeps its target's dtype, and so does `(x + y).to(x.dtype)`."""
    match value:
        case ast.Call(ast.Attribute(inner, "to"), [ast.Attribute(like, "dtype")], []):
            return inner if _is_same(like, target) else value
        case ast.Call(ast.Attribute(inner, "type_as" | "to"), [like], []):
            return inner if _is_same(like, target) else value
    return value


def _as_fill(value: ast.expr, target: ast.expr) -> tuple[ast.expr, ast.expr] | None:
    """The subscript and the value of the assignment that does the same."""
    index: ast.expr
    match value:
        case ast.Call(ast.Attribute(old, "masked_fill"), [index, new], []):
            pass
        case ast.Call(ast.Attribute(index, "where"), [new, old], []) if _is_number(new):
            pass
        case ast.Call(ast.Attribute(old, "index_fill"), [ast.Constant(int(axis)), index, new], []):
            index = ast.Tuple([*[ast.Slice()] * axis, index], ast.Load()) if axis else index
        case _:
            return None
    return (ast.Subscript(target, index, ast.Load()), new) if _is_same(old, target) else None
