"""Rewrite a module so that each statement, call, operator and test goes through the harness."""

from __future__ import annotations
import __future__

import ast
import copy
import types
from functools import lru_cache
from typing import Any

from autofix.worker.syntax.trees import dotted, parse
from autofix.worker.training.outline import bare_test, header, key_of

FLOW, OPERATIONS = "__autofix_flow__", "__autofix_operations__"
# Python allows twenty nested blocks. Deeper than this, only simple statements are forgiven.
_FORGIVEN_DEPTH = 6
_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "MatMult": "matmul", "BitAnd": "and", "BitOr": "or",
    "BitXor": "xor", "LShift": "lshift", "RShift": "rshift", "USub": "neg", "UAdd": "pos",
    "Invert": "invert", "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge",
}  # fmt: skip
# These look at the frame that calls them.
_CALLED_DIRECTLY = ("super", "locals", "globals", "vars")


@lru_cache(maxsize=512)
def rewritten(path: str, source: str | bytes) -> types.CodeType:
    parse(path, source)  # For its error. That tree is shared, and this one is changed.
    tree = ast.fix_missing_locations(_Rewriter(path).visit(ast.parse(source, path)))
    code: types.CodeType = compile(tree, path, "exec", __future__.annotations.compiler_flag, True)
    return code


def _hook(owner: str, method: str, *args: Any) -> ast.Call:
    nodes = [each if isinstance(each, ast.expr) else ast.Constant(each) for each in args]
    return ast.Call(ast.Attribute(ast.Name(owner, ast.Load()), method, ast.Load()), nodes, [])


def _shape(target: ast.expr) -> Any:
    """None for one name, "*" for a starred one, and a tuple of these for several."""
    if isinstance(target, (ast.Tuple, ast.List)):
        return tuple(map(_shape, target.elts))
    return "*" if isinstance(target, ast.Starred) else None


