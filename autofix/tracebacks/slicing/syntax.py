"""The order in which the code of one function can run, and how it is spelled."""

import ast
from collections.abc import Iterator
from functools import lru_cache

from autofix.index.facts import is_constant
from autofix.index.scopes import Comprehension, FunctionNode, Scope, last_name
from autofix.tracebacks.slicing.values import Site, Value

_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_SWITCH_OFF_GRADIENTS = ("no_grad", "inference_mode")


@lru_cache(maxsize=128)
def nodes_of(scope: Scope) -> list[ast.AST]:
    """Those that run as part of it, each after its own parts."""
    found: list[ast.AST] = []
    pending = list(ast.iter_child_nodes(scope.node))
    while pending:
        found.append(node := pending.pop())
        if not isinstance(node, FunctionNode | ast.ClassDef):
            pending += ast.iter_child_nodes(node)
    return [each for each in reversed(found) if isinstance(each, ast.expr | ast.stmt)]


def calls_of(scope: Scope) -> list[Site]:
    return [Site(scope.file, each) for each in nodes_of(scope) if isinstance(each, ast.Call)]


def enclosing(site: Site) -> Iterator[ast.AST]:
    """Within its function."""
    for each in site.file.ancestors(site.node):
        if isinstance(each, FunctionNode):
            return
        yield each


def loops_of(site: Site) -> list[ast.AST]:
    return [each for each in enclosing(site) if isinstance(each, _LOOPS)]


def shared_loop(first: Site, second: Site) -> ast.AST | None:
    """The innermost."""
    others = loops_of(second)
    return next((each for each in loops_of(first) if each in others), None)


def end_of(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "end_lineno", 0), getattr(node, "end_col_offset", 0)


def may_precede(first: Site, second: Site) -> bool:
    """In one pass through their function. An operand runs before its operation."""
    if first.node is second.node or end_of(first.node) > end_of(second.node):
        return False
    theirs = dict(_branches(second))
    for test, branch in _branches(first):
        leaves = isinstance(branch[-1], ast.Return | ast.Raise | ast.Continue)
        if theirs.get(test, branch) is not branch or (leaves and test not in theirs):
            return False
    return True


def is_optional(site: Site, beside: Site) -> bool:
    """It is under a condition that the other is not."""
    return not dict(_branches(site)).keys() <= dict(_branches(beside)).keys()


def _branches(site: Site) -> Iterator[tuple[ast.If, list[ast.stmt]]]:
    inner = site.node
    for each in enclosing(site):
        if isinstance(each, ast.If) and inner is not each.test:
            yield each, each.body if inner in each.body else each.orelse
        inner = each


def without_gradients(site: Site) -> Site | None:
    """The `with` item or the decorator that switches them off there."""
    for each in site.file.ancestors(site.node):
        items = [item.context_expr for item in getattr(each, "items", ())]
        for manager in (*items, *getattr(each, "decorator_list", ())):
            name = last_name(getattr(manager, "func", manager))
            if name == "enable_grad":
                return None
            if name in _SWITCH_OFF_GRADIENTS or disables_gradients(manager):
                return site.at(manager)
        if isinstance(each, FunctionNode):
            break
    return None


def disables_gradients(node: ast.AST) -> bool:
    match node:
        case ast.Call(callee, [flag]) if last_name(callee) == "set_grad_enabled":
            return is_constant(flag, False)
    return False


def argument(call: ast.AST, position: int | None, name: str = "") -> ast.expr | None:
    if not isinstance(call, ast.Call):
        return None
    if position is not None and position < len(call.args):
        is_spread = any(isinstance(each, ast.Starred) for each in call.args[: position + 1])
        return None if is_spread else call.args[position]
    return next((each.value for each in call.keywords if each.arg == name), None)


def assigned_to(site: Site) -> ast.expr | None:
    """The variable or attribute that is given this value, or one that wraps it."""
    for each in enclosing(site):
        match each:
            case ast.Assign([ast.Name() | ast.Attribute() as target, *_]):
                return target
            case ast.AnnAssign(target):
                return target
        if isinstance(each, ast.stmt | ast.List | ast.Tuple | ast.Dict | Comprehension):
            break
    return None


def constant_index(node: ast.expr) -> int | str | None:
    match node:
        case ast.Constant(int(key) | str(key)):
            return key
        case ast.UnaryOp(ast.USub(), ast.Constant(int(key))):
            return -key
    return None


def is_slicing(node: ast.Subscript) -> bool:
    """As a tensor is indexed, and a list or a dict seldom is."""
    return isinstance(node.slice, ast.Tuple | ast.Slice | ast.Compare)


def class_of(scope: Scope) -> Scope | None:
    return next((each for each in scope.outwards() if each.is_class), None)


def method_at(function: Site) -> Value:
    """The function, bound to any instance of its class if it has one."""
    is_method = isinstance(function.parent.node, ast.ClassDef)
    receiver = Value("instance", function.parent) if is_method else None
    return Value("function", function, owner=receiver)


def qualified_name(scope: Scope) -> str:
    """Empty for a script's top level."""
    names = [each.name for each in scope.outwards() if each.parent and each.frame is each]
    return ".".join(reversed(names))
