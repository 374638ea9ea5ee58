"""Instrument a training loop: each statement, call, operator and test goes through a hook."""

from __future__ import annotations

import ast
import copy
import types
from functools import lru_cache
from typing import Any

from autofix.portable.syntax.outline import bare_test, key_of, statement_key
from autofix.portable.syntax.trees import RUNTIME, dotted, filled
from autofix.portable.syntax.uses import callee_name, targets
from autofix.worker.loading.instrument import Instrumenter, compiled, forceable

OPERATIONS = "__autofix_operations__"
_OPERATORS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "MatMult": "matmul", "BitAnd": "and", "BitOr": "or",
    "BitXor": "xor", "LShift": "lshift", "RShift": "rshift", "USub": "neg", "UAdd": "pos",
    "Invert": "invert", "Eq": "eq", "NotEq": "ne", "Lt": "lt", "LtE": "le", "Gt": "gt", "GtE": "ge",
}  # fmt: skip
# These look at the frame that calls them.
_CALLED_DIRECTLY = ("super", "locals", "globals", "vars")


@lru_cache(maxsize=2048)
def instrumented(path: str, *statements: ast.stmt) -> types.CodeType:
    body = LoopInstrumenter(path).block(copy.deepcopy(list(statements)))
    return compiled(path, [ast.fix_missing_locations(each) for each in body])


class LoopInstrumenter(Instrumenter):
    """It changes the tree that it is given."""

    _class = ""

    def statement(self, original: ast.stmt) -> list[ast.stmt]:
        if isinstance(original, ast.ImportFrom) and original.module == "__future__":
            return [filled("pass", original)]
        if isinstance(original, (ast.Global, ast.Nonlocal, ast.Pass)):
            return [original]
        key, position = statement_key(original), (self.path, original.lineno, original.col_offset)
        names = (each.id for each in targets(original) if isinstance(each, ast.Name))
        stubs = [f"{name} = {OPERATIONS}.name({name!r})" for name in names]
        outer, is_guarded = self._class, self.can_guard(original)
        self._class = original.name.lstrip("_") if isinstance(original, ast.ClassDef) else outer
        statement = _Expressions(original, key, outer).visit(original)
        statement = self.with_blocks(statement, is_guarded)
        self._class = outer
        enter = filled(f"{RUNTIME}.enter({position!r}, {key})", original)
        body = [enter, *self.with_rounds(statement, key)]
        return [self.guarded(original, body, str(key), stubs)] if is_guarded else body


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


class _Expressions(ast.NodeTransformer):
    """Rewrites those of one statement, outside its blocks."""

    def __init__(self, statement: ast.stmt, key: int, class_name: str) -> None:
        self._statement, self._key, self._class = statement, key, class_name

    def visit(self, node: ast.AST) -> Any:
        is_inner = isinstance(node, ast.stmt) and node is not self._statement
        if is_inner or type(node).__name__ in ("arg", "match_case"):
            return node
        new = super().visit(node)
        return ast.copy_location(new, node) if hasattr(node, "lineno") else new

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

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
            node.value = _hook(RUNTIME, "written", node.value)
        return node

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        target = node.target
        if any(isinstance(each, ast.Call) for each in ast.walk(target)):
            self.generic_visit(node)
            node.value = _hook(RUNTIME, "written", node.value)
            return node
        read = _as_load(target)
        name = "i" + _OPERATORS[type(node.op).__name__]
        value = _hook(OPERATIONS, "operate", name, self.visit(read), self.visit(node.value))
        return ast.Assign([self.visit(target)], value)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.test = _hook(RUNTIME, "asserted", self.visit(node.test))
        return node

    def _truth(self, test: ast.expr) -> ast.expr:
        if isinstance(test, ast.BoolOp):
            return ast.copy_location(ast.BoolOp(test.op, list(map(self._truth, test.values))), test)
        return ast.copy_location(_hook(RUNTIME, "truth", self.visit(test)), test)

    def visit_If(self, node: ast.If | ast.IfExp) -> ast.AST:
        (inner, is_kept), node.test = bare_test(node.test), ast.Constant(True)
        test = forceable(key_of(inner), self._truth(inner))
        self.generic_visit(node)
        node.test = test if is_kept else ast.UnaryOp(ast.Not(), test)
        return node

    visit_IfExp = visit_If

    def visit_While(self, node: ast.While) -> ast.AST:
        node.test = self._truth(node.test)
        return node

    def visit_For(self, node: ast.For | ast.comprehension) -> ast.AST:
        shape = _shape(node.target)
        self.generic_visit(node)
        node.iter = ast.copy_location(_hook(OPERATIONS, "items", node.iter, shape), node.iter)
        return node

    visit_comprehension = visit_For

    def visit_Call(self, node: ast.Call) -> ast.AST:
        if dotted(node.func) in _CALLED_DIRECTLY:
            return node
        is_unused = isinstance(self._statement, ast.Expr) and self._statement.value is node
        site = key_of(node), self._key, callee_name(node), is_unused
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