def _labels(target: ast.expr) -> tuple[str, ...]:
    parts = target.elts if isinstance(target, (ast.Tuple, ast.List)) else [target]
    return tuple(dotted(each).rpartition(".")[2] for each in parts)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, path: str) -> None:
        self._path = path
        self._class = ""
        self._depth = 0
        self._statement = 0
        self._unused: ast.AST | None = None

    def visit(self, node: ast.AST) -> Any:
        if not isinstance(node, ast.stmt):
            new = super().visit(node)
            return ast.copy_location(new, node) if hasattr(node, "lineno") else new
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, (ast.Global, ast.Nonlocal, ast.Pass)):
            return node
        is_compound = header(node) != [node]
        self._statement = key_of(*header(node))
        start = _hook(FLOW, "at", (self._path, node.lineno, node.col_offset), self._statement)
        fallback = self._fallback(node)
        self._depth += is_compound
        body = [ast.copy_location(each, node) for each in (ast.Expr(start), super().visit(node))]
        self._depth -= is_compound
        if is_compound and self._depth > _FORGIVEN_DEPTH:
            return body
        handler = ast.ExceptHandler(_hook(FLOW, "forgivable"), None, fallback)
        return ast.copy_location(ast.Try(body, [handler], [], []), node)

    def _fallback(self, node: ast.stmt) -> list[ast.stmt]:
        """What a statement does if it fails: give its names stubs."""
        targets = node.targets if isinstance(node, ast.Assign) else []
        names = (each for target in targets for each in ast.walk(target))
        stored = [n.id for n in names if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)]
        body: list[ast.stmt] = [ast.Expr(_hook(FLOW, "forgive", self._statement))]
        for name in stored:
            body.append(ast.Assign([ast.Name(name, ast.Store())], _hook(OPERATIONS, "name", name)))
        return body

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        outer, self._class = self._class, node.name.lstrip("_")
        self.generic_visit(node)
        self._class = outer
        return node

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        depth, self._depth = self._depth, 0
        self.generic_visit(node)
        self._depth = depth
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return node

    def visit_match_case(self, node: Any) -> Any:
        node.body = [self.visit(each) for each in node.body]
        node.body = [s for each in node.body for s in (each if isinstance(each, list) else [each])]
        return node

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        node.value = node.value and self.visit(node.value)
        return node

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        target = node.targets[0]
        shape, labels = _shape(target), _labels(target)
        sets_data = isinstance(target, ast.Attribute) and target.attr == "data"
        self.generic_visit(node)
        if len(node.targets) == 1 and not isinstance(node.value, ast.Constant):
            node.value = _hook(OPERATIONS, "bound", node.value, shape, labels)
        if sets_data:
            node.value = _hook(FLOW, "written", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target = node.target
        if any(isinstance(each, ast.Call) for each in ast.walk(target)):
            self.generic_visit(node)
            node.value = _hook(FLOW, "written", node.value)
            return node
        read = _as_load(target)
        name = "i" + _OPERATORS[type(node.op).__name__]
        value = _hook(OPERATIONS, "operate", name, self.visit(read), self.visit(node.value))
        return ast.Assign([self.visit(target)], value)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _hook(FLOW, "asserted", self.visit(node.test))
        return node

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        self._unused = node.value
        return self.generic_visit(node)

    def _truth(self, test: ast.expr) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            return ast.BoolOp(test.op, [self._truth(each) for each in test.values])
        return _hook(FLOW, "truth", self.visit(test))

    def _test(self, test: ast.expr) -> ast.expr:
        inner, is_kept = bare_test(test)
        call = _hook(FLOW, "test", key_of(inner), self._truth(inner))
        return call if is_kept else ast.UnaryOp(ast.Not(), call)

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        test, node.test = self._test(node.test), ast.Constant(True)
        self.generic_visit(node)
        node.test = test
        return node

    visit_IfExp = visit_If

    def visit_For(self, node: ast.For) -> ast.AST:
        key, shape = key_of(*header(node)), _shape(node.target)
        self.generic_visit(node)
        node.iter = _hook(FLOW, "rounds", key, _hook(OPERATIONS, "items", node.iter, shape))
        return node

    def visit_While(self, node: ast.While) -> ast.AST:
        key = key_of(*header(node))
        self.generic_visit(node)
        nothing = ast.arguments([], [], None, [], [], None, [])
        if any(isinstance(each, ast.NamedExpr) for each in ast.walk(node.test)):
            return node
        rounds = _hook(FLOW, "repeats", key, ast.Lambda(nothing, node.test))
        return ast.For(ast.Name("__autofix_round__", ast.Store()), rounds, node.body, node.orelse)

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        shape = _shape(node.target)
        self.generic_visit(node)
        node.iter = _hook(OPERATIONS, "items", node.iter, shape)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if dotted(node.func) in _CALLED_DIRECTLY:
            return node
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        site = key_of(node), self._statement, name, self._unused is node
        self.generic_visit(node)
        call = _hook(OPERATIONS, "call", site, node.func, *node.args)
        call.keywords = node.keywords
        return call

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Load):
            return node
        is_private = self._class and node.attr.startswith("__") and not node.attr.endswith("__")
        name = f"_{self._class}{node.attr}" if is_private else node.attr
        return _hook(OPERATIONS, "attribute", node.value, name)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        self.generic_visit(node)
        if not isinstance(node.ctx, ast.Del):
            node.value = _hook(OPERATIONS, "indexed", node.value)
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        self.generic_visit(node)
        name = _OPERATORS[type(node.op).__name__]
        return _hook(OPERATIONS, "operate", name, node.left, node.right)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        if isinstance(node.op, ast.Not):
            return ast.UnaryOp(node.op, self._truth(node.operand))
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.op).__name__)
        is_number = isinstance(node.operand, ast.Constant)
        return node if is_number or not name else _hook(OPERATIONS, "operate", name, node.operand)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        name = _OPERATORS.get(type(node.ops[0]).__name__)
        if not name or node.ops[1:]:
            return node
        return _hook(OPERATIONS, "operate", name, node.left, node.comparators[0])

    def visit_FormattedValue(self, node: ast.FormattedValue) -> ast.AST:
        node.value = _hook(OPERATIONS, "shown", self.visit(node.value))
        return node


def _as_load(target: ast.expr) -> ast.expr:
    read = copy.deepcopy(target)
    vars(read)["ctx"] = ast.Load()
    return read
